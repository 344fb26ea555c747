"""What the layers of one pass share: where its tokens lie, and what each may see."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from _pinrun import batch
from _pinrun.kernels.device.engine import Engine
from _pinrun.kernels.ops.attention import Attention
from _pinrun.kernels.ops.delta import DeltaRule
from _pinrun.kernels.ops.device_batch import DeviceBatch
from _pinrun.kernels.ops.rotary import Rotary
from jevstyle._network.backend import SequenceGroup
from jevstyle._network.positions import positions
from jevstyle._pure.config import Architecture, AttentionShape, DeltaShape


class ForwardContext:
    """The readings of a pass, packed.

    Args:
        axes: If the model has seen an image, the axis that each rotary frequency reads.

    Attributes:
        remembered: The numbers of the readings whose memory is asked for.
        attention: For the layers that give every token's output.
        last_attention: For the last layer, which gives only those of the wanted tokens.
    """

    def __init__(
        self,
        engine: Engine,
        architecture: Architecture,
        readings: Sequence[SequenceGroup[Tensor]],
        *,
        causal: bool,
        axes: Sequence[int] = (),
    ) -> None:
        self._readings = readings
        self._axes = axes
        self._layers = architecture.layers
        self.packing = DeviceBatch(
            engine,
            [batch.SequenceGroup(r.prefix, r.suffixes, r.past_length) for r in readings],
        )
        self.remembered = [
            number for number, reading in enumerate(readings) if reading.cache_prefix
        ]
        self.attention = Attention(self.packing, causal=causal)
        self.last_attention = Attention(self.packing, causal=causal, only_wanted=True)

    @cached_property
    def delta_rule(self) -> DeltaRule:
        shape = next(shape for shape in self._layers if isinstance(shape, DeltaShape))
        return DeltaRule(self.packing, shape.convolution_width)

    @cached_property
    def rotary(self) -> Rotary:
        return Rotary(self.packing.engine, self._angles)

    def query_rotary(self, attention: Attention) -> Rotary:
        if attention is self.attention:
            return self.rotary
        return Rotary(self.packing.engine, attention.narrowed(self._angles))

    @cached_property
    def _angles(self) -> Tensor:
        shape = next(shape for shape in self._layers if isinstance(shape, AttentionShape))
        if any(reading.prefix.image_spans or reading.past_rope_delta for reading in self._readings):
            places = np.concatenate(list(map(positions, self._readings)))[:, self._axes]
        else:
            places = self.packing.positions[:, None]
        exponents = torch.arange(0, shape.rotary_size, 2, dtype=torch.float32) / shape.rotary_size
        frequencies = self.packing.table((1 / shape.rotary_base**exponents).numpy())
        return self.packing.on_device(places) * frequencies
