"""Memory for weights and for the kernels' results, outside the heap.

In the heap, weights would pin the gaps that loading leaves between them. And glibc gives a layer's
results back to the system, so that the next layer would fault them in again, page by page.
"""

import math
import mmap
import sys
import weakref
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

import torch
from torch import Tensor

_SMALL = 1 << 18
_HUGE_PAGE = 1 << 21
_MAX_SPARE = 1 << 27


class _Pool:
    """The free pages of one pass by size, and those that the last pass left."""

    def __init__(self, spare: dict[int, list[mmap.mmap]]) -> None:
        self.free = defaultdict[int, list[mmap.mmap]](list)
        self._spare = spare

    def take(self, size: int) -> mmap.mmap:
        if same_size := self.free[size] or self._spare.get(size):
            return same_size.pop()
        self._spare.clear()  # so they never add to the peak
        return _pages(size)

    def close(self) -> dict[int, list[mmap.mmap]]:
        """The pages for the next pass, if they are few."""
        spare = {size: pages.copy() for size, pages in self.free.items()}
        for pages in self.free.values():
            pages.clear()  # a result that lives on would keep them
        return spare if sum(size * len(spare[size]) for size in spare) <= _MAX_SPARE else {}


_pool: ContextVar[_Pool | None] = ContextVar("pool", default=None)
_spare = deque[dict[int, list[mmap.mmap]]](maxlen=1)


def empty_weight(*shape: int, dtype: torch.dtype) -> Tensor:
    """An empty CPU tensor on pages of its own."""
    size = math.prod(shape) * dtype.itemsize
    if size < _SMALL:
        return torch.empty(shape, dtype=dtype, device="cpu")
    return torch.frombuffer(_pages(size), dtype=dtype).view(shape)


def empty_activation(*shape: int) -> Tensor:
    """Empty float32 for a kernel's output, whatever the host's default type and device."""
    size, pool = 4 * math.prod(shape), _pool.get()
    if pool is None or size < _SMALL:
        return torch.empty(shape, dtype=torch.float32, device="cpu")
    pages = pool.take(-(-size // _HUGE_PAGE) * _HUGE_PAGE)
    view = memoryview(pages)[:size]  # it lives as long as anything that aliases the tensor
    weakref.finalize(view, pool.free[len(pages)].append, pages).atexit = False
    return torch.frombuffer(view, dtype=torch.float32).view(shape)


@contextmanager
def recycling() -> Iterator[None]:
    """Within the block, the pages of freed activations are reused, as by a caching allocator.

    Up to 128 MiB wait for the next block. A virtual machine gives idle pages back to its host, and
    getting them again can take as long as a short pass.
    """
    try:
        pool = _Pool(_spare.pop())
    except IndexError:
        pool = _Pool({})
    token = _pool.set(pool)
    try:
        yield
    finally:
        _pool.reset(token)
        _spare.append(pool.close())


def _pages(size: int) -> mmap.mmap:
    """Huge ones where the system has them: they fault in and stream faster."""
    try:
        if sys.platform == "win32":
            pages = mmap.mmap(-1, size)
        else:
            pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryError(f"no memory is left for {size:,} more bytes") from error
    with suppress(AttributeError, OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)
    return pages
