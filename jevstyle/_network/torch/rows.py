"""Where the blocks that follow one past lie among the rows of a pass."""

from collections.abc import Sequence
from itertools import accumulate

from jevstyle._network.backend import ArrayT, Block, BlockMemory, LayerMemory


def spans(branches: Sequence[Block]) -> list[slice]:
    """The rows of each branch. In a pass, the branches lie end to end."""
    stops = list(accumulate(len(branch.tokens) for branch in branches))
    return list(map(slice, [0, *stops], stops))


def wanted_rows(branches: Sequence[Block]) -> list[int]:
    placed = zip(spans(branches), branches, strict=True)
    return [span.start + position for span, branch in placed for position in branch.wanted]


def layer_plans(branches: Sequence[Block], layers: int) -> list[Sequence[Block]]:
    """The branches as each layer sees them: all but the last must give every token's output."""
    whole = [Block(branch.tokens, range(len(branch.tokens))) for branch in branches]
    return [*[whole] * (layers - 1), branches]


def block_memories(
    branches: Sequence[Block], by_layer: Sequence[Sequence[LayerMemory[ArrayT]]]
) -> list[BlockMemory[ArrayT]]:
    """Regroup by branch what the layers kept, if they kept anything."""
    by_branch = zip(*by_layer, strict=True)
    return [BlockMemory(len(branches[i].tokens), layers) for i, layers in enumerate(by_branch)]
