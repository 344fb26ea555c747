"""Memory for weights and for the kernels' results, outside the heap.

In the heap, weights would pin the gaps that loading leaves between them. And glibc gives a layer's
results back to the system, so that the next layer would fault them in again, page by page.
"""

import math
import mmap
import sys
import weakref
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

import torch
from torch import Tensor

_SMALL = 1 << 18
_HUGE_PAGE = 1 << 21

_free_pages: ContextVar[defaultdict[int, list[mmap.mmap]] | None] = ContextVar(
    "free_pages", default=None
)


def lasting(*shape: int, dtype: torch.dtype) -> Tensor:
    """An empty CPU tensor on pages of its own."""
    size = math.prod(shape) * dtype.itemsize
    if size < _SMALL:
        return torch.empty(shape, dtype=dtype, device="cpu")
    return torch.frombuffer(_pages(size), dtype=dtype).view(shape)


def floats(*shape: int) -> Tensor:
    """Empty float32 for a kernel's output, whatever the host's default type and device."""
    size, free = 4 * math.prod(shape), _free_pages.get()
    if free is None or size < _SMALL:
        return torch.empty(shape, dtype=torch.float32, device="cpu")
    same_size = free[rounded := -(-size // _HUGE_PAGE) * _HUGE_PAGE]
    pages = same_size.pop() if same_size else _pages(rounded)
    view = memoryview(pages)[:size]  # it lives as long as anything that aliases the tensor
    weakref.finalize(view, same_size.append, pages).atexit = False
    return torch.frombuffer(view, dtype=torch.float32).view(shape)


@contextmanager
def recycling() -> Iterator[None]:
    """Within the block, `floats` reuses the pages of freed outputs, as a caching allocator does."""
    token = _free_pages.set(defaultdict(list))
    try:
        yield
    finally:
        for same_size in (_free_pages.get() or {}).values():
            same_size.clear()  # a result that lives on would keep them
        _free_pages.reset(token)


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
