"""Gated full attention, in which a token sees the past and its own block."""

from collections.abc import Sequence

import torch
from torch import Tensor

from _pinrun.kernels.ops.attention import Attention
from _pinrun.kernels.ops.linear import linear
from jevstyle._network.backend import LayerCache
from jevstyle._network.torch.context import ForwardContext
from jevstyle._network.torch.weights import Weights
from jevstyle._pure.config import AttentionShape


class GatedAttention:
    def __init__(self, shape: AttentionShape, weights: Weights) -> None:
        self._shape, engine = shape, weights.engine
        paired = weights.stored("q_proj.weight").view(shape.query_heads, 2, shape.head_size, -1)
        self._query = linear(engine, paired[:, 0].flatten(0, 1))
        self._gate = linear(engine, paired[:, 1].flatten(0, 1), activation="sigmoid")
        self._key_value = weights.linear("k_proj", "v_proj")
        self._output = weights.linear("o_proj")
        self._query_norm = weights.norm("q_norm", gain=shape.head_size**-0.5)
        self._key_norm = weights.norm("k_norm")
        self._kept_dtype = engine.dtype

    def __call__(
        self,
        x: Tensor,
        residual: Tensor,
        pasts: Sequence[Sequence[LayerCache[Tensor]]],
        context: ForwardContext,
        attention: Attention,
    ) -> tuple[Tensor, list[LayerCache[Tensor]]]:
        """The new residual at `attention`'s queries, and the remembered prefixes' memories."""
        packing, size = context.packing, self._shape.head_size
        keys, values = torch.unflatten(self._key_value(x), 1, (2, -1, size)).unbind(1)
        # Rounded as the cache will hold them, so that a kept state answers as a new one does.
        own = [y.to(self._kept_dtype) for y in (context.rotary(self._key_norm(keys)), values)]
        kept = zip(*(packing.prefixes_of(y, context.remembered) for y in own), strict=True)
        keys, values = (
            packing.with_past(y, [memory[part] for past in pasts for memory in past])
            for part, y in enumerate(own)
        )

        x = attention.narrowed(x)
        queries = self._query_norm(torch.unflatten(self._query(x), 1, (-1, size)))
        mixed = attention(context.query_rotary(attention)(queries), keys, values)
        return self._output(self._gate(x, times=mixed.flatten(1)), plus=residual), list(kept)
