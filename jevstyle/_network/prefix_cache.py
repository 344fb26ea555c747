"""The KV cache of prefixes that were read, kept block by block within a bound in bytes."""

import hashlib
from array import array
from collections import OrderedDict
from collections.abc import Sequence
from itertools import accumulate, takewhile
from typing import Generic

from jevstyle._network.backend import ArrayT, CacheBlock
from jevstyle._pure.prompts import Block


def block_keys(blocks: Sequence[Block]) -> list[bytes]:
    """A key for each block of a prefix. It covers its images' pixels, and every earlier block."""

    def extend(previous: bytes, block: Block) -> bytes:
        images = b"".join(span.image.digest for span in block.image_spans)
        return hashlib.sha256(previous + array("q", block.tokens).tobytes() + images).digest()

    return list(accumulate(blocks, extend, initial=bytes(32)))[1:]


class PrefixCache(Generic[ArrayT]):
    """A least-recently-used cache of blocks. Not thread-safe.

    Prefixes that start alike share their blocks, and one that has grown finds all but its last.
    A block is always marked as more recent than those after it, so a prefix is evicted from its
    end and what stays is usable.
    """

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.nbytes = 0
        self._blocks: OrderedDict[bytes, CacheBlock[ArrayT]] = OrderedDict()

    def find(self, keys: Sequence[bytes]) -> tuple[CacheBlock[ArrayT], ...]:
        """As many of a prefix's leading blocks as are kept."""
        return tuple(self._blocks[key] for key in takewhile(self._blocks.__contains__, keys))

    def keep(self, keys: Sequence[bytes], blocks: Sequence[CacheBlock[ArrayT]]) -> None:
        """Make a prefix's leading blocks the most recent, as far as both lists go and they fit."""
        totals = accumulate(block.nbytes for block in blocks)
        fitting = sum(total <= self.max_bytes for total in totals)
        for key, block in reversed(list(zip(keys, blocks[:fitting], strict=False))):
            if key not in self._blocks:
                self._blocks[key] = block
                self.nbytes += block.nbytes
            self._blocks.move_to_end(key)
        while self.nbytes > self.max_bytes:
            self.nbytes -= self._blocks.popitem(last=False)[1].nbytes

    def clear(self) -> None:
        self._blocks.clear()
        self.nbytes = 0
