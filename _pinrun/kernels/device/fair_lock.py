"""A lock for a model's weights that is fair to threads and safe in a fork."""

import itertools
import os
import threading
from contextlib import AbstractContextManager, ExitStack
from weakref import WeakValueDictionary

from _pinrun.kernels.native.openmp import release_openmp_threads

_numbers = itertools.count()
_living: "WeakValueDictionary[int, FairLock]" = WeakValueDictionary()


class FairLock:
    """A re-entrant lock that threads get in the order in which they asked: `with lock.turn():`.

    With `threading.Lock`, a thread that lets go and asks again nearly always wins. A fork takes a
    turn too, so that its child never inherits half of another thread's work.

    Ctrl-C can strike at the start of any Python function, so one that releases a lock may never
    run. Here every lock is released by a `with` statement on the built-in lock itself.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._last_ticket = threading.Lock()  # each waiting thread holds one, for the next to await
        _living[next(_numbers)] = self

    def turn(self) -> AbstractContextManager[object]:
        """Wait for the threads that came first, and return the lock to enter at once."""
        if not self._is_mine():
            with (ticket := threading.Lock()), self._queue(ticket), self._lock:
                pass
        return self._lock

    def give_way(self) -> bool:
        """In an outermost turn, let the waiting threads have theirs. Says whether any did."""
        if not self._last_ticket.locked():
            return False
        with (ticket := threading.Lock()):
            try:
                self._lock.release()
                if self._is_mine():
                    return False
                with self._queue(ticket):
                    return True
            finally:
                self._lock.acquire()

    def _queue(self, ticket: "threading.Lock") -> "threading.Lock":
        """Join the queue. Returns the ticket of the thread ahead."""
        ahead, self._last_ticket = self._last_ticket, ticket
        return ahead

    def _is_mine(self) -> bool:
        return self._lock._is_owned()  # type: ignore[attr-defined,no-any-return]


_MPS = FairLock()


def device_lock(device: str) -> FairLock:
    """A lock for one model. All models on MPS share one: two threads there can kill the process."""
    return _MPS if device.partition(":")[0] == "mps" else FairLock()


_forking = threading.local()


def _all_locks() -> list[FairLock]:
    """Oldest first, so that two forks cannot each wait for the other."""
    return [lock for reference in _living.valuerefs() if (lock := reference()) is not None]


def _before_fork() -> None:
    _forking.held = ExitStack()
    for lock in _all_locks():
        _forking.held.enter_context(lock.turn())
    release_openmp_threads()


def _after_fork() -> None:
    _forking.held.close()


def _after_fork_in_child() -> None:
    for lock in _all_locks():
        lock._last_ticket = threading.Lock()  # the threads that were waiting are gone
    _after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child
    )
