"""Where a pass's tokens lie, so that a layer can serve all its readings with the same operations.

The stream has a row for each token: reading by reading, the prefix and then the suffixes. A mixer
gathers those rows into padded batches, by indices that are worked out here once for all layers.
Padding repeats a reading's own rows, so that a NaN cannot cross from one reading to another.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate, chain

import attrs
import mlx.core as mx
import numpy as np
from numpy.typing import ArrayLike, NDArray

from jevstyle._network.backend import SequenceGroup

# A reading's queries to a call. This bounds the scores where MLX has no fused attention.
QUERY_TILE = 512


@attrs.frozen(eq=False)
class Tile:
    """Some columns of the queries, how many leading keys they reach, and which each may see."""

    columns: slice
    keys: int
    mask: mx.array | None


@attrs.frozen(eq=False)
class Lookup:
    """Attention as a batch with a row for each reading that has a query.

    Attributes:
        queries: [readings, longest], into the selected tokens.
        keys: [readings, longest], into the stream's keys followed by those of `Plan.pasts`.
        back: Each selected token's place in the flattened batch.
    """

    queries: mx.array
    keys: mx.array
    tiles: Sequence[Tile]
    back: mx.array


@attrs.frozen(eq=False)
class Selection:
    """The tokens whose output a layer gives: `rows` of the stream, or all if that is `None`."""

    rows: mx.array | None
    lookup: Lookup | None

    def of(self, x: mx.array) -> mx.array:
        return x if self.rows is None else x[self.rows]


@attrs.frozen(eq=False)
class Wave:
    """Blocks whose recurrences run side by side: first all prefixes, then all suffixes.

    Attributes:
        window: [blocks, lead + longest], the convolution's inputs. They index the stream's,
            followed by a blank lead and that of each of `Plan.latest`.
        rows: [blocks, longest], the window without its lead.
        real: [blocks, longest, 1], false where that is padding.
        starts: Each block's first state: blank, one of `Plan.latest`, or a prefix's last.
    """

    window: mx.array
    rows: mx.array
    real: mx.array
    starts: mx.array


@attrs.frozen(eq=False)
class Kept:
    """A prefix to remember: its tokens, its convolution's last inputs, and its last state."""

    rows: mx.array
    recent: mx.array
    state: mx.array


