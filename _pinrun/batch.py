"""A packed batch: the tokens of many sequences lie end to end as the rows of one matrix.

Only attention and the recurrence care where a sequence ends. They get tables of row numbers that
are made here, on the host, so the work sent to a device does not grow with the sequences.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby, pairwise
from typing import Any, NamedTuple, TypeAlias

import attrs
import numpy as np
from numpy.typing import ArrayLike, NDArray

Indices: TypeAlias = NDArray[np.int64]

_MAX_MERGED_TOKENS = 256  # other entries of a padded batch are padded to a merged one's length


@attrs.frozen
class Block:
    """Consecutive token ids, and the ascending positions among them whose output is needed."""

    tokens: Sequence[int]
    wanted: Sequence[int] = ()

    def __attrs_post_init__(self) -> None:
        if not all(a < b for a, b in pairwise([-1, *self.wanted, len(self.tokens)])):
            raise ValueError(f"the wanted positions must ascend within {len(self.tokens)} tokens")


@attrs.frozen(eq=False)
class CacheBlock:
    """Tokens in the KV cache. However many groups hold this object, a batch has its keys once."""

    length: int


@attrs.frozen
class SequenceGroup:
    """Sequences that share a prefix, which itself follows the `past` blocks of the KV cache.

    A suffix sees the past, the prefix and itself, and never another suffix.
    """

    prefix: Block
    suffixes: Sequence[Block] = ()
    past: Sequence[CacheBlock] = ()

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.prefix, *self.suffixes)

    @property
    def past_length(self) -> int:
        return sum(block.length for block in self.past)


@attrs.frozen
class Span:
    """Where a block lies in its batch, and what it follows.

    Attributes:
        group: The index of its group.
        position: That of its first token in its sequence.
        rows: Its own rows.
        prefix: The rows of its group's prefix; none, if it is that prefix.
        past: The rows of each of its group's cache blocks, which all follow the batch's own.
    """

    group: int
    wanted: Sequence[int]
    is_prefix: bool
    position: int
    rows: range
    prefix: range
    past: tuple[range, ...]


class PackedBatch:
    """The groups of one forward pass, each as its prefix and then its suffixes.

    Attributes:
        rows: The number of rows: one for each token, then any padding.
        past: The distinct cache blocks, whose keys also lie end to end.
        past_rows: The number of their rows, with any padding.
        spans: Every prefix and suffix, in order.
    """

    def __init__(self, groups: Sequence[SequenceGroup]) -> None:
        self.groups = groups
        self.tokens = sum(len(block.tokens) for group in groups for block in group.blocks)
        self.rows = self.padded(self.tokens)
        self.past = list(dict.fromkeys(block for group in groups for block in group.past))
        self.past_rows = self.padded(sum(block.length for block in self.past))
        self.spans = list(self._place())

    def padded(self, size: int) -> int:
        """A device that plans anew for each shape rounds sizes up."""
        return size

    def _place(self) -> Iterator[Span]:
        row, end = 0, self.rows
        past_rows = {block: range(end, end := end + block.length) for block in self.past}
        for number, group in enumerate(self.groups):
            past, prefix = tuple(map(past_rows.__getitem__, group.past)), range(0)
            start = group.past_length
            for index, block in enumerate(group.blocks):
                rows = range(row, row := row + len(block.tokens))
                yield Span(number, block.wanted, not index, start + len(prefix), rows, prefix, past)
                prefix = prefix if index else rows

    @cached_property
    def input_ids(self) -> Indices:
        return joined([block.tokens for group in self.groups for block in group.blocks])

    @cached_property
    def positions(self) -> Indices:
        """Each token's position in its own sequence."""
        return joined([span.position + np.arange(len(span.rows)) for span in self.spans])

    @cached_property
    def wanted(self) -> Indices:
        """The rows whose output is needed."""
        return joined([span.rows.start + np.asarray(span.wanted, np.int64) for span in self.spans])


class QueryTile(NamedTuple):
    """Columns of a padded batch's queries, which see no key beyond the first `keys`.

    Attributes:
        uniform: Whether, in each entry, all its queries see the same keys.
        unmasked: Whether they see every one of those keys.
    """

    columns: slice
    keys: int
    uniform: bool
    unmasked: bool


