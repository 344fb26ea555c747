"""Two hints to glibc's allocator. With any other allocator, they do nothing."""

import ctypes
import sys

import torch


def reuse_freed_memory() -> None:
    """Keep the few megabytes that each layer frees, rather than fault them in again.

    glibc hands back free memory beyond twice the largest block that was ever freed, counting blocks
    of up to 32 MiB. This one is never touched, so it costs nothing.
    """
    torch.empty(31 << 20, dtype=torch.uint8, device="cpu")


def return_freed_memory() -> None:
    """Hand back the gaps that loading leaves between the weights."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
