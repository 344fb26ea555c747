"""Streaming a command's rows to standard output, or to a file in a way that survives a kill.

Rows bound for a file go to a journal beside it, as JSON Lines under a line that identifies the
job. The file itself appears only when the run is complete. The same job, run again, finds the
journal and goes on after its last whole row.
"""

import csv
import hashlib
import io
import json
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, TypeAlias

from _pinrun.checks import StrPath
from _pinrun.command import tell
from _pinrun.errors import InputError, file_access
from _pinrun.files.atomic import atomic_write, create_like, is_stream
from _pinrun.files.lock import only_writer
from _pinrun.rows.output import check_output, is_standard_output
from _pinrun.rows.sources import Watch
from _pinrun.strict_json import Json, dump_json

Row: TypeAlias = Mapping[str, Json]
Save: TypeAlias = Callable[[Callable[[], Iterator[Row]], BinaryIO], None]

JOURNAL_FORMAT = "pinrun-journal"

_SIGNED_NUMBER = re.compile(r"[+-](\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)


def error_text(error: Exception) -> str:
    """`Class: message`, with a class that users can import."""
    is_private = "._" in f".{type(error).__module__}"
    kind = InputError if is_private and isinstance(error, InputError) else type(error)
    return f"{kind.__name__}: {str(error).encode(errors='backslashreplace').decode()}"


def error_row(row_id: Json, error: Exception) -> dict[str, Json]:
    """The row that stands in for a result."""
    return {"id": row_id, "error": error_text(error)}


class Results:
    """Where rows go, one for each row of input and in its order.

    Attributes:
        done: The rows written so far. At the start, that many rows of input must be skipped.
        last: The latest of them.
        errors: The error rows among them, counted by the error's class.
    """

    def __init__(self, watch: Watch, error_column: str) -> None:
        self._watch = watch
        self._error_column = error_column
        self.sink: Callable[[Row], object]
        self.done = 0
        self.last: Row | None = None
        self.errors: Counter[str] = Counter()

    def write(self, row: Row) -> None:
        self._watch.check()  # a row of the changed input must not wait in the journal either
        self.sink(row)
        self.count(row)

    def count(self, row: Row) -> None:
        self.done += 1
        self.last = row
        if error := row.get(self._error_column):
            self.errors[str(error).partition(":")[0]] += 1


@contextmanager
def open_results(
    out: StrPath | None,
    *,
    job: Json,
    settings: Json = None,
    sources: Sequence[StrPath] = (),
    inputs: Iterable[StrPath | None] = (),
    columns: Sequence[str] | None = None,
    save: Save | None = None,
    error_column: str = "error",
) -> Iterator[Results]:
    """Write JSON Lines, or CSV if `columns` are given, and report the count of bad rows.

    Args:
        out: A file, a device, or `None` or `-` for standard output.
        job: What decides the rows besides `sources`: the model's identity and the options.
            Journals of version 1 have its digest, so it cannot change for a command line of
            theirs. A later option belongs here, but only where it is set.
        settings: What decided the rows of a version 1 journal too, but is not in its `job`.
        sources: The files that the rows are read from. If one changes the run stops, and if one
            is a pipe the run cannot be resumed.
        inputs: The other files that the command reads, which `out` must not replace either.
        columns: The columns of a CSV file.
        save: Makes a file of another format. It gets a function that reads the finished rows.
        error_column: Where a bad row has its error.
    """
    inputs = [*sources, *inputs]
    check_output(out, inputs)
    watch = Watch(sources)
    results = Results(watch, error_column)
    if out is None or is_standard_output(out):
        opened = _streamed(results, _write_standard_output, columns)
    elif is_stream(Path(out)):
        opened = _to_device(results, Path(out), columns)
    else:
        check_output(_journal_of(Path(out)), inputs)
        digests = [file.sha256 for file in watch.files]
        job_digest = _digest([job, digests]) if len(digests) == len(sources) else None
        identity = {"job": job_digest, "settings": _digest(settings)}
        save = save or partial(_save_text, columns=columns)
        opened = _journalled(results, Path(out), identity, save, watch)
    with opened:
        yield results
        watch.check()
    if failed := results.errors.total():
        tell(f"{failed:,} of {results.done:,} rows failed; each has an error row in the output")


def _write_standard_output(text: str) -> None:
    with file_access("write", "standard output"):
        sys.stdout.write(text)
        sys.stdout.flush()


@contextmanager
def _streamed(
    results: Results, write: Callable[[str], object], columns: Sequence[str] | None
) -> Iterator[None]:
    header = "" if columns is None else _csv_line(columns)
    # The header waits for the first row, so that a run that fails at once prints nothing.
    results.sink = lambda row: write(("" if results.done else header) + _line(row, columns))
    yield
    if not results.done:
        write(header)


@contextmanager
def _to_device(results: Results, out: Path, columns: Sequence[str] | None) -> Iterator[None]:
    def write(text: str) -> None:
        device.write(text.encode())
        device.flush()

    with atomic_write(out) as device, _streamed(results, write, columns):
        yield


def _line(row: Row, columns: Sequence[str] | None) -> str:
    return dump_json(row) + "\n" if columns is None else _csv_line(map(row.get, columns))


def _csv_line(values: Iterable[Json]) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(map(_cell, values))
    return line.getvalue()


def _cell(value: Json) -> str:
    if not isinstance(value, str):
        return "" if value is None else dump_json(value)
    # A spreadsheet would run such a cell as a formula; after an apostrophe it is text.
    is_formula = value.lstrip().startswith(("=", "+", "-", "@")) or value.startswith(("\t", "\r"))
    return f"'{value}" if is_formula and not _SIGNED_NUMBER.fullmatch(value) else value


def _save_text(
    rows: Callable[[], Iterator[Row]], file: BinaryIO, columns: Sequence[str] | None
) -> None:
    if columns is not None:
        file.write(_csv_line(columns).encode())
    file.writelines(_line(row, columns).encode() for row in rows())


def _digest(value: Json) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _journal_of(out: Path) -> Path:
    return out.with_name(f"{out.name}.partial")


@contextmanager
def _journalled(
    results: Results, out: Path, identity: Mapping[str, str | None], save: Save, watch: Watch
) -> Iterator[None]:
    path = _journal_of(out)

    def append(row: Row) -> None:
        journal.write(_line(row, None).encode())
        journal.flush()

    def finished() -> Iterator[Row]:
        journal.seek(0)
        journal.readline()
        return map(json.loads, journal)

    results.sink = append
    with file_access("write", out), only_writer(out):
        try:
            if not path.exists():
                create_like(path, out).close()
            with path.open("r+b") as journal:
                _resume(journal, path, identity, results)
                try:
                    yield
                    with atomic_write(out) as file:
                        save(finished, file)
                        watch.check()
                except BaseException:
                    if results.done:
                        hint = "; run the same command again to go on" if identity["job"] else ""
                        tell(f"{results.done:,} finished rows are kept in {path}{hint}")
                    raise
            path.unlink()
        except BaseException:
            if not _has_rows(path):
                path.unlink(missing_ok=True)
            raise


def _has_rows(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as journal:
        return JOURNAL_FORMAT.encode() not in journal.readline() or bool(journal.readline())
    return True


def _resume(
    journal: BinaryIO, path: Path, identity: Mapping[str, str | None], results: Results
) -> None:
    """Count the whole rows that an earlier run left, and cut off a half-written one."""
    header = _line({"format": JOURNAL_FORMAT, "version": 2, **identity}, None).encode()
    older = _line({"format": JOURNAL_FORMAT, "version": 1, "job": identity["job"]}, None).encode()
    first = journal.readline()
    if (header.startswith(first) or older.startswith(first)) and not journal.read(1):
        journal.truncate(journal.seek(0))
        journal.write(header)
        return
    if first not in (header, older) or identity["job"] is None:
        raise InputError(
            f"{path} is left from a run with other input or options, or from one that read a pipe; "
            "finish that run, delete the file, or choose another output"
        )
    end = journal.seek(len(first))
    with suppress(ValueError):
        while (line := journal.readline()).endswith(b"\n"):
            results.count(json.loads(line))
            end += len(line)
    journal.truncate(journal.seek(end))
    tell(f"resuming after the {results.done:,} rows in {path}")