class PaddedBatch:
    """A packed batch as a framework's fused attention takes it: entries of equal length.

    An entry is a group, or neighbouring groups that share a past. Padding repeats an entry's own
    rows, so that a NaN cannot cross from one entry to another.

    Args:
        causal: Whether a token is blind to the later ones of its own block.
        rows: The ascending rows that are queries. There is at least one.

    Attributes:
        queries: [entries, longest], indices into `rows`.
        query_rows: The same, as rows of the batch.
        keys: [entries, longest, 3]: a key's row, and the range of the rows that see it.
        places: [len(rows), 2]: each query's entry and column.
    """

    def __init__(self, batch: PackedBatch, rows: Indices, *, causal: bool) -> None:
        self._padded = batch.padded
        queries, keys = [], []
        for groups in _entries(batch):
            first, stop = np.searchsorted(rows, [groups[0][0].rows.start, groups[-1][-1].rows.stop])
            if first < stop:
                queries.append(np.arange(first, stop))
                keys.append(_keys(groups, causal=causal))
        self.places = np.concatenate(
            [np.stack([0 * own + entry, own - own[0]], 1) for entry, own in enumerate(queries)]
        )
        self.queries = self._stacked(queries, [own[-1:] for own in queries])
        self.query_rows = rows[self.queries]
        unseen = [np.array([[own[0, 0], 0, 0]]) for own in keys]
        self.keys = self._stacked(keys, unseen)

    def tiles(self, length: int) -> Iterator[QueryTile]:
        """Attention goes a tile at a time, so that no mask or score is quadratic in a block."""
        _, first, stop = np.moveaxis(self.keys, 2, 0)
        for start in range(0, self.queries.shape[1], length):
            rows = self.query_rows[:, (columns := slice(start, start + length))]
            by_any = (first <= rows[:, -1:]) & (rows[:, :1] < stop)
            by_all = (first <= rows[:, :1]) & (rows[:, -1:] < stop)
            keys = self._padded(int(np.flatnonzero(by_any.any(0))[-1]) + 1)
            yield QueryTile(columns, keys, (by_any == by_all).all(), by_all[:, :keys].all())

    def _stacked(self, tables: list[Indices], fillers: list[Indices]) -> Indices:
        longest = self._padded(max(map(len, tables)))
        padded = [
            np.concatenate([table, filler.repeat(longest - len(table), 0)])
            for table, filler in zip(tables, fillers, strict=True)
        ]
        return np.stack(padded + padded[:1] * (self._padded(len(padded)) - len(padded)))


def attention_mask(query_rows: Any, keys: Any, tile: QueryTile) -> Any:
    """[entries, 1, queries, keys], from a `PaddedBatch`'s tables as any framework's arrays."""
    columns = slice(tile.columns.start, tile.columns.start + 1) if tile.uniform else tile.columns
    rows = query_rows[:, None, columns, None]
    first, stop = (keys[:, None, None, : tile.keys, bound] for bound in (1, 2))
    return (first <= rows) & (rows < stop)


def _entries(batch: PackedBatch) -> Iterator[list[list[Span]]]:
    """Groups that share a past are merged, while their own tokens are fewer than its."""
    entry: list[list[Span]] = []
    for _, group in groupby(batch.spans, lambda span: span.group):
        spans = list(group)
        if entry:
            shared = sum(map(len, set(spans[0].past) & set(entry[-1][0].past)))
            if spans[-1].rows.stop - entry[0][0].rows.start > min(shared, _MAX_MERGED_TOKENS):
                yield entry
                entry = []
        entry.append(spans)
    yield entry


def _keys(groups: list[list[Span]], *, causal: bool) -> Indices:
    """An entry's share of `PaddedBatch.keys`: the pasts, then its own tokens."""

    def table(keys: range, first: int | None, stop: int) -> Indices:
        rows = np.arange(keys.start, keys.stop)
        return np.stack(np.broadcast_arrays(rows, rows if first is None else first, stop), 1)

    pasts, own, previous = [], [], dict[range, Indices]()
    for spans in groups:
        start, stop = spans[0].rows.start, spans[-1].rows.stop
        for block in spans[0].past:
            if block not in previous:
                previous[block] = table(block, start, stop)
                pasts.append(previous[block])
            previous[block][:, 2] = stop  # the group before may have it too
        previous = {block: previous[block] for block in spans[0].past}
        for span in spans:
            first = None if causal else span.rows.start
            own.append(table(span.rows, first, stop if span.is_prefix else span.rows.stop))
    return np.concatenate(pasts + own)


def joined(parts: Sequence[ArrayLike]) -> Indices:
    return np.concatenate([np.empty(0, np.int64), *(np.asarray(p, np.int64) for p in parts)])
