"""Laying inputs end to end in batches, with a shared beginning computed once."""

from collections.abc import Iterable, Iterator
from itertools import chain, pairwise

import attrs

from bio2nl_runtime._pure.encoding import EncodedPair, Ids

# A shared beginning is read again after this many tokens, which bounds an attention mask.
FAMILY_TOKENS = 2048
MOST_INPUTS = 256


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
        if first and first != shared and following is not None and following.orders[0][0] == first:
            shared = first
            yield Segment(shared, outputs=0)
        for beginning, rest in pair.orders:
            if beginning and beginning == shared:
                yield Segment(rest, outputs=1, start=len(beginning))
            else:
                yield Segment(beginning + rest, outputs=1)


def families(segments: Iterable[Segment], most_inputs: int) -> Iterator[list[Segment]]:
    """Each whole input alone, and each shared beginning with the neighbours that continue it."""
    family: list[Segment] = []
    shared: list[Segment] = []
    for segment in segments:
        if not segment.outputs:
            shared = [segment]
        is_full = _tokens(family) + len(segment.ids) > FAMILY_TOKENS or len(family) > most_inputs
        if family and (is_full or not segment.start):
            yield family
            family = []
        if segment.start:
            family = [*(family or shared), segment]
        elif segment.outputs:
            yield [segment]
    if family:
        yield family


def batches(
    segments: Iterable[Segment], most_tokens: int, most_inputs: int | None = None
) -> Iterator[list[Segment]]:
    """Whole families, in order. Tokens are counted as if each were padded to the longest."""
    most_inputs = most_inputs or MOST_INPUTS
    batch: list[list[Segment]] = []
    longest = inputs = 0
    for family in families(segments, most_inputs):
        tokens, count = _tokens(family), sum(segment.outputs > 0 for segment in family)
        padded = (len(batch) + 1) * max(longest, tokens)
        if batch and (padded > most_tokens or inputs + count > most_inputs):
            yield list(chain(*batch))
            batch, longest, inputs = [], 0, 0
        batch.append(family)
        longest, inputs = max(longest, tokens), inputs + count
    if batch:
        yield list(chain(*batch))


def _tokens(family: list[Segment]) -> int:
    return sum(len(segment.ids) for segment in family)
