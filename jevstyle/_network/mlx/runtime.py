"""Using MLX and mlx-lm without disturbing the process that they are in."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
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

# MLX gives every thread its own streams, and a graph can be evaluated only where it was built. So
# one thread does all the work. It is no executor's: those stop when the main thread ends.
_jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()


def _serve() -> None:
    while True:
        _jobs.get()()


threading.Thread(target=_serve, name="jevstyle-mlx", daemon=True).start()


def run_on_mlx_thread(work: Callable[[], _T], *, cache_limit: int) -> _T:
    """Wait for `work`, during which MLX keeps at most `cache_limit` bytes of freed buffers."""
    future: Future[_T] = Future()
    _jobs.put(partial(_settle, future, work, cache_limit))
    return future.result()


def _settle(future: Future[_T], work: Callable[[], _T], cache_limit: int) -> None:
    try:
        usual = mx.set_cache_limit(cache_limit)
        try:
            mx.set_cache_limit(min(usual, cache_limit))
            result = work()
        finally:
            mx.set_cache_limit(usual)
    except BaseException as error:
        future.set_exception(error)
    else:
        future.set_result(result)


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
