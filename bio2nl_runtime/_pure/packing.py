"""Laying inputs end to end in batches, with a shared beginning computed once."""

from collections.abc import Iterable, Iterator
from itertools import chain, pairwise

import attrs

from bio2nl_runtime._pure.encoding import EncodedPair, Ids

# Enough rows for matrix products to reach full speed, and few enough to stay in the cache.
BATCH_TOKENS = 1024


@attrs.frozen
class Segment:
    """Consecutive tokens of one input.

    Attributes:
        ids: The tokens.
        outputs: How many of the last tokens are read. A shared beginning has none.
        start: The position of the first token. Unless it is 0, the segment continues the latest
            shared beginning.
    """

    ids: Ids
    outputs: int
    start: int = 0


def pair_segments(pairs: Iterable[EncodedPair]) -> Iterator[Segment]:
    """One output for each order of each pair. Neighbours with the same first text share it."""
    shared = None
    for pair, following in pairwise(chain(pairs, [None])):
        assert pair is not None
        first = pair.orders[0][0]
        if first != shared and following is not None and following.orders[0][0] == first:
            shared = first
            yield Segment(shared, outputs=0)
        for beginning, rest in pair.orders:
            if beginning == shared:
                yield Segment(rest, outputs=1, start=len(beginning))
            else:
                yield Segment(beginning + rest, outputs=1)


def batches(segments: Iterable[Segment], most_inputs: int | None = None) -> Iterator[list[Segment]]:
    """Keep the order. A batch ends with the first segment that fills it and has an output."""
    batch, tokens, inputs = [], 0, 0
    for segment in segments:
        batch.append(segment)
        tokens += len(segment.ids)
        inputs += segment.outputs > 0
        if segment.outputs and (tokens >= BATCH_TOKENS or inputs == most_inputs):
            yield batch
            batch, tokens, inputs = [], 0, 0
    if batch:
        yield batch


def with_spare_rows(rows: list[int]) -> list[int]:
    """Repeat the last row up to a round number; nothing reads the repeats.

    oneDNN keeps a megabyte of code for each shape that it meets. If every batch had a size of its
    own, a long run would grow by more than a gigabyte.
    """
    return rows + rows[-1:] * (-len(rows) % (32 if len(rows) > 256 else 8))
