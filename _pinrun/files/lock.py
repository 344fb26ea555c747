"""The one lock that whatever writes takes. The system releases it when its holder dies."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from _pinrun.errors import FileAccessError, file_access

_LONGEST_NAME = 200  # bytes; most file systems stop at 255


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
    lock = FileLock(marker, is_singleton=True)
    with file_access("write", target):
        marker.parent.stat()  # filelock would make a missing folder
        try:
            held = lock.acquire(timeout=wait)
        except Timeout:
            raise FileAccessError(f"cannot write {target}: another run is writing it") from None
    with held:
        try:
            yield
        finally:
            # Removed while it is held: removed later, it could already be the next writer's.
            # Windows refuses that, and there filelock removes it.
            if lock.lock_counter == 1:
                with suppress(OSError):
                    marker.unlink()
