"""A packed batch: the tokens of many sequences lie end to end as the rows of one matrix.

Only attention and the recurrence care where a sequence ends. They get tables of row numbers that
are made here, on the host, so the work sent to a device does not grow with the sequences.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import TypeAlias

import attrs
import numpy as np
from numpy.typing import ArrayLike, NDArray

Indices: TypeAlias = NDArray[np.int64]


@attrs.frozen
class Block:
    """Consecutive token ids, and the ascending positions among them whose output is needed."""

    tokens: Sequence[int]
    wanted: Sequence[int] = ()

    def __attrs_post_init__(self) -> None:
        if not all(a < b for a, b in pairwise([-1, *self.wanted, len(self.tokens)])):
            raise ValueError(f"the wanted positions must ascend within {len(self.tokens)} tokens")


@attrs.frozen
class SequenceGroup:
    """Sequences that share a prefix, which itself follows `past` tokens of the KV cache.

    A suffix sees the past, the prefix and itself, and never another suffix.
    """

    prefix: Block
    suffixes: Sequence[Block] = ()
    past: int = attrs.field(default=0, validator=attrs.validators.ge(0))

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.prefix, *self.suffixes)


@attrs.frozen
class Span:
    """Where a block lies in its batch, and what it follows.

    Attributes:
        group: The index of its group.
        rows: Its own rows.
        prefix: The rows of its group's prefix; none, if it is that prefix.
        past: The rows of its group's cached keys, which all follow the rows of the batch.
    """

    group: int
    wanted: Sequence[int]
    is_prefix: bool
    rows: range
    prefix: range
    past: range


class PackedBatch:
    """The groups of one forward pass, each as its prefix and then its suffixes.

    Attributes:
        rows: The number of rows: one for each token, then any padding.
        past_rows: The same for the cached tokens, which also lie end to end.
        spans: Every prefix and suffix, in order.
    """

    def __init__(self, groups: Sequence[SequenceGroup]) -> None:
        self.groups = groups
        self.tokens = sum(len(block.tokens) for group in groups for block in group.blocks)
        self.rows = self.padded(self.tokens)
        self.past_rows = self.padded(sum(group.past for group in groups))
        self.spans = list(self._place())

    def padded(self, size: int) -> int:
        """A device that plans anew for each shape rounds sizes up."""
        return size

    def _place(self) -> Iterator[Span]:
        row, past_row = 0, self.rows
        for number, group in enumerate(self.groups):
            past, prefix = range(past_row, past_row := past_row + group.past), range(0)
            for index, block in enumerate(group.blocks):
                rows = range(row, row := row + len(block.tokens))
                yield Span(number, block.wanted, index == 0, rows, prefix, past)
                prefix = prefix if index else rows

    @cached_property
    def input_ids(self) -> Indices:
        return joined([block.tokens for group in self.groups for block in group.blocks])

    @cached_property
    def positions(self) -> Indices:
        """Each token's position in its own sequence."""
        return joined([len(s.past) + len(s.prefix) + np.arange(len(s.rows)) for s in self.spans])

    @cached_property
    def wanted(self) -> Indices:
        """The rows whose output is needed."""
        return joined([span.rows.start + np.asarray(span.wanted, np.int64) for span in self.spans])


def joined(parts: Sequence[ArrayLike]) -> Indices:
    return np.concatenate([np.empty(0, np.int64), *(np.asarray(p, np.int64) for p in parts)])
