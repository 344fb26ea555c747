"""The memories of states that were read, kept block by block within a bound in bytes."""

import hashlib
from array import array
from collections import OrderedDict
from collections.abc import Sequence
from itertools import accumulate, takewhile
from typing import Generic

from jevstyle._network.backend import ArrayT, Block, CacheBlock


def block_keys(blocks: Sequence[Block]) -> list[bytes]:
    """A key for each block of a state. It covers its images' pixels, and every earlier block."""

    def extend(previous: bytes, block: Block) -> bytes:
        images = b"".join(span.image.digest for span in block.image_spans)
        return hashlib.sha256(previous + array("q", block.tokens).tobytes() + images).digest()

    return list(accumulate(blocks, extend, initial=bytes(32)))[1:]


class PrefixCache(Generic[ArrayT]):
    """A least-recently-used cache of blocks. Not thread-safe.

    States that start alike share their memories, and a state that has grown finds all but its
    last block. A block is always marked as more recent than those after it, so a state is evicted
    from its end and what stays is usable.
    """

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.nbytes = 0
        self._memories: OrderedDict[bytes, CacheBlock[ArrayT]] = OrderedDict()

    def find(self, keys: Sequence[bytes]) -> tuple[CacheBlock[ArrayT], ...]:
        """The memories of as many of a state's leading blocks as are kept."""
        return tuple(self._memories[key] for key in takewhile(self._memories.__contains__, keys))

    def keep(self, keys: Sequence[bytes], memories: Sequence[CacheBlock[ArrayT]]) -> None:
        """Make a state's leading blocks the most recent, as far as both lists go and they fit."""
        totals = accumulate(memory.nbytes for memory in memories)
        fitting = sum(total <= self.max_bytes for total in totals)
        for key, memory in reversed(list(zip(keys, memories[:fitting], strict=False))):
            if key not in self._memories:
                self._memories[key] = memory
                self.nbytes += memory.nbytes
            self._memories.move_to_end(key)
        while self.nbytes > self.max_bytes:
            self.nbytes -= self._memories.popitem(last=False)[1].nbytes

    def clear(self) -> None:
        self._memories.clear()
        self.nbytes = 0
