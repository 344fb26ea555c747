"""Gated DeltaNet between its projections, over the sequences of a packed batch.

Each token's inputs pass through a short causal convolution and become a query, a key and a value.
Then, for each head, with a state S of [key_dim, value_dim]:

    S = decay S;  delta = beta (v - k S);  S = S + kᵀ delta;  output = q S

The output is normed and gated.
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

L2_EPSILON = 1e-6


@attrs.frozen(eq=False)
class DeltaLayer:
    """The weights between a layer's projections.

    Attributes:
        conv_weight: The convolution, [width, channels].
        a_scale: `-exp(A_log)`. A value head's decay is `exp(a_scale * softplus(a + dt_bias))`.
        key_heads: Each is shared by as many consecutive value heads.
    """

    conv_weight: Tensor
    a_scale: Tensor
    dt_bias: Tensor
    norm: Norm
    key_heads: int


class DeltaRule:
    """The gated delta rule, with index tables that all layers of a forward pass share."""

    def __init__(self, batch: DeviceBatch, conv_width: int) -> None:
        self._batch = batch
        self._width = conv_width

    def __call__(
        self,
        layer: DeltaLayer,
        inputs: Tensor,
        gates: Tensor,
        ab: Tensor,
        conv_state: Tensor,
        states: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """The outputs, and each group's state after its prefix. `gates` and `states` may be reused.

        Args:
            inputs: [rows, channels]: queries, keys and values, before the convolution.
            gates: [rows, value heads * value size].
            ab: [rows, 2 * value heads]: the outputs of `in_proj_a`, then of `in_proj_b`.
            conv_state: [groups, width - 1, channels]: the last inputs of each group's past.
            states: [groups, value heads, key size, value size], at the end of each past.
        """
        inputs, conv_state = inputs.float(), conv_state.flatten(0, 1)
        if library := self._batch.engine.library:
            return self._native(library, layer, inputs, gates.float(), ab, conv_state, states)
        _, heads, key_dim, _ = states.shape
        source, windows = torch.cat([inputs, conv_state]), self._windows.unbind(1)
        mixed = source[windows[0]] * layer.conv_weight[0]
        for rows, tap in zip(windows[1:], layer.conv_weight[1:], strict=True):
            mixed.addcmul_(source[rows], tap)
        mixed, boundary = F.silu(mixed), 2 * layer.key_heads * key_dim
        pairs = torch.unflatten(mixed[:, :boundary], 1, (2, layer.key_heads, key_dim))
        pairs = pairs * pairs.square().sum(3, keepdim=True).add_(L2_EPSILON).rsqrt_()
        if heads > layer.key_heads:
            pairs = pairs.repeat_interleave(heads // layer.key_heads, 2)
        queries, keys = pairs.unbind(1)
        values = torch.unflatten(mixed[:, boundary:], 1, (heads, -1))
        a, b = ab.chunk(2, 1)
        log_decay = layer.a_scale * F.softplus(a + layer.dt_bias)
        output, states = self._chunks(
            queries * key_dim**-0.5, keys, values, log_decay, b.sigmoid(), states
        )
        return layer.norm(output).flatten(1).mul_(gates), states

    def last_inputs(self, inputs: Tensor, conv_state: Tensor) -> Tensor:
        """What `conv_state` is after each group's prefix."""
        rows, own = self._last_rows, len(inputs)
        earlier = conv_state.flatten(0, 1)[(rows - own).clamp_(min=0)]
        return torch.where(rows[..., None] < own, inputs[rows.clamp(max=own - 1)], earlier)

    @cached_property
    def _chunks(self) -> Chunks:
        return Chunks(self._batch)

    @cached_property
    def _histories(self) -> list[Indices]:
        """For each span, the rows of the inputs just before it, then its own.

        The rows of `conv_state` count as following those of the pass.
        """
        before, histories = self._width - 1, []
        for span in self._batch.spans:
            conv_state = self._batch.rows + span.group * before + np.arange(before)
            earlier = joined([conv_state, span.prefix[max(0, len(span.prefix) - before) :]])
            histories.append(joined([earlier[len(earlier) - before :], span.rows]))
        return histories

    @cached_property
    def _windows(self) -> Tensor:
        """[rows, width]: the inputs that each row convolves."""
        taps = [
            joined([rows[tap : len(rows) - self._width + 1 + tap] for rows in self._histories])
            for tap in range(self._width)
        ]
        return self._batch.on_device(np.stack(taps, 1))

    @cached_property
    def _last_rows(self) -> Tensor:
        spans = zip(self._batch.spans, self._histories, strict=True)
        return self._batch.table(
            np.stack([rows[len(span.rows) :] for span, rows in spans if span.is_prefix])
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
        ab: Tensor,
        conv_state: Tensor,
        states: Tensor,
    ) -> tuple[Tensor, Tensor]:
        rows, groups = self._batch.rows, len(self._batch.groups)
        _, heads, key_dim, value_dim = states.shape
        if heads % layer.key_heads:
            raise ValueError(f"{heads} value heads cannot share {layer.key_heads} key heads")
        channels = 2 * layer.key_heads * key_dim + heads * value_dim
        library.run(
            "delta",
            checked(inputs, rows, channels),
            checked(conv_state, groups * (self._width - 1), channels),
            checked(self._windows, rows, self._width, dtype=torch.int64),
            checked(layer.conv_weight, self._width, channels),
            checked(ab, rows, 2 * heads),
            checked(layer.a_scale, heads),
            checked(layer.dt_bias, heads),
            checked(layer.norm.scale, value_dim),
            *map(Checked, self._bounds),
            checked(states, groups, heads, key_dim, value_dim),
            checked(gates, rows, heads * value_dim),
            *(rows, groups, self._width, layer.key_heads, heads, key_dim, value_dim),
            *(L2_EPSILON, layer.norm.epsilon),
        )
        return gates, states
