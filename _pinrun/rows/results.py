"""Streaming a command's rows to standard output, or to a file in a way that survives a kill.

Rows bound for a file go to a journal beside it, as JSON Lines under a line that identifies the
job. The file itself appears only when the run is complete. The same job, run again, finds the
journal and goes on after its last whole row.

From version 3, a row that depends on other files, such as images, is stored as `[row, digests]`.
"""

import csv
import hashlib
import io
import json
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import BinaryIO, TypeAlias

import attrs

from _pinrun.checks import StrPath
from _pinrun.command import tell
from _pinrun.errors import InputError, file_access
from _pinrun.files.atomic import atomic_write, create_like, is_stream
from _pinrun.files.lock import only_writer
from _pinrun.rows.cells import escape_formula
from _pinrun.rows.output import check_output, is_standard_output
from _pinrun.rows.sources import Watch
from _pinrun.strict_json import Json, dump_json

Row: TypeAlias = Mapping[str, Json]
Save: TypeAlias = Callable[[Callable[[], Iterator[Row]], BinaryIO], None]

JOURNAL_FORMAT = "pinrun-journal"

_VERSION = 3
_BINARY_SUFFIXES = (".parquet", ".xls", ".xlsm", ".xlsx")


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
        resumed: The rows that an earlier run left. They can be read once, before any is written.
        errors: The error rows among them, counted by the error's class.
    """

    def __init__(self, watch: Watch, error_column: str) -> None:
        self._watch = watch
        self._error_column = error_column
        self.sink: Callable[[Row, Json], object]
        self.resumed: Iterable[Row] = ()
        self.done = 0
        self.last: Row | None = None
        self.errors: Counter[str] = Counter()

    def write(self, row: Row, digests: Json = None) -> None:
        """`digests` are those of the files that the row names, taken before they were read."""
        self._watch.check()  # a row of the changed input must not wait in the journal either
        self.sink(row, digests)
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
    digests: Iterable[Json] | None = None,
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
        columns: The columns of a CSV file, or of one with tabs if it is named `.tsv`.
        save: Makes a file of another format. It gets a function that reads the finished rows.
        error_column: Where a bad row has its error.
        digests: For each row of input, what `write` would be given now. A run resumes at the first
            row for which that has changed.
    """
    suffix = Path(out).suffix.lower() if out else ""
    if save is None and suffix in _BINARY_SUFFIXES:
        raise InputError(f"this command writes text; end the name of {out} in .csv or .jsonl")
    text = _TextFormat(columns, "\t" if suffix == ".tsv" else ",")
    inputs = [*sources, *inputs]
    check_output(out, inputs)
    watch = Watch(sources)
    results = Results(watch, error_column)
    if out is None or is_standard_output(out):
        opened = _streamed(results, _write_standard_output, text)
    elif is_stream(Path(out)):
        opened = _to_device(results, Path(out), text)
    else:
        check_output(_journal_of(Path(out)), inputs)
        contents = [file.sha256 for file in watch.files]
        job_digest = _digest([job, contents]) if len(contents) == len(sources) else None
        identity = {"job": job_digest, "settings": _digest(settings)}
        opened = _journalled(results, Path(out), identity, digests, save or text.save, watch)
    with opened:
        yield results
        watch.check()
    if failed := results.errors.total():
        tell(f"{failed:,} of {results.done:,} rows failed; each has an error row in the output")


@attrs.frozen
class _TextFormat:
    """JSON Lines, or a table of `columns` in which no text can run as a formula."""

    columns: Sequence[str] | None
    delimiter: str

    @property
    def header(self) -> str:
        return "" if self.columns is None else self.line({name: name for name in self.columns})

    def line(self, row: Row) -> str:
        if self.columns is None:
            return dump_json(row) + "\n"
        line = io.StringIO()
        csv.writer(line, delimiter=self.delimiter).writerow(_cell(row.get(n)) for n in self.columns)
        return line.getvalue()

    def save(self, rows: Callable[[], Iterator[Row]], file: BinaryIO) -> None:
        file.write(self.header.encode())
        file.writelines(self.line(row).encode() for row in rows())


def _cell(value: Json) -> str:
    if isinstance(value, str):
        return escape_formula(value)
    return "" if value is None else dump_json(value)


def _write_standard_output(text: str) -> None:
    with file_access("write", "standard output"):
        sys.stdout.write(text)
        sys.stdout.flush()


@contextmanager
def _streamed(
    results: Results, write: Callable[[str], object], text: _TextFormat
) -> Iterator[None]:
    # The header waits for the first row, so that a run that fails at once prints nothing.
    results.sink = lambda row, _: write(("" if results.done else text.header) + text.line(row))
    yield
    if not results.done:
        write(text.header)


@contextmanager
def _to_device(results: Results, out: Path, text: _TextFormat) -> Iterator[None]:
    def write(lines: str) -> None:
        device.write(lines.encode())
        device.flush()

    with atomic_write(out) as device, _streamed(results, write, text):
        yield


def _entry(value: Json) -> bytes:
    return f"{dump_json(value)}\n".encode()


def _parse(line: bytes) -> tuple[Row, Json]:
    entry = json.loads(line)
    row, digests = entry if isinstance(entry, list) else (entry, None)
    return row, digests


def _digest(value: Json) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _journal_of(out: Path) -> Path:
    return out.with_name(f"{out.name}.partial")


@contextmanager
def _journalled(
    results: Results,
    out: Path,
    identity: Mapping[str, str | None],
    digests: Iterable[Json] | None,
    save: Save,
    watch: Watch,
) -> Iterator[None]:
    path = _journal_of(out)

    def append(row: Row, digests: Json) -> None:
        journal.write(_entry(row if digests is None else [row, digests]))
        journal.flush()

    def finished() -> Iterator[Row]:
        journal.flush()
        with path.open("rb") as lines:
            yield from (_parse(line)[0] for line in islice(lines, 1, None))

    results.sink = append
    with file_access("write", out), only_writer(out):
        try:
            if not path.exists():
                create_like(path, out).close()
            with path.open("r+b") as journal:
                _resume(journal, path, identity, digests, results)
                results.resumed = finished() if results.done else ()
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
    journal: BinaryIO,
    path: Path,
    identity: Mapping[str, str | None],
    digests: Iterable[Json] | None,
    results: Results,
) -> None:
    """Count the rows of an earlier run that are whole and still hold, and cut off the rest."""
    headers = [
        _entry({"format": JOURNAL_FORMAT, "version": _VERSION, **identity}),
        _entry({"format": JOURNAL_FORMAT, "version": 2, **identity}),
        _entry({"format": JOURNAL_FORMAT, "version": 1, "job": identity["job"]}),
    ]
    first = journal.readline()
    if any(header.startswith(first) for header in headers) and not journal.read(1):
        journal.truncate(journal.seek(0))
        journal.write(headers[0])
        return
    if first not in headers or identity["job"] is None:
        raise InputError(
            f"{path} is left from a run with other input or options, or from one that read a pipe; "
            "finish that run, delete the file, or choose another output"
        )
    end, current = journal.seek(len(first)), iter(digests or ())
    while (line := journal.readline()).endswith(b"\n"):
        try:
            row, stored = _parse(line)
        except ValueError:
            break
        if stored != next(current, None):
            tell(f"what the model reads of row {results.done + 1:,} may have changed since then")
            break
        results.count(row)
        end += len(line)
    journal.truncate(journal.seek(end))
    tell(f"resuming after the {results.done:,} rows in {path}")
