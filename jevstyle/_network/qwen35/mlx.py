"""A Qwen3.5 layer in MLX."""

import mlx.core as mx

from jevstyle._network.kv_cache import KVCache
from jevstyle._network.mlx.context import ForwardContext
from jevstyle._network.mlx.mlp import MLP
from jevstyle._network.mlx.weights import Weights
from jevstyle._network.qwen35.config import FULL, Qwen35Config
from jevstyle._network.qwen35.mlx_delta import GatedDeltaNet


class GatedAttention:
    def __init__(self, config: Qwen35Config, weights: Weights) -> None:
        self.head_dim = config.attention.head_dim
        self.q_proj, self.k_proj = weights.linear("q_proj"), weights.linear("k_proj")
        self.v_proj, self.o_proj = weights.linear("v_proj"), weights.linear("o_proj")
        self.q_norm, self.k_norm = weights.norm("q_norm"), weights.norm("k_norm")

    def __call__(self, x: mx.array, context: ForwardContext, cache: KVCache[mx.array]) -> mx.array:
        queries, gates = mx.split(self.q_proj(x).reshape(len(x), -1, 2 * self.head_dim), 2, -1)
        keys = self.k_proj(x).reshape(len(x), -1, self.head_dim)
        values = self.v_proj(x).reshape(keys.shape)
        queries, keys = context.rope(self.q_norm(queries)), context.rope(self.k_norm(keys))
        output = context.attend(queries, keys, values, cache)
        return self.o_proj(output * mx.sigmoid(context.output_rows(gates.flatten(1))))


class DecoderLayer:
    def __init__(self, config: Qwen35Config, index: int, weights: Weights) -> None:
        self.input_layernorm = weights.norm("input_layernorm")
        self.attn = (
            GatedAttention(config, weights.under("self_attn"))
            if config.layer_types[index] == FULL
            else GatedDeltaNet(config.delta, weights.under("linear_attn"))
        )
        self.post_attention_layernorm = weights.norm("post_attention_layernorm")
        self.mlp = MLP(weights.under("mlp"))

    def __call__(self, x: mx.array, context: ForwardContext, cache: KVCache[mx.array]) -> mx.array:
        h = context.output_rows(x) + self.attn(self.input_layernorm(x), context, cache)
        return h + self.mlp(self.post_attention_layernorm(h))
