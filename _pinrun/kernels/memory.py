"""Memory for weights, which stay as long as their model."""

import math
import mmap
from contextlib import suppress

import torch
from torch import Tensor

_SMALL = 1 << 18


def lasting(*shape: int, dtype: torch.dtype) -> Tensor:
    """An empty CPU tensor on pages of its own.

    In the heap, weights would pin the gaps that loading leaves between them. Here they also get
    huge pages where the system has them, which a product streams faster.
    """
    size = math.prod(shape) * dtype.itemsize
    if size < _SMALL or not hasattr(mmap, "MAP_PRIVATE"):
        return torch.empty(shape, dtype=dtype, device="cpu")
    try:
        pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryError(f"no memory is left for {size:,} bytes of weights") from error
    with suppress(AttributeError, OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)
    return torch.frombuffer(pages, dtype=dtype).view(shape)
