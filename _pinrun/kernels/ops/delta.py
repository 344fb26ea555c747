"""Gated DeltaNet between its projections, over the packed sequences of a pass.

Each token's inputs pass through a short convolution and become a query, a key and a value. Then,
for each head, with a state S of [key size, value size]:

    S = decay S;  u = strength (v - k S);  S = S + kᵀ u;  read = q S

What is read is normed and gated.
"""

from functools import cached_property

import attrs
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from _pinrun.batch import Indices, joined
from _pinrun.kernels.native.library import Checked, Library, checked
from _pinrun.kernels.ops.delta_chunks import Chunks
from _pinrun.kernels.ops.device_batch import DeviceBatch
from _pinrun.kernels.ops.norm import Norm

LENGTH_EPSILON = 1e-6


@attrs.frozen(eq=False)
class DeltaLayer:
    """The weights between a layer's projections.

    Attributes:
        taps: The convolution, [width, channels].
        decay_scale: For each value head. With a rate r, its decay is exp(scale softplus(r + bias)).
        key_heads: Each serves a span of neighbouring value heads.
    """

    taps: Tensor
    decay_scale: Tensor
    decay_bias: Tensor
    norm: Norm
    key_heads: int


class DeltaRule:
    """What follows what, worked out once for all the layers of a pass."""

    def __init__(self, batch: DeviceBatch, convolution_width: int) -> None:
        self._batch = batch
        self._width = convolution_width

    def __call__(
        self,
        layer: DeltaLayer,
        inputs: Tensor,
        gates: Tensor,
        rates: Tensor,
        recent: Tensor,
        states: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """The outputs, and each group's state after its prefix. They may overwrite their likes.

        Args:
            inputs: [rows, channels]: queries, keys and values, before the convolution.
            gates: [rows, value heads * value size].
            rates: [rows, 2 * value heads]: those of the decays, then the strengths' logits.
            recent: [groups, width - 1, channels]: the last inputs of each group's past.
            states: [groups, value heads, key size, value size], at the end of each past.
        """
        inputs, recent = inputs.float(), recent.flatten(0, 1)
        if library := self._batch.engine.library:
            return self._native(library, layer, inputs, gates.float(), rates, recent, states)
        _, heads, key_size, _ = states.shape
        source, windows = torch.cat([inputs, recent]), self._windows.unbind(1)
        mixed = source[windows[0]] * layer.taps[0]
        for rows, tap in zip(windows[1:], layer.taps[1:], strict=True):
            mixed.addcmul_(source[rows], tap)
        mixed, boundary = F.silu(mixed), 2 * layer.key_heads * key_size
        pairs = torch.unflatten(mixed[:, :boundary], 1, (2, layer.key_heads, key_size))
        pairs = pairs * pairs.square().sum(3, keepdim=True).add_(LENGTH_EPSILON).rsqrt_()
        if heads > layer.key_heads:
            pairs = pairs.repeat_interleave(heads // layer.key_heads, 2)
        (queries, keys), values = (
            pairs.unbind(1),
            torch.unflatten(mixed[:, boundary:], 1, (heads, -1)),
        )
        decay, strength = rates.chunk(2, 1)
        log_decay = layer.decay_scale * F.softplus(decay + layer.decay_bias)
        read, states = self._chunks(
            queries * key_size**-0.5, keys, values, log_decay, strength.sigmoid(), states
        )
        return layer.norm(read).flatten(1).mul_(gates), states

    def last_inputs(self, inputs: Tensor, recent: Tensor) -> Tensor:
        """What `recent` is after each group's prefix."""
        rows, own = self._last_rows, len(inputs)
        earlier = recent.flatten(0, 1)[(rows - own).clamp_(min=0)]
        return torch.where(rows[..., None] < own, inputs[rows.clamp(max=own - 1)], earlier)

    @cached_property
    def _chunks(self) -> Chunks:
        return Chunks(self._batch)

    @cached_property
    def _lineages(self) -> list[Indices]:
        """For each span, the rows of the inputs just before it, then its own.

        The rows of `recent` count as following those of the pass.
        """
        before, lineages = self._width - 1, []
        for span in self._batch.spans:
            recent = self._batch.rows + span.group * before + np.arange(before)
            earlier = joined([recent, span.prefix[max(0, len(span.prefix) - before) :]])
            lineages.append(joined([earlier[len(earlier) - before :], span.rows]))
        return lineages

    @cached_property
    def _windows(self) -> Tensor:
        """[rows, width]: the inputs that each row convolves."""
        taps = [
            joined([rows[tap : len(rows) - self._width + 1 + tap] for rows in self._lineages])
            for tap in range(self._width)
        ]
        return self._batch.on_device(np.stack(taps, 1))

    @cached_property
    def _last_rows(self) -> Tensor:
        spans = zip(self._batch.spans, self._lineages, strict=True)
        return self._batch.table(
            np.stack([rows[len(r.rows) :] for r, rows in spans if r.is_prefix])
        )

    @cached_property
    def _bounds(self) -> tuple[Tensor, Tensor]:
        """The tables `groups` and `bounds` of c/delta.c."""
        batch = self._batch
        prefixes = [(i, span.group) for i, span in enumerate(batch.spans) if span.is_prefix]
        groups = [(i, 1 + len(batch.groups[number].suffixes)) for i, number in prefixes]
        bounds = [*(span.rows.start for span in batch.spans), batch.tokens]
        return batch.table(np.array(groups, np.int64)), batch.table(joined([bounds]))

    def _native(
        self,
        library: Library,
        layer: DeltaLayer,
        inputs: Tensor,
        gates: Tensor,
        rates: Tensor,
        recent: Tensor,
        states: Tensor,
    ) -> tuple[Tensor, Tensor]:
        rows, groups = self._batch.rows, len(self._batch.groups)
        _, heads, key_size, value_size = states.shape
        if heads % layer.key_heads:
            raise ValueError(f"{heads} value heads cannot share {layer.key_heads} key heads")
        channels = 2 * layer.key_heads * key_size + heads * value_size
        library.run(
            "delta",
            checked(inputs, rows, channels),
            checked(recent, groups * (self._width - 1), channels),
            checked(self._windows, rows, self._width, dtype=torch.int64),
            checked(layer.taps, self._width, channels),
            checked(rates, rows, 2 * heads),
            checked(layer.decay_scale, heads),
            checked(layer.decay_bias, heads),
            checked(layer.norm.scale, value_size),
            *map(Checked, self._bounds),
            checked(states, groups, heads, key_size, value_size),
            checked(gates, rows, heads * value_size),
            *(rows, groups, self._width, layer.key_heads, heads, key_size, value_size),
            *(LENGTH_EPSILON, layer.norm.epsilon),
        )
        return gates, states
