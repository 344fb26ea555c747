"""Filling batches with inputs, so that a prefix which neighbours share is computed once."""

from collections.abc import Iterable, Iterator
from itertools import groupby

from _pinrun.batch import Block, SequenceGroup
from bio2nl_runtime._pure.encoding import Ids

# A shared prefix is computed again after this many tokens, which bounds an attention mask.
MAX_GROUP_TOKENS = 2048
MAX_INPUTS = 256


def by_prefix(inputs: Iterable[tuple[Ids, Ids]], max_inputs: int) -> Iterator[SequenceGroup]:
    """Group neighbours with the same prefix. The last token of each input is wanted."""
    for prefix, neighbours in groupby(inputs, key=lambda parts: parts[0]):
        suffixes: list[Ids] = []
        for _, suffix in neighbours:
            tokens = len(prefix) + sum(map(len, suffixes)) + len(suffix)
            is_full = tokens > MAX_GROUP_TOKENS or len(suffixes) == max_inputs
            if suffixes and (is_full or not prefix):
                yield _group(prefix, suffixes)
                suffixes = []
            suffixes.append(suffix)
        yield _group(prefix, suffixes)


def _group(prefix: Ids, suffixes: list[Ids]) -> SequenceGroup:
    if len(suffixes) == 1:
        return SequenceGroup(ending(prefix + suffixes[0]))
    return SequenceGroup(Block(prefix), list(map(ending, suffixes)))


def ending(ids: Ids, wanted: int = 1) -> Block:
    """A block whose last `wanted` tokens are read."""
    return Block(ids, range(len(ids) - wanted, len(ids)))


def batches(
    groups: Iterable[SequenceGroup], max_tokens: int, max_inputs: int
) -> Iterator[list[SequenceGroup]]:
    """Whole groups, in order. Tokens are counted as if each group were padded to the longest."""
    batch: list[SequenceGroup] = []
    longest = inputs = 0
    for group in groups:
        tokens, count = sum(len(block.tokens) for block in group.blocks), len(group.suffixes) or 1
        padded = (len(batch) + 1) * max(longest, tokens)
        if batch and (padded > max_tokens or inputs + count > max_inputs):
            yield batch
            batch, longest, inputs = [], 0, 0
        batch.append(group)
        longest, inputs = max(longest, tokens), inputs + count
    if batch:
        yield batch
