"""The chunk-parallel delta rule, for devices that would idle through a token at a time.

Within a chunk, each token's update depends linearly on the earlier ones and on the state at its
start. Solving for them makes the chunk one affine map of the state. The maps of all chunks are
found at once, and only applying them goes in turn: all first chunks, then all second ones.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from _pinrun.kernels.ops.device_batch import DeviceBatch
from _pinrun.kernels.ops.linear_torch import cast

CHUNK = 32

# A decay of e^-30 is zero to float32. Smaller ones lead to denormal numbers, which are very slow.
_MIN_LOG_DECAY = -30.0


class Chunks:
    """The spans of a pass, cut into chunks and sorted by how many must come before them.

    States are numbered: first each group's at the start, then the one after each chunk.
    """

    def __init__(self, batch: DeviceBatch) -> None:
        self._batch = batch
        self._groups = len(batch.groups)
        levels: dict[int, list[tuple[int, range]]] = defaultdict(list)
        for level, number, rows in self._cut():
            levels[level].append((number, rows))
        self._level_sizes = [batch.engine.bucket_size(len(levels[i])) for i in range(len(levels))]
        count = batch.engine.bucket_size(sum(self._level_sizes))

        rows_of, lengths = np.zeros((count, CHUNK), np.int64), np.zeros((count, 1), np.int64)
        sources, slots = np.zeros(count, np.int64), np.zeros((batch.tokens, 2), np.int64)
        prefix_ends, latest = np.arange(self._groups), dict[int, int]()
        for level, first in enumerate(np.cumsum([0, *self._level_sizes])[:-1]):
            for chunk, (number, rows) in enumerate(levels[level], first):
                span = batch.spans[number]
                rows_of[chunk] = np.minimum(rows.start + np.arange(CHUNK), rows[-1])
                lengths[chunk], sources[chunk] = (
                    len(rows),
                    latest.get(number, prefix_ends[span.group]),
                )
                slots[rows.start : rows.stop] = [(chunk, place) for place in range(len(rows))]
                latest[number] = self._groups + chunk
                if span.is_prefix:
                    prefix_ends[span.group] = latest[number]
        self._rows, self._sources = batch.table(rows_of), batch.table(sources)
        self._is_token = batch.table(np.arange(CHUNK) < lengths)[:, None, :, None]
        self._prefix_ends = batch.table(prefix_ends)
        self._slots = batch.on_device(slots).unbind(1)

    def _cut(self) -> Iterator[tuple[int, int, range]]:
        for number, span in enumerate(self._batch.spans):
            starts = range(0, len(span.rows), CHUNK)
            for level, start in enumerate(starts, -(-len(span.prefix) // CHUNK)):
                yield level, number, span.rows[start : start + CHUNK]

    def __call__(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        log_decay: Tensor,
        beta: Tensor,
        states: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Each token's output, and the states after the prefixes. Inputs are [rows, heads, ...]."""
        dtype = self._batch.engine.exact().matmul_dtype()
        queries, keys, values, log_decay, beta = (
            cast(x, dtype)[self._rows].transpose(1, 2)
            for x in (queries, keys, values, log_decay[..., None], beta[..., None])
        )
        # Padding neither decays nor writes.
        total = (log_decay.clamp(min=_MIN_LOG_DECAY) * self._is_token).cumsum(2)
        beta, end = beta * self._is_token, total[:, :, -1:]
        since_start, between = _decay(total), _decay(total - total.mT).tril_()

        # Decay scales the system's rows and columns inversely, so it can be applied after solving.
        solver = self._inverse((keys * beta) @ keys.mT) * between * beta.mT
        u, w = solver @ values, solver @ (keys * since_start)  # the WY form: deltas = u - w S
        decayed_keys = (keys * _decay(end - total)).mT
        identity = torch.eye(keys.shape[3], dtype=dtype, device=keys.device)
        states = self._scan(
            cast(states, dtype), _decay(end) * identity - decayed_keys @ w, decayed_keys @ u
        )

        before = states[self._sources]
        output = (queries * since_start) @ before + (queries @ keys.mT * between) @ (u - w @ before)
        chunks, places = self._slots
        return cast(output[chunks, :, places], torch.float32), cast(
            states[self._prefix_ends], torch.float32
        )

    def _scan(self, first: Tensor, factors: Tensor, terms: Tensor) -> Tensor:
        """Every state, where a chunk turns S into `factor @ S + term`."""
        states, sizes = torch.cat([first, terms]), self._level_sizes
        spare = len(terms) - sum(sizes)
        levels = zip(
            self._sources.split_with_sizes([*sizes, spare])[:-1],
            _levels(factors, [*sizes, spare])[:-1],
            _levels(states, [len(first), *sizes, spare])[1:-1],
            strict=True,
        )
        for sources, factor, after in levels:
            after.baddbmm_(factor, states[sources].flatten(0, 1))
        return states

    def _inverse(self, gram: Tensor) -> Tensor:
        """That of the identity plus what lies below the diagonal, by doubling its solved blocks.

        `solve_triangular` is slow on MPS, and a power series would overflow on repeated keys.
        """
        identity, first, *corners = self._corners
        inverse = identity - gram * first
        for corner in corners:
            inverse = inverse - inverse @ (gram * corner) @ inverse
        return inverse

    @cached_property
    def _corners(self) -> tuple[Tensor, ...]:
        """The diagonal; then, the lower left quarters of its blocks of 2, of 4, and so on."""
        row, column = np.indices((CHUNK, CHUNK))
        stages = range(CHUNK.bit_length() - 1)
        quarters = [((row ^ column) >> stage == 1) & (row > column) for stage in stages]
        return self._batch.table(np.array([row == column, *quarters], np.float32)).unbind()


def _decay(logarithm: Tensor) -> Tensor:
    return logarithm.clamp(_MIN_LOG_DECAY, 0).exp_()


def _levels(x: Tensor, sizes: list[int]) -> tuple[Tensor, ...]:
    """Views of [chunks, heads, ...] as batches of matrices."""
    return tuple(x.flatten(0, 1).split_with_sizes([size * x.shape[1] for size in sizes]))
