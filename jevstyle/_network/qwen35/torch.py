"""A Qwen3.5 layer in torch. `plus=` adds the residual within the matmul, and `times=` gates."""

import torch
from torch import Tensor

from _pinrun.kernels.ops.delta import DeltaLayer, DeltaRule
from jevstyle._network.kv_cache import KVCache
from jevstyle._network.qwen35.config import FULL, Qwen35Config
from jevstyle._network.qwen35.tower import VisionTower
from jevstyle._network.torch.context import ForwardContext
from jevstyle._network.torch.mlp import MLP
from jevstyle._network.torch.weights import Weights

__all__ = ["DecoderLayer", "VisionTower"]


class GatedAttention:
    def __init__(self, config: Qwen35Config, weights: Weights) -> None:
        self.head_dim = config.attention.head_dim
        self.heads = [config.attention.num_heads, *2 * [config.attention.num_kv_heads]]
        q_proj = weights.matrix("q_proj")  # head by head: the query's rows, then its gate's
        rows = torch.arange(len(q_proj.weight)).view(-1, 2, self.head_dim)
        queries, gates = (q_proj.rows(part.flatten()) for part in rows.unbind(1))
        self.qkv_proj = weights.linear(queries, "k_proj", "v_proj")
        self.gate = weights.linear(gates, activation="sigmoid")
        self.o_proj = weights.linear("o_proj")
        self.q_norm, self.k_norm = weights.norm("q_norm"), weights.norm("k_norm")

    def __call__(
        self, x: Tensor, context: ForwardContext, cache: KVCache[Tensor], *, plus: Tensor
    ) -> Tensor:
        qkv = self.qkv_proj(x).view(len(x), -1, self.head_dim)
        queries, keys, values = qkv.split_with_sizes(self.heads, 1)
        queries, keys = context.rope(self.q_norm(queries)), context.rope(self.k_norm(keys))
        output = context.attend(queries, keys, values, cache)
        return self.o_proj(self.gate(context.output_rows(x), times=output), plus=plus)


class GatedDeltaNet:
    """Linear attention, whose cache has a fixed size. `DeltaRule` has the equations."""

    def __init__(self, config: Qwen35Config, weights: Weights) -> None:
        self.config = delta = config.delta
        self.in_proj_qkv = weights.linear("in_proj_qkv")
        self.in_proj_z = weights.linear("in_proj_z", activation="silu")
        # In float32 always: an error in a decay compounds from token to token.
        self.in_proj_ab = weights.exact().linear("in_proj_a", "in_proj_b")
        self.out_proj = weights.linear("out_proj")
        self.layer = DeltaLayer(
            weights.floats("conv1d.weight")[:, 0].T.contiguous(),
            -weights.floats("A_log").exp(),
            weights.floats("dt_bias"),
            weights.norm("norm"),
            delta.num_key_heads,
        )
        zero = torch.zeros((), dtype=torch.float32, device=weights.engine.device)
        self.initial_states = (
            zero.expand(delta.conv_kernel_dim - 1, delta.conv_dim),
            zero.expand(delta.num_value_heads, delta.key_head_dim, delta.value_head_dim),
        )

    def __call__(
        self, x: Tensor, context: ForwardContext, cache: KVCache[Tensor], *, plus: Tensor
    ) -> Tensor:
        delta_rule = context.shared(DeltaRule, self.config.conv_kernel_dim)
        conv_state, state = map(torch.stack, zip(*cache.latest(self.initial_states), strict=True))
        qkv, z, ab = self.in_proj_qkv(x), self.in_proj_z(x), self.in_proj_ab(x)
        output, state = delta_rule(self.layer, qkv, z, ab, conv_state, state)
        context.store_states(cache, delta_rule.last_inputs(qkv, conv_state), state)
        return self.out_proj(context.output_rows(output), plus=plus)


class DecoderLayer:
    def __init__(self, config: Qwen35Config, index: int, weights: Weights) -> None:
        self.input_layernorm = weights.norm("input_layernorm")
        self.attn = (
            GatedAttention(config, weights.under("self_attn"))
            if config.layer_types[index] == FULL
            else GatedDeltaNet(config, weights.under("linear_attn"))
        )
        self.post_attention_layernorm = weights.norm("post_attention_layernorm")
        self.mlp = MLP(weights.under("mlp"))

    def __call__(self, x: Tensor, context: ForwardContext, cache: KVCache[Tensor]) -> Tensor:
        h = self.attn(self.input_layernorm(x), context, cache, plus=context.output_rows(x))
        return self.mlp(self.post_attention_layernorm(h), plus=h)
