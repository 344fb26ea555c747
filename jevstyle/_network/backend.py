"""What a backend does: turn blocks of tokens into scores. It knows nothing of text or questions."""

from collections.abc import Sequence
from typing import Protocol, TypeVar

from jevstyle._pure.render import Head


class Memory(Protocol):
    """What reading one block leaves behind. It never changes, so states can share it.

    It holds that block's own keys and values, and the recurrent state at the block's end.
    """

    @property
    def nbytes(self) -> int: ...


MemoryT = TypeVar("MemoryT", bound=Memory)


class Backend(Protocol[MemoryT]):
    """A loaded model. Any thread may call it, one at a time.

    `past` is the memory of every earlier block, in order; it is empty at the start of an input.
    """

    def read(self, past: Sequence[MemoryT], block: Sequence[int]) -> MemoryT:
        """Read one block of a state."""

    def score(self, past: Sequence[MemoryT], heads: Sequence[Head]) -> list[list[float]]:
        """Each head's yes-minus-no score at each of its slots. Heads never see each other."""

    def close(self) -> None:
        """Release the weights and whatever else the backend holds."""
