"""Gated DeltaNet: linear attention, whose memory of the past has a fixed size."""

from collections.abc import Sequence

import torch
from torch import Tensor

from _pinrun.kernels.ops.attention import Attention
from _pinrun.kernels.ops.delta import DeltaLayer
from jevstyle._network.backend import LayerCache
from jevstyle._network.torch.context import ForwardContext
from jevstyle._network.torch.weights import Weights
from jevstyle._pure.config import DeltaShape


class DeltaNet:
    def __init__(self, shape: DeltaShape, weights: Weights) -> None:
        self._input = weights.linear("in_proj_qkv")
        self._gate = weights.linear("in_proj_z", activation="silu")
        # An error in a decay compounds from token to token.
        self._rates = weights.exact().linear("in_proj_a", "in_proj_b")
        self._output = weights.linear("out_proj")
        taps = weights.floats("conv1d.weight")[:, 0].T.contiguous()
        self._layer = DeltaLayer(
            taps,
            -weights.floats("A_log").exp(),
            weights.floats("dt_bias"),
            weights.norm("norm", shifted=False),
            shape.key_heads,
        )
        zero = taps.new_zeros(())
        self._blank = (
            zero.expand(shape.convolution_width - 1, shape.channels),
            zero.expand(shape.value_heads, shape.key_size, shape.value_size),
        )

    def __call__(
        self,
        x: Tensor,
        residual: Tensor,
        pasts: Sequence[Sequence[LayerCache[Tensor]]],
        context: ForwardContext,
        attention: Attention,
    ) -> tuple[Tensor, list[LayerCache[Tensor]]]:
        """The new residual at `attention`'s queries, and the remembered prefixes' memories."""
        latest = [past[-1] if past else self._blank for past in pasts]
        recent, states = (torch.stack(parts) for parts in zip(*latest, strict=True))
        inputs, gates, rates = self._input(x), self._gate(x), self._rates(x)
        mixed, states = context.delta_rule(self._layer, inputs, gates, rates, recent, states)
        ends = context.delta_rule.last_inputs(inputs, recent), states
        kept = zip(*(context.packing.rows_of(y, context.remembered) for y in ends), strict=True)
        return self._output(attention.narrowed(mixed), plus=residual), list(kept)
