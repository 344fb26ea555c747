"""Writing a file so that its name holds either the old content or all of the new."""

import os
import re
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from _pinrun.errors import FileAccessError, file_access
from _pinrun.files.lock import beside, only_writer

_WAIT = 30  # seconds, for another writer of the same file
_DESCRIPTOR = re.compile(r"/dev/(stdout|stderr|fd/\d+)|/proc/self/fd/\d+")


def is_stream(file: Path) -> bool:
    """Whether this is a device, a pipe or an open descriptor: written to, and never replaced."""
    if _DESCRIPTOR.fullmatch(file.as_posix()):
        return True
    with file_access("write", file):
        return file.exists() and not (file.is_file() or file.is_dir())


@contextmanager
def atomic_write(file: Path) -> Iterator[BinaryIO]:
    """Yield a handle whose content takes the name `file` if the block ends without an error.

    A file that is replaced passes on its mode and, where the system allows, its owner.
    """
    if is_stream(file):
        with file_access("write", file), file.open("ab") as stream:
            yield stream
        return
    target = Path(os.path.realpath(file))  # a link keeps pointing at what was written
    temporary = beside(target, "tmp")
    with only_writer(file, wait=_WAIT), file_access("write", file):
        temporary.unlink(missing_ok=True)  # left by a writer that was killed
        try:
            with create_like(temporary, target) as handle:
                yield handle
                handle.flush()
                os.fsync(handle.fileno())
            _replace(target, temporary)
        finally:
            temporary.unlink(missing_ok=True)


def _replace(target: Path, temporary: Path) -> None:
    try:
        temporary.replace(target)
    except PermissionError as error:
        if os.name == "nt" and os.access(target, os.W_OK) and target.is_file():
            raise FileAccessError(
                f"cannot write {target}: it is open in a program, such as Excel; "
                "close it there and try again"
            ) from error
        raise


def create_like(file: Path, model: Path) -> BinaryIO:
    """A new file that nobody can open who could not open `model`, if that exists."""
    if sys.platform == "win32" or not model.is_file():  # there, the folder decides who may
        return file.open("xb")
    status = model.stat()
    handle = open(file, "xb", opener=lambda name, flags: os.open(name, flags, 0o600))  # noqa: SIM115
    for user, group in ((-1, status.st_gid), (status.st_uid, -1)):
        with suppress(OSError):
            os.chown(file, user, group)
    with suppress(OSError):  # FAT has no modes
        file.chmod(stat.S_IMODE(status.st_mode))
    return handle
