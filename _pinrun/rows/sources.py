"""Which inputs are files, and holding those to what they were when a run began."""

import os
from collections.abc import Iterable
from pathlib import Path

from _pinrun.checks import StrPath, require_path
from _pinrun.errors import file_access
from _pinrun.files.watched import WatchedFile


def is_regular(source: StrPath) -> bool:
    """Whether it is a file, which can be read again, and not standard input or a pipe."""
    return source != "-" and os.path.isfile(source)  # noqa: PTH113  # this one never raises


def first_bytes(source: StrPath) -> bytes:
    """The start of a file, which tells its format. Of a pipe, nothing."""
    path = require_path("the input", source)
    with file_access("read", source):
        if is_pipe(source):
            return b""
        with path.open("rb") as file:
            return file.read(8)


def is_pipe(source: StrPath) -> bool:
    """Whether it can be read only once."""
    path = Path(source)
    return source == "-" or (path.exists() and not (path.is_file() or path.is_dir()))


class Watch:
    """The files among some inputs. `check` raises if one has changed since this was made."""

    def __init__(self, sources: Iterable[StrPath | None]) -> None:
        self.files = [WatchedFile(Path(each)) for each in sources if each and is_regular(each)]

    def check(self) -> None:
        for file in self.files:
            file.check()
