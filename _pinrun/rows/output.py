"""A command's output file: checked before a long run, and written whole after it."""

import os
import stat
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Protocol, TextIO

from _pinrun.checks import StrPath, require_path
from _pinrun.errors import FileAccessError, InputError, file_access
from _pinrun.files.atomic import atomic_write, is_stream
from _pinrun.files.lock import only_writer
from _pinrun.strict_json import Json, dump_json

_STANDARD_OUTPUT = (None, "-", "/dev/stdout", "/dev/fd/1")


class Report(Protocol):
    """An evaluation. Its `str` is the table for people."""

    def to_dict(self) -> Json: ...

    def plot(self, path: StrPath, /) -> object: ...


def is_standard_output(out: StrPath | None) -> bool:
    return out in _STANDARD_OUTPUT


def check_output(out: StrPath | None, inputs: Iterable[StrPath | None]) -> None:
    """Refuse now a file that could not be written later, or that is one of the inputs.

    Name every file that the command reads, and its other outputs. `-` is standard input.
    """
    inputs = [each for each in inputs if each]
    if out is None or is_standard_output(out):
        refuse_input(out, inputs)
        return
    file = require_path("the output", out)
    refuse_input(file, inputs)
    if is_stream(file):
        return
    if os.path.realpath(file) in (os.path.realpath(each) for each in inputs if each != "-"):
        raise InputError(f"{file} is named twice; write the results to another file")
    if file.is_dir() or os.fspath(out).endswith(("/", os.sep)):
        raise InputError(f"{out} is a folder; name a file for the results")
    if file.exists() and not os.access(file, os.W_OK):
        raise FileAccessError(f"cannot write {file}: it is read-only")
    with only_writer(file):
        pass


def refuse_input(out: StrPath | None, inputs: Iterable[StrPath]) -> None:
    """The part of `check_output` that is cheap enough for the files which each row names."""
    is_printed = out is None or is_standard_output(out)
    identity = _identity(sys.stdout if is_printed else Path(out or ""))
    files = (sys.stdin if each == "-" else Path(each) for each in inputs)
    if identity is not None and identity in map(_identity, files):
        name = "standard output" if is_printed else out
        raise InputError(f"{name} is also an input; write the results to another file")


def _identity(file: Path | TextIO | None) -> tuple[int, int] | None:
    """What all names of a regular file share. A terminal may be both read and written."""
    with suppress(OSError, ValueError):
        if file is not None:
            status = file.stat() if isinstance(file, Path) else os.fstat(file.fileno())
            return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None
    return None


def write_document(document: Json, out: StrPath | None) -> None:
    """Indented JSON, to a file, or to standard output for `None` and `-`."""
    text = dump_json(document, indent=2)
    if out is None or is_standard_output(out):
        with file_access("write", "standard output"):
            print(text)
    else:
        with atomic_write(Path(out)) as file:
            file.write(f"{text}\n".encode())


def write_report(report: Report, out: StrPath | None, plot: StrPath | None = None) -> None:
    """Print the table, save the figures as JSON in `out`, and draw them in `plot`.

    JSON on standard output takes the table's place. A closed pipe does not cost the files.
    """
    try:
        if out is None or not is_standard_output(out):
            print(report)
    finally:
        if out is not None:
            write_document(report.to_dict(), out)
        if plot is not None:
            report.plot(plot)
