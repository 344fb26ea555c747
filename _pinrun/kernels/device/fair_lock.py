"""A lock for a model's weights that is fair to threads and safe in a fork."""

import itertools
import os
import threading
from collections import deque
from contextlib import ExitStack
from weakref import WeakValueDictionary

from _pinrun.kernels.native.openmp import release_openmp_threads

_numbers = itertools.count()
_living: "WeakValueDictionary[int, FairLock]" = WeakValueDictionary()


class FairLock:
    """A re-entrant lock that threads get in the order in which they asked.

    With `threading.Lock`, a thread that lets go and asks again nearly always wins. A fork takes a
    turn too, so that its child never inherits half of another thread's work.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._line: deque[int] = deque()  # its first thread has the turn
        self._depth: dict[int, int] = {}
        _living[next(_numbers)] = self

    def __enter__(self) -> None:
        me = threading.get_ident()
        with self._changed:
            if me not in self._depth:
                self._line.append(me)
            self._depth[me] = self._depth.get(me, 0) + 1
            try:
                self._changed.wait_for(lambda: self._line[0] == me)
            except BaseException:
                self.__exit__()
                raise

    def __exit__(self, *error: object) -> None:
        me = threading.get_ident()
        with self._changed:
            self._depth[me] -= 1
            if not self._depth[me]:
                del self._depth[me]
                self._line.remove(me)
                self._changed.notify_all()

    def give_way(self) -> bool:
        """Let each thread that is waiting have its turn, and say whether there were any."""
        me = threading.get_ident()
        with self._changed:
            if len(self._line) == 1:
                return False
            self._line.rotate(-1)
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._line[0] == me)
        return True

    def _forget_other_threads(self) -> None:
        me = threading.get_ident()
        self._changed = threading.Condition()
        self._depth = {me: self._depth[me]} if me in self._depth else {}
        self._line = deque(self._depth)


_MPS = FairLock()


def device_lock(device: str) -> FairLock:
    """A lock for one model. All models on MPS share one: two threads there can kill the process."""
    return _MPS if device.partition(":")[0] == "mps" else FairLock()


_forking = threading.local()


def _all_turns() -> list[FairLock]:
    """Oldest first, so that two forks cannot each wait for the other."""
    return [turns for reference in _living.valuerefs() if (turns := reference()) is not None]


def _before_fork() -> None:
    _forking.held = ExitStack()
    for turns in _all_turns():
        _forking.held.enter_context(turns)
    release_openmp_threads()


def _after_fork() -> None:
    _forking.held.close()


def _after_fork_in_child() -> None:
    for turns in _all_turns():
        turns._forget_other_threads()
    _after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child
    )
