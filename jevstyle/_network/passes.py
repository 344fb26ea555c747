"""Cutting a backend's work into passes through the model, each of bounded size."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Generic, Protocol, TypeAlias, TypeVar

import attrs

from jevstyle._pure.render import Head

PASS_TOKENS = 2048


class _Array(Protocol):
    @property
    def nbytes(self) -> int: ...


ArrayT = TypeVar("ArrayT", bound=_Array)

# Of full attention: a block's keys and values. Of a DeltaNet: the last inputs of its convolution,
# and its recurrent state.
LayerMemory: TypeAlias = tuple[ArrayT, ArrayT]


@attrs.frozen(eq=False)
class BlockMemory(Generic[ArrayT]):
    """What a block of `length` tokens left behind in each layer."""

    length: int
    layers: tuple[LayerMemory[ArrayT], ...]

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for layer in self.layers for array in layer)


@attrs.frozen
class Branch:
    """A block that follows the past directly, with the positions in it whose output is needed."""

    tokens: Sequence[int]
    wanted: Sequence[int]


def spans(branches: Sequence[Branch]) -> list[slice]:
    """The rows of each branch. In a pass, the branches lie end to end."""
    stops = list(accumulate(len(branch.tokens) for branch in branches))
    return list(map(slice, [0, *stops], stops))


def wanted_rows(branches: Sequence[Branch]) -> list[int]:
    placed = zip(spans(branches), branches, strict=True)
    return [span.start + position for span, branch in placed for position in branch.wanted]


def layer_plans(branches: Sequence[Branch], layers: int) -> list[Sequence[Branch]]:
    """The branches as each layer sees them: all but the last must give every token's output."""
    whole = [Branch(branch.tokens, range(len(branch.tokens))) for branch in branches]
    return [*[whole] * (layers - 1), branches]


def block_memories(
    branches: Sequence[Branch], by_layer: Sequence[Sequence[LayerMemory[ArrayT]]]
) -> list[BlockMemory[ArrayT]]:
    """Regroup by branch what the layers kept, if they kept anything."""
    by_branch = zip(*by_layer, strict=True)
    return [BlockMemory(len(branches[i].tokens), layers) for i, layers in enumerate(by_branch)]


class PassBackend(ABC, Generic[ArrayT]):
    """A `Backend` in terms of one operation, a pass."""

    @abstractmethod
    def _run(
        self, past: Sequence[BlockMemory[ArrayT]], branches: Sequence[Branch], *, remember: bool
    ) -> tuple[list[float], list[BlockMemory[ArrayT]]]:
        """The scores of all wanted tokens in order and, if asked for, each branch's memory."""

    def read(
        self, past: Sequence[BlockMemory[ArrayT]], block: Sequence[int]
    ) -> BlockMemory[ArrayT]:
        _, (memory,) = self._run(past, [Branch(block, ())], remember=True)
        return memory

    def score(
        self, past: Sequence[BlockMemory[ArrayT]], heads: Sequence[Head]
    ) -> list[list[float]]:
        scores: list[list[float]] = []
        for batch in _batches(heads):
            if len(batch[0].blocks) > 1:
                scores.append(self._score_long(past, batch[0]))
                continue
            branches = [Branch(head.blocks[0], head.slots) for head in batch]
            joined = iter(self._run(past, branches, remember=False)[0])
            scores += [[next(joined) for _ in head.slots] for head in batch]
        return scores

    def _score_long(self, past: Sequence[BlockMemory[ArrayT]], head: Head) -> list[float]:
        scores, start = [], 0
        for block in head.blocks:
            slots = [slot - start for slot in head.slots if 0 <= slot - start < len(block)]
            found, memories = self._run(past, [Branch(block, slots)], remember=True)
            scores += found
            past = [*past, *memories]
            start += len(block)
        return scores


def _batches(heads: Sequence[Head]) -> Iterator[list[Head]]:
    """Runs of heads that fit in one pass. A head of several blocks goes alone."""
    batch: list[Head] = []
    room = PASS_TOKENS
    for head in heads:
        size = len(head.blocks[0]) if len(head.blocks) == 1 else PASS_TOKENS
        if batch and size > room:
            yield batch
            batch, room = [], PASS_TOKENS
        batch.append(head)
        room -= size
    if batch:
        yield batch
