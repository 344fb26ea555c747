"""A backend behind its caches and its lock: the only mutable part of a model."""

import os
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager
from typing import Generic, TypeVar

import numpy as np

from _pinrun.errors import UnavailableError
from _pinrun.kernels.device.fair_lock import device_lock
from jevstyle._network.backend import ArrayT, Backend
from jevstyle._network.prefix_cache import PrefixCache
from jevstyle._network.scheduler import Scheduler, Steps, Timing
from jevstyle._pure.prompts import Activations, Hidden, Prompt, Rendering, Tokens

_T = TypeVar("_T")

_LRU_BYTES = 64 * 2**20
_NOTHING: Hidden = np.empty((0, 0), np.float32)


class _LruCache:
    """The arrays that were used last, within `_LRU_BYTES`."""

    def __init__(self) -> None:
        self._arrays: OrderedDict[Hashable, Hidden] = OrderedDict()

    def get(self, key: Hashable) -> Hidden | None:
        if key in self._arrays:
            self._arrays.move_to_end(key)
        return self._arrays.get(key)

    def keep(self, key: Hashable, array: Hidden) -> Hidden:
        self._arrays[key] = array
        total = sum(each.nbytes for each in self._arrays.values())
        while total > _LRU_BYTES:
            total -= self._arrays.popitem(last=False)[1].nbytes
        return array


class Scorer(Generic[ArrayT]):
    """Any number of threads may call it. Their calls alternate pass by pass."""

    def __init__(self, backend: Backend[ArrayT], cache_bytes: int) -> None:
        self._backend: Backend[ArrayT] | None = backend
        self._cache: PrefixCache[ArrayT] = PrefixCache(cache_bytes)
        self._lm_head_rows, self._probes = _LruCache(), _LruCache()
        self._lock = device_lock(backend.device)
        self._calls = 0
        self._closing = False
        self._device = backend.device
        self._process = os.getpid()

    def run(self, renderings: Sequence[Rendering]) -> tuple[list[Activations], Timing]:
        """What each rendering's readout needs. Equal prompts, and equal prefixes, are read once."""
        return self.finish(self.passes(renderings))

    def passes(self, renderings: Sequence[Rendering]) -> Steps[tuple[list[Activations], Timing]]:
        """`run` as a generator. Between passes it pauses, holds no lock, and may be dropped."""
        with self._turn():
            scheduler = Scheduler(self._open_backend(), self._cache)
            rows = {ids: self._rows(ids) for ids in {each.lm_head_ids for each in renderings}}
            known = {key: self._probes.get(key) for key in {each.probes for each in renderings}}
        prompts = [prompt for each in renderings for prompt in each.prompts]
        prompts += [prompt for key, hidden in known.items() if hidden is None for prompt in key]
        steps = scheduler.run(prompts)
        while True:
            with self._turn():
                self._open_backend()
                try:
                    next(steps)
                except StopIteration as done:
                    found: dict[Prompt, Hidden] = done.value
                    probes = {key: self._probed(key, known[key], found) for key in known}
                    break
            yield
        activations = [
            Activations(_stacked(each.prompts, found), rows[each.lm_head_ids], probes[each.probes])
            for each in renderings
        ]
        return activations, scheduler.timing

    def finish(self, steps: Steps[_T]) -> _T:
        """Run `passes`, or a generator that wraps it, to its end. `close` waits for this."""
        with self._turn():
            if self._closing:
                raise UnavailableError("the model is closed")
            self._calls += 1
            try:
                while True:
                    next(steps)
                    self._lock.give_way()
            except StopIteration as done:
                result: _T = done.value
                return result
            finally:
                self._calls -= 1

    def close(self) -> None:
        """Refuse new calls, wait for those in progress, and release the weights and the cache."""
        if self._lost_in_fork():
            return
        with self._turn():
            self._closing = True
            while self._calls and self._lock.give_way():
                pass
            backend, self._backend = self._backend, None
            self._cache.clear()
            if backend is not None:
                backend.close()

    def _rows(self, ids: Tokens) -> Hidden:
        if not ids:
            return _NOTHING
        if (rows := self._lm_head_rows.get(ids)) is not None:
            return rows
        return self._lm_head_rows.keep(ids, self._open_backend().lm_head_rows(ids))

    def _probed(
        self, probes: tuple[Prompt, ...], known: Hidden | None, found: dict[Prompt, Hidden]
    ) -> Hidden:
        return self._probes.keep(probes, _stacked(probes, found)) if known is None else known

    def _turn(self) -> AbstractContextManager[object]:
        if self._lost_in_fork():
            raise UnavailableError(
                f"a model on {self._device} does not survive a fork; start the process with "
                "multiprocessing's 'spawn' method instead"
            )
        return self._lock.turn()

    def _open_backend(self) -> Backend[ArrayT]:
        if self._backend is None:
            raise UnavailableError("the model is closed")
        return self._backend

    def _lost_in_fork(self) -> bool:
        """Whether this is a forked child, and the weights are on a device of its parent's."""
        return os.getpid() != self._process and not self._device.startswith("cpu")


def _stacked(prompts: Sequence[Prompt], found: dict[Prompt, Hidden]) -> Hidden:
    return np.concatenate([found[prompt] for prompt in prompts]) if prompts else _NOTHING
