"""Torch's CPU threads: sharing them with the kernels, limiting them, and surviving a fork."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

_PAUSE_SOFT = 1


@cache
def _runtime() -> ctypes.CDLL | None:
    """A handle on the OpenMP that torch has loaded; `None` if it has none."""
    import torch

    with suppress(OSError):
        # Windows finds a loaded library by its name. Elsewhere, a handle on torch also finds the
        # symbols of all that torch loads.
        runtime = ctypes.CDLL("libiomp5md.dll" if os.name == "nt" else torch._C.__file__)
        if hasattr(runtime, "omp_set_num_threads"):
            return runtime
    return None


def thread_pool() -> ctypes.c_void_p | None:
    """The entry point that starts a parallel region, as c/threads.c calls it."""
    entry = getattr(_runtime(), "_vcomp_fork" if os.name == "nt" else "GOMP_parallel", None)
    return None if entry is None else ctypes.cast(entry, ctypes.c_void_p)


@contextmanager
def thread_limit(limit: int | None) -> Iterator[None]:
    """For the calling thread alone; `torch.set_num_threads` would change the whole process."""
    import torch

    runtime, count = _runtime(), torch.get_num_threads()
    if runtime is None or limit is None or count <= limit:
        yield
        return
    try:
        runtime.omp_set_num_threads(limit)
        yield
    finally:
        runtime.omp_set_num_threads(count)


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
