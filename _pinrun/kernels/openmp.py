"""Keeping torch's CPU threads usable in a forked child."""

import ctypes
import os
import sys

_PAUSE_SOFT = 1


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
