"""Using MLX and mlx-lm without disturbing the process that they are in."""

import atexit
import os
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, wait
from contextlib import suppress
from functools import cache, partial
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from queue import SimpleQueue
from typing import TypeAlias, TypeVar

import mlx.core as mx

from _pinrun.errors import UnavailableError

GatedDeltaUpdate: TypeAlias = Callable[..., tuple[mx.array, mx.array]]

_T = TypeVar("_T")

# MLX has no class for it. These are in the messages of its allocators, and of Metal.
_OUT_OF_MEMORY = ("malloc]", "Insufficient Memory")

# MLX gives every thread its own streams, and a graph can be evaluated only where it was built. So
# one thread does all the work. It is no executor's: those stop when the main thread ends.
_jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
_process = os.getpid()
_exiting = threading.Event()
_current = threading.local()


def _serve() -> None:
    while True:
        _jobs.get()()


threading.Thread(target=_serve, name="jevstyle-mlx", daemon=True).start()


def run_on_mlx_thread(work: Callable[[], _T], *, cache_limit: int) -> _T:
    """Wait for `work`, during which MLX keeps at most `cache_limit` bytes of freed buffers."""
    if os.getpid() != _process:
        raise UnavailableError(
            "MLX does not survive a fork, and this process's parent has used it; start the "
            "process with multiprocessing's 'spawn' method instead"
        )
    future: Future[_T] = Future()
    abandoned = threading.Event()
    caller = threading.current_thread()

    def stop() -> None:
        if abandoned.is_set():
            raise CancelledError
        if _exiting.is_set() and caller is not threading.main_thread():
            raise SystemExit  # which ends a daemon thread in silence

    try:
        _jobs.put(partial(_settle, future, work, stop, cache_limit))
        return future.result()
    except RuntimeError as error:
        if not any(mark in str(error) for mark in _OUT_OF_MEMORY):
            raise
        raise UnavailableError(
            f"MLX ran out of memory ({error}); try a lower state_cache_bytes, a shorter state or "
            "an 8-bit model (precision='8bit')"
        ) from error
    finally:
        abandoned.set()


def stop_if_abandoned() -> None:
    """For long work to call between its steps: raises if its caller has stopped waiting."""
    _current.stop()


def _settle(
    future: Future[_T], work: Callable[[], _T], stop: Callable[[], None], cache_limit: int
) -> None:
    _current.stop = stop
    try:
        stop()
        usual = mx.set_cache_limit(cache_limit)
        try:
            mx.set_cache_limit(min(usual, cache_limit))
            result = work()
        finally:
            mx.set_cache_limit(usual)
            mx.synchronize()
    except BaseException as error:
        future.set_exception(error)
    else:
        future.set_result(result)


@atexit.register
def _leave_mlx() -> None:
    """Python aborts if it shuts down while a thread is inside MLX, so wait until ours is out."""
    if os.getpid() != _process:
        return
    _exiting.set()
    idle: Future[None] = Future()
    _jobs.put(partial(idle.set_result, None))
    while not idle.done():
        with suppress(KeyboardInterrupt):
            wait([idle])


def rounds_float32() -> bool:
    """Whether float32 matmuls lose digits, as on an M5. Only the environment can turn that off."""
    exact = mx.full((128, 128), 1 + 2**-20)
    return not mx.array_equal(mx.matmul(exact, mx.eye(128)), exact).item()


@cache
def load_gated_delta_update() -> GatedDeltaUpdate:
    """mlx-lm's kernel, from its module alone, which needs only MLX.

    Importing the package around it would load transformers, and lower the hard limit on open
    files, which a process cannot raise again.
    """
    package = find_spec("mlx_lm")
    roots = package and package.submodule_search_locations
    spec = PathFinder.find_spec("gated_delta", [str(Path(root, "models")) for root in roots or ()])
    if spec is None or spec.loader is None:
        raise UnavailableError(
            "mlx-lm 0.31.3 or later is not installed; install pinrun with its 'mlx' extra"
        )
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    update: GatedDeltaUpdate = module.gated_delta_update
    return update
