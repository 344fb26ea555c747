"""The memories of states that were read, kept block by block within a bound in bytes."""

import hashlib
from array import array
from collections import OrderedDict
from collections.abc import Callable, Sequence
from itertools import accumulate, takewhile
from typing import Generic

from jevstyle._network.backend import MemoryT


def _key(previous: bytes, block: Sequence[int]) -> bytes:
    return hashlib.sha256(previous + array("q", block).tobytes()).digest()


class StateCache(Generic[MemoryT]):
    """A least-recently-used cache of blocks. Not thread-safe.

    A block's key covers every block before it, so states that start alike share their memories,
    and a state that has grown finds all but its last block. A block is always marked as more
    recent than those after it, so a state is evicted from its end and what stays is usable.
    """

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._memories: OrderedDict[bytes, MemoryT] = OrderedDict()
        self.nbytes = 0

    def recall(
        self,
        blocks: Sequence[Sequence[int]],
        read: Callable[[Sequence[MemoryT], Sequence[int]], MemoryT],
    ) -> tuple[list[MemoryT], int]:
        """The memory of each block, calling `read` for those not kept; and how many were kept."""
        keys = list(accumulate(blocks, _key, initial=bytes(32)))[1:]
        past = [self._memories[key] for key in takewhile(self._memories.__contains__, keys)]
        kept = len(past)
        for block in blocks[kept:]:
            past.append(read(tuple(past), block))
        self._keep(keys, past)
        return past, kept

    def clear(self) -> None:
        self._memories.clear()
        self.nbytes = 0

    def _keep(self, keys: Sequence[bytes], past: Sequence[MemoryT]) -> None:
        totals = accumulate(memory.nbytes for memory in past)
        fitting = sum(total <= self._max_bytes for total in totals)
        for key, memory in reversed(list(zip(keys, past, strict=True))[:fitting]):
            if key not in self._memories:
                self._memories[key] = memory
                self.nbytes += memory.nbytes
            self._memories.move_to_end(key)
        while self.nbytes > self._max_bytes:
            self.nbytes -= self._memories.popitem(last=False)[1].nbytes
