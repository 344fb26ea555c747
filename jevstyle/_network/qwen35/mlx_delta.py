"""Gated DeltaNet in MLX, on mlx-lm's kernel: a short convolution, then a recurrence, in float32.

The kernel takes a padded batch. Suffixes start from their prefix's last state, so a forward pass
is two such batches: its prefixes, and then its suffixes.
"""

from collections.abc import Sequence

import mlx.core as mx
import numpy as np

from _pinrun.batch import Indices, PackedBatch, Span, joined
from jevstyle._network.kv_cache import KVCache
from jevstyle._network.mlx.context import ForwardContext, indices
from jevstyle._network.mlx.mlp import silu
from jevstyle._network.mlx.runtime import load_gated_delta_update
from jevstyle._network.mlx.weights import Weights
from jevstyle._network.qwen35.config import DeltaConfig

_L2_EPSILON = 1e-6

# mlx-lm's Metal kernel shares a key among this many lanes. Version 0.31.3 does not check that it
# divides evenly, and ignores the remainder.
_SIMD_LANES = 32

# With this as its `a` and `b`, padding leaves the state as it is. A mask would do the same, but
# rules out the fastest of mlx-lm's kernels.
_IDLE = -1e30


class Stage:
    """Blocks whose recurrences run side by side, each padded by repeating its last row.

    Attributes:
        window: [blocks, lookback + longest]: the rows that the convolution reads.
        is_token: [blocks, longest, 1]: false for padding.
        first_states: For each block, the index of the state that it starts from.
    """

    def __init__(self, windows: Sequence[Indices], states: Sequence[int], lookback: int) -> None:
        lengths = np.array([len(window) for window in windows])[:, None]
        columns = np.arange(lengths.max())
        window = joined(windows)[lengths.cumsum(0) - lengths + np.minimum(columns, lengths - 1)]
        self.real = (columns < lengths)[:, lookback:]
        self.window, self.rows = indices(window), indices(window[:, lookback:])
        self.is_token = indices(self.real[..., None]).astype(mx.bool_)
        self.first_states = indices(states)


class Recurrences:
    """What follows what in a forward pass, worked out once for all its layers.

    Rows index the batch's, followed by each group's convolution state. States index each group's
    cached one, followed by those that the first stage ends with.

    Attributes:
        unpad: Each token's place in the stages' outputs, flattened and laid end to end.
        conv_rows: For each group, the rows of the convolution state after its prefix.
        states: For each group, the index of the recurrent state after its prefix.
    """

    def __init__(self, batch: PackedBatch, lookback: int) -> None:
        groups = len(batch.groups)
        self.conv_rows = batch.rows + np.arange(groups * lookback).reshape(groups, lookback)
        self.states = np.arange(groups)
        self.stages: list[Stage] = []
        unpad, filled = np.empty(batch.tokens, np.int64), 0
        for is_prefix in (True, False):
            spans = [span for span in batch.spans if span.rows and span.is_prefix == is_prefix]
            if not spans:
                continue
            windows = [joined([self.conv_rows[span.group], span.rows]) for span in spans]
            stage = Stage(windows, [self.states[span.group] for span in spans], lookback)
            unpad[joined([span.rows for span in spans])] = filled + np.flatnonzero(stage.real)
            filled += stage.real.size
            self.stages.append(stage)
            if is_prefix:
                self._advance(spans, windows, lookback)
        self.unpad = indices(unpad)

    def _advance(self, prefixes: list[Span], windows: list[Indices], lookback: int) -> None:
        groups = [span.group for span in prefixes]
        self.conv_rows[groups] = [window[-lookback:] for window in windows]
        self.states[groups] = len(self.states) + np.arange(len(groups))


class GatedDeltaNet:
    def __init__(self, config: DeltaConfig, weights: Weights) -> None:
        self.config = config
        self.update = load_gated_delta_update()
        self.in_proj_qkv = weights.linear("in_proj_qkv")
        self.in_proj_z = weights.linear("in_proj_z")
        self.in_proj_a = weights.linear("in_proj_a")
        self.in_proj_b = weights.linear("in_proj_b")
        self.out_proj = weights.linear("out_proj")
        self.conv_weight = weights.floats("conv1d.weight").reshape(config.conv_dim, -1, 1)
        self.A_log, self.dt_bias = weights.floats("A_log"), weights.floats("dt_bias")
        self.norm = weights.norm("norm")

    def __call__(self, x: mx.array, context: ForwardContext, cache: KVCache[mx.array]) -> mx.array:
        config, lookback = self.config, self.config.conv_kernel_dim - 1
        recurrences = context.shared(Recurrences, lookback)
        initial = (
            mx.zeros((lookback, config.conv_dim)),
            mx.zeros((1, config.num_value_heads, config.value_head_dim, config.key_head_dim)),
        )
        conv_states, cached_states = zip(*cache.latest(initial), strict=True)
        qkv = mx.concatenate([self.in_proj_qkv(x).astype(mx.float32), *conv_states])
        a, b = self.in_proj_a(x).astype(mx.float32), self.in_proj_b(x).astype(mx.float32)

        states, outputs = mx.concatenate(list(cached_states)), []
        for stage in recurrences.stages:
            output, last_states = self.update(
                *self._convolve(qkv[stage.window]),
                *(mx.where(stage.is_token, gate[stage.rows], _IDLE) for gate in (a, b)),
                self.A_log,
                self.dt_bias,
                states[stage.first_states],
                use_kernel=config.key_head_dim % _SIMD_LANES == 0,
            )
            outputs.append(output.flatten(0, 1))
            if stage is recurrences.stages[0]:
                states = mx.concatenate([states, last_states])
        # Gathered, because a slice would keep the whole batch alive.
        cache.new = [
            (qkv[indices(recurrences.conv_rows[i])], states[indices([recurrences.states[i]])])
            for i in context.cached_groups
        ]

        output = self.norm(mx.concatenate(outputs)[recurrences.unpad]).flatten(1)
        z = self.in_proj_z(context.output_rows(x))
        return self.out_proj(context.output_rows(output).astype(z.dtype) * silu(z))

    def _convolve(self, window: mx.array) -> tuple[mx.array, mx.array, mx.array]:
        """Queries, keys and values: [blocks, tokens, heads, dim]. The first two are L2-normed."""
        config, dim = self.config, self.config.key_head_dim
        qkv = silu(mx.conv1d(window, self.conv_weight, groups=config.conv_dim))
        qk, values = mx.split(qkv, [2 * config.num_key_heads * dim], -1)
        # The fused norm adds epsilon to the mean of the squares; the model adds it to their sum.
        qk = mx.fast.rms_norm(mx.unflatten(qk, -1, (-1, dim)), None, _L2_EPSILON / dim)
        queries, keys = mx.split(qk, 2, 2)
        values = mx.unflatten(values, -1, (-1, config.value_head_dim))
        return queries / dim, keys * dim**-0.5, values
