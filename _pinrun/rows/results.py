"""Streaming a command's rows to standard output, or to a file in a way that survives a kill.

Rows bound for a file go to a journal beside it, as JSON Lines under a line that identifies the
job. The file itself appears only when the run is complete. The same job, run again, finds the
journal and goes on after its last whole row.
"""

import csv
import hashlib
import io
import json
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeAlias

from filelock import FileLock, Timeout

from _pinrun.checks import StrPath
from _pinrun.command import tell
from _pinrun.errors import FileAccessError, InputError, InputTypeError, file_access
from _pinrun.files.artifacts import file_digest
from _pinrun.files.atomic import atomic_write
from _pinrun.rows.output import check_output
from _pinrun.strict_json import Json, NestingError, NonFiniteNumberError, dump_json

Row: TypeAlias = Mapping[str, Json]

JOURNAL_FORMAT = "pinrun-journal"

_UNEXPORTED = InputTypeError, NestingError, NonFiniteNumberError


def error_row(row_id: Json, error: Exception) -> dict[str, Json]:
    """The row that stands in for a result: `{"id": ..., "error": "Class: message"}`."""
    kind = InputError if isinstance(error, _UNEXPORTED) else type(error)
    message = str(error).encode(errors="backslashreplace").decode()
    return {"id": row_id, "error": f"{kind.__name__}: {message}"}


class Results:
    """Where rows go, one for each row of input and in its order.

    Attributes:
        done: The rows written so far. At the start, that many rows of input must be skipped.
        errors: The error rows among them, counted by the error's class.
    """

    def __init__(self, sink: Callable[[Row], object]) -> None:
        self._sink = sink
        self.done = 0
        self.errors: Counter[str] = Counter()

    def write(self, row: Row) -> None:
        self._sink(row)
        self.count(row)

    def count(self, row: Row) -> None:
        self.done += 1
        if error := row.get("error"):
            self.errors[str(error).partition(":")[0]] += 1


@contextmanager
def open_results(
    out: StrPath | None,
    *,
    job: Json,
    sources: Sequence[StrPath] = (),
    columns: Sequence[str] | None = None,
) -> Iterator[Results]:
    """Write JSON Lines, or CSV if `columns` are given, and report the count of bad rows.

    `job` is whatever decides the rows besides the content of the input files, `sources`: the
    model's identity and the options. A run that reads a pipe cannot be resumed.
    """
    if out is None or out == "-":
        opened = _streamed(_write_standard_output, columns)
    elif Path(out).exists() and not Path(out).is_file():
        opened = _to_device(Path(out), columns)
    else:
        check_output(out, sources)
        opened = _journalled(Path(out), _job_digest(job, sources), columns)
    with opened as results:
        yield results
    if failed := results.errors.total():
        tell(f"{failed:,} of {results.done:,} rows failed; each has an error row in the output")


def _write_standard_output(text: str) -> None:
    with file_access("write", "standard output"):
        sys.stdout.write(text)
        sys.stdout.flush()


@contextmanager
def _streamed(write: Callable[[str], object], columns: Sequence[str] | None) -> Iterator[Results]:
    header = "" if columns is None else _csv_line(columns)

    # The header waits for the first row, so that a run that fails at once prints nothing.
    def sink(row: Row) -> None:
        write(("" if results.done else header) + _line(row, columns))

    results = Results(sink)
    yield results
    if not results.done:
        write(header)


@contextmanager
def _to_device(out: Path, columns: Sequence[str] | None) -> Iterator[Results]:
    with (
        file_access("write", out),
        out.open("w", encoding="utf-8", newline="") as device,
        _streamed(device.write, columns) as results,
    ):
        yield results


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
    return f"'{value}" if is_formula else value


def _job_digest(job: Json, sources: Sequence[StrPath]) -> str | None:
    files = [Path(source) for source in sources if source != "-" and Path(source).is_file()]
    if len(files) < len(sources):
        return None
    described = json.dumps([job, [file_digest(file) for file in files]], sort_keys=True)
    return hashlib.sha256(described.encode()).hexdigest()


@contextmanager
def _journalled(out: Path, job: str | None, columns: Sequence[str] | None) -> Iterator[Results]:
    path = out.with_name(f"{out.name}.partial")

    def append(row: Row) -> None:
        journal.write(_line(row, None).encode())
        journal.flush()

    results = Results(append)
    with file_access("write", out), _only_writer(out):
        path.touch()
        try:
            with path.open("r+b") as journal:
                _resume(journal, path, job, results)
                try:
                    yield results
                except BaseException:
                    if results.done:
                        hint = "; run the same command again to go on" if job else ""
                        tell(f"{results.done:,} finished rows are kept in {path}{hint}")
                    raise
                _publish(journal, out, columns)
            path.unlink()
        except BaseException:
            if not _has_rows(path):
                path.unlink(missing_ok=True)
            raise


@contextmanager
def _only_writer(out: Path) -> Iterator[None]:
    lock = FileLock(out.with_name(f"{out.name}.lock"), timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise FileAccessError(f"cannot write {out}: another run is writing it") from None
    try:
        yield
    finally:
        lock.release()
        with suppress(OSError):
            Path(lock.lock_file).unlink()


def _has_rows(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as journal:
        return JOURNAL_FORMAT.encode() not in journal.readline() or bool(journal.readline())
    return True


def _resume(journal: BinaryIO, path: Path, job: str | None, results: Results) -> None:
    """Count the whole rows that an earlier run left, and cut off a half-written one."""
    header = _line({"format": JOURNAL_FORMAT, "version": 1, "job": job}, None).encode()
    first = journal.readline()
    if header.startswith(first) and not journal.read(1):
        journal.seek(0)
        journal.write(header)
        return
    if first != header or job is None:
        raise InputError(
            f"{path} is left from a run with other input or options, or from one that read a pipe; "
            "finish that run, delete the file, or choose another output"
        )
    end = journal.seek(len(header))
    with suppress(ValueError):
        while (line := journal.readline()).endswith(b"\n"):
            results.count(json.loads(line))
            end += len(line)
    journal.truncate(journal.seek(end))
    tell(f"resuming after the {results.done:,} rows in {path}")


def _publish(journal: BinaryIO, out: Path, columns: Sequence[str] | None) -> None:
    journal.seek(0)
    journal.readline()
    with atomic_write(out) as file:
        if columns is None:
            file.writelines(journal)
        else:
            file.write(_csv_line(columns).encode())
            file.writelines(_line(json.loads(line), columns).encode() for line in journal)
