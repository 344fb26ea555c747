"""The one lock that whatever writes takes. The system releases it when its holder dies."""

import hashlib
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from _pinrun.errors import FileAccessError, file_access

_LONGEST_NAME = 200  # bytes; most file systems stop at 255

_held: set[tuple[int, int, Path]] = set()


def beside(target: Path, suffix: str) -> Path:
    """A hidden name next to `target`. It is always the same, so the next writer finds leftovers."""
    name = os.fsencode(target.name)
    stem = target.name if len(name) <= _LONGEST_NAME else hashlib.sha256(name).hexdigest()
    return target.parent / f".{stem}.{suffix}"


@contextmanager
def only_writer(target: Path, *, wait: float = 0) -> Iterator[None]:
    """Keep other threads and processes from writing `target`, or fail after `wait` seconds.

    The lock is a file beside it, so this also proves that the folder can be written. A thread may
    take a lock that it already holds.
    """
    from filelock import FileLock, Timeout  # it imports asyncio, which most programs never need

    marker = beside(Path(os.path.realpath(target)), "lock")
    holder = os.getpid(), threading.get_ident(), marker
    if holder in _held:
        yield
        return
    lock = FileLock(marker, timeout=wait)
    with file_access("write", target):
        marker.parent.stat()  # filelock would make a missing folder
        try:
            lock.acquire()
        except Timeout:
            raise FileAccessError(f"cannot write {target}: another run is writing it") from None
    _held.add(holder)
    try:
        yield
    finally:
        _held.discard(holder)
        # Removed while it is held: removed later, it could already be the next writer's.
        with suppress(OSError):
            marker.unlink()
        lock.release()
