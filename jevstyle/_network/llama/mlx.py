"""A Llama layer in MLX."""

import mlx.core as mx

from jevstyle._network.kv_cache import KVCache
from jevstyle._network.llama.config import LlamaConfig
from jevstyle._network.mlx.context import ForwardContext
from jevstyle._network.mlx.mlp import MLP
from jevstyle._network.mlx.weights import Weights


class Attention:
    def __init__(self, config: LlamaConfig, weights: Weights) -> None:
        self.head_dim = config.attention.head_dim
        self.q_proj, self.k_proj = weights.linear("q_proj"), weights.linear("k_proj")
        self.v_proj, self.o_proj = weights.linear("v_proj"), weights.linear("o_proj")
        self.q_norm = weights.norm("q_norm") if config.qk_norm else lambda x: x
        self.k_norm = weights.norm("k_norm") if config.qk_norm else lambda x: x

    def __call__(self, x: mx.array, context: ForwardContext, cache: KVCache[mx.array]) -> mx.array:
        queries, keys, values = (
            proj(x).reshape(len(x), -1, self.head_dim)
            for proj in (self.q_proj, self.k_proj, self.v_proj)
        )
        queries, keys = context.rope(self.q_norm(queries)), context.rope(self.k_norm(keys))
        return self.o_proj(context.attend(queries, keys, values, cache))


class DecoderLayer:
    def __init__(self, config: LlamaConfig, index: int, weights: Weights) -> None:
        self.input_layernorm = weights.norm("input_layernorm")
        self.self_attn = Attention(config, weights.under("self_attn"))
        self.post_attention_layernorm = weights.norm("post_attention_layernorm")
        self.mlp = MLP(weights.under("mlp"))

    def __call__(self, x: mx.array, context: ForwardContext, cache: KVCache[mx.array]) -> mx.array:
        h = context.output_rows(x) + self.self_attn(self.input_layernorm(x), context, cache)
        return h + self.mlp(self.post_attention_layernorm(h))
