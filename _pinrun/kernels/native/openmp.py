"""Torch's CPU threads: sharing them with the kernels, and keeping them usable after a fork."""

import ctypes
import os
import sys

_PAUSE_SOFT = 1


def thread_pool() -> ctypes.c_void_p | None:
    """The entry point of the OpenMP that torch has loaded; `None` if it has none."""
    import torch

    # A symbol is looked for in all the libraries that this one loads.
    entry = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    return None if entry is None else ctypes.cast(entry, ctypes.c_void_p)


def release_openmp_threads() -> None:
    """End the calling thread's idle OpenMP workers. The next parallel loop starts new ones.

    A fork copies GNU OpenMP's record of its workers but not the workers, and the child's first
    parallel loop waits for them for ever.
    """
    if sys.platform != "linux":
        return
    try:
        pause = ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD).omp_pause_resource_all
    except (OSError, AttributeError):  # it is not in use, or is older than GCC 9
        return
    pause(_PAUSE_SOFT)
