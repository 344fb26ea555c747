"""A Llama layer in torch. `plus=` adds the residual within the matmul."""

from torch import Tensor

from jevstyle._network.kv_cache import KVCache
from jevstyle._network.llama.config import LlamaConfig
from jevstyle._network.torch.context import ForwardContext
from jevstyle._network.torch.mlp import MLP
from jevstyle._network.torch.weights import Weights


class Attention:
    def __init__(self, config: LlamaConfig, weights: Weights) -> None:
        self.head_dim = config.attention.head_dim
        self.heads = [config.attention.num_heads, *2 * [config.attention.num_kv_heads]]
        self.qkv_proj = weights.linear("q_proj", "k_proj", "v_proj")
        self.o_proj = weights.linear("o_proj")
        self.q_norm = weights.norm("q_norm") if config.qk_norm else Tensor.float
        self.k_norm = weights.norm("k_norm") if config.qk_norm else Tensor.float

    def __call__(
        self, x: Tensor, context: ForwardContext, cache: KVCache[Tensor], *, plus: Tensor
    ) -> Tensor:
        qkv = self.qkv_proj(x).view(len(x), -1, self.head_dim)
        queries, keys, values = qkv.split_with_sizes(self.heads, 1)
        queries, keys = context.rope(self.q_norm(queries)), context.rope(self.k_norm(keys))
        return self.o_proj(context.attend(queries, keys, values, cache), plus=plus)


class DecoderLayer:
    def __init__(self, config: LlamaConfig, index: int, weights: Weights) -> None:
        self.input_layernorm = weights.norm("input_layernorm")
        self.self_attn = Attention(config, weights.under("self_attn"))
        self.post_attention_layernorm = weights.norm("post_attention_layernorm")
        self.mlp = MLP(weights.under("mlp"))

    def __call__(self, x: Tensor, context: ForwardContext, cache: KVCache[Tensor]) -> Tensor:
        h = self.self_attn(self.input_layernorm(x), context, cache, plus=context.output_rows(x))
        return self.mlp(self.post_attention_layernorm(h), plus=h)
