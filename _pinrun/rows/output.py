"""A command's output file: checked before a long run, and written whole after it."""

from collections.abc import Iterable
from pathlib import Path

from _pinrun.checks import StrPath, require_path
from _pinrun.errors import InputError, file_access
from _pinrun.files.atomic import atomic_write
from _pinrun.strict_json import Json, dump_json


def check_output(out: StrPath | None, sources: Iterable[StrPath | None]) -> None:
    """Refuse now a file that could not be written later, or that is one of the inputs."""
    if out is None or out == "-":
        return
    file = require_path("--out", out)
    with file_access("write", file):
        file.parent.stat()
    if not file.exists():
        return
    if not file.is_file():
        raise InputError(f"--out must be a regular file or -, and {file} is not")
    if any(Path(source).exists() and file.samefile(source) for source in filter(None, sources)):
        raise InputError(f"{file} is also an input; write the results to another file")


def write_document(document: Json, out: StrPath | None) -> None:
    """Indented JSON, to a file, or to standard output for `None` and `-`."""
    text = dump_json(document, indent=2)
    if out is None or out == "-":
        print(text)
    else:
        with atomic_write(Path(out)) as file:
            file.write(f"{text}\n".encode())