class Plan:
    """`lead` is the number of earlier tokens that a DeltaNet's convolution sees.

    Attributes:
        pasts: Every memory of every reading's past.
        latest: The last memory of each reading that has a past.
        unwave: Each token's place in the flattened waves, laid end to end.
    """

    def __init__(
        self, readings: Sequence[SequenceGroup[mx.array]], *, causal: bool, lead: int
    ) -> None:
        self._readings = readings
        self._causal = causal
        blocks = [block for reading in readings for block in reading.blocks]
        spans = _end_to_end([len(block.tokens) for block in blocks])
        self._spans = [[next(spans) for _ in reading.blocks] for reading in readings]
        self._size = sum(len(block.tokens) for block in blocks)

        self.tokens = _indices([token for block in blocks for token in block.tokens])
        self.positions = _indices(list(chain(*self._positions())))
        self.pasts = [memory for reading in readings for memory in reading.past]
        self.latest = [reading.past[-1] for reading in readings if reading.past]
        self.all = self._select([[range(len(span)) for span in own] for own in self._spans])
        self.wanted = self._select([[block.wanted for block in each.blocks] for each in readings])
        self.waves, self.unwave, self.kept = self._recurrences(lead)

    def _positions(self) -> Iterator[range]:
        for reading in self._readings:
            fork = reading.past_length + len(reading.prefix.tokens)
            yield range(reading.past_length, fork)
            yield from (range(fork, fork + len(suffix.tokens)) for suffix in reading.suffixes)

    def _select(self, chosen: Sequence[Sequence[Sequence[int]]]) -> Selection:
        """`chosen` has positions, for each block of each reading."""
        rows: list[int] = []
        keys, sights = [], []
        pasts = _end_to_end([reading.past_length for reading in self._readings], self._size)
        for past, spans, positions in zip(pasts, self._spans, chosen, strict=True):
            # A query sees the keys before `shared`, and those from `start` to `stop`.
            sight, start, shared = [], len(past), len(past)
            for span, own in zip(spans, positions, strict=True):
                rows += [span[at] for at in own]
                reach = [at + 1 if self._causal else len(span) for at in own]
                sight += [(shared, start, start + length) for length in reach]
                start, shared = start + len(span), len(past) + len(spans[0])
            if sight:
                keys.append([*past, *chain(*spans)])
                sights.append(sight)
        if not rows:
            return Selection(_indices(rows), None)
        lengths = list(map(len, sights))
        lookup = Lookup(
            queries=_indices(_padded(list(_end_to_end(lengths)))),
            keys=_indices(_padded(keys)),
            tiles=list(_tiles(_padded(sights))),
            back=_indices(np.flatnonzero(_real(lengths))),
        )
        return Selection(_indices(rows) if len(rows) < self._size else None, lookup)

    def _recurrences(self, lead: int) -> tuple[list[Wave], mx.array, list[Kept]]:
        prefixes: list[tuple[list[int], int]] = []  # each a window and its first state
        suffixes: list[tuple[list[int], int]] = []
        kept = []
        origins = accumulate(int(bool(reading.past)) for reading in self._readings)
        for reading, (prefix, *rest), origin in zip(
            self._readings, self._spans, origins, strict=True
        ):
            state = origin if reading.past else 0
            window = [self._size + state * lead + row for row in range(lead)]
            if prefix:
                window += prefix
                prefixes.append((window, state))
                state = len(self.latest) + len(prefixes)
            recent = window[len(window) - lead :]
            suffixes += [([*recent, *suffix], state) for suffix in rest]
            if reading.cache_prefix:
                kept.append(Kept(_indices(prefix), _indices(recent), _indices([state])))

        waves, unwave, filled = [], np.empty(self._size, np.int64), 0
        for blocks in filter(None, (prefixes, suffixes)):
            windows, starts = zip(*blocks, strict=True)
            padded, real = _padded(windows), _real([len(each) - lead for each in windows])
            rows = padded[:, lead:]
            unwave[rows[real]] = filled + np.flatnonzero(real)
            filled += real.size
            mask = _indices(real[..., None]).astype(mx.bool_)
            waves.append(Wave(_indices(padded), _indices(rows), mask, _indices(starts)))
        return waves, _indices(unwave), kept


def _tiles(sights: NDArray[np.int64]) -> Iterator[Tile]:
    for first in range(0, sights.shape[1], QUERY_TILE):
        columns = slice(first, first + QUERY_TILE)
        shared, start, stop = np.moveaxis(sights[:, None, columns, None], -1, 0)
        keys, mask = int(stop.max()), None
        if (shared < start).any() or (stop < keys).any():
            key = mx.arange(keys)
            mask = (key < _indices(shared)) | ((key >= _indices(start)) & (key < _indices(stop)))
        yield Tile(columns, keys, mask)


def _end_to_end(lengths: Sequence[int], first: int = 0) -> Iterator[range]:
    edges = list(accumulate(lengths, initial=first))
    return map(range, edges, edges[1:])


def _padded(rows: Sequence[Sequence[object]]) -> NDArray[np.int64]:
    """Each row made as long as the longest, by repeating its last member."""
    longest = max(map(len, rows))
    return np.array([[*row, *[row[-1]] * (longest - len(row))] for row in rows], np.int64)


def _real(lengths: Sequence[int]) -> NDArray[np.bool_]:
    return np.arange(max(lengths)) < np.array(lengths)[:, None]


def _indices(values: ArrayLike) -> mx.array:
    return mx.array(np.ascontiguousarray(values, np.int32))
