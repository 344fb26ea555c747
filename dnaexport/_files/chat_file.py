"""Where a chat may be saved."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from _pinrun.errors import InputError, file_access
from _pinrun.files.artifacts import open_regular
from _pinrun.files.lock import only_writer
from dnaexport._files.saved_chat import FORMAT


def has_content(file: Path) -> bool:
    """An empty file, such as `mktemp` leaves, holds neither a chat nor anything to lose."""
    with file_access("read", file):
        return file.exists() and (not file.is_file() or file.stat().st_size > 0)


@contextmanager
def keeping_chat(file: Path) -> Iterator[None]:
    """Be the only writer of `file`, which must be new or a saved chat: never the model, say."""
    with only_writer(file):
        if has_content(file):
            with open_regular(file) as handle, file_access("read", file):
                if FORMAT.encode() not in handle.read(1 << 20):
                    raise InputError(f"{file} is not a saved chat, so it is not replaced")
        yield
