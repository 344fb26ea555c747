"""The one reader of users' rows: files, told apart by their content, data frames and dicts."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping, Sized
from itertools import chain
from typing import Protocol, TypeAlias, TypedDict

from _pinrun.checks import StrPath, require_choice, require_text, short_repr, suggestion
from _pinrun.errors import InputError, InputTypeError
from _pinrun.rows.class_labels import class_names, with_names
from _pinrun.rows.frames import arrow_file_records, as_frame, frame_records, is_arrow_file
from _pinrun.rows.json_rows import document_records, line_record, starts_document
from _pinrun.rows.schema import Header
from _pinrun.rows.schema import Record as Record
from _pinrun.rows.schema import Schema as Schema
from _pinrun.rows.sources import is_regular
from _pinrun.rows.table_records import MAX_ROWS_BEFORE_HEADER, no_header, table_records
from _pinrun.rows.tables import DELIMITERS, QUOTINGS, Quoting, split_line, split_rows
from _pinrun.rows.text_files import Line, TextFile, open_text, require_encoding, source_name
from _pinrun.rows.workbooks import is_workbook, workbook_records


class Frame(Protocol):
    """A pandas or Polars `DataFrame`, or an Arrow `Table`."""

    @property
    def columns(self) -> object: ...

    @property
    def shape(self) -> object: ...


Table: TypeAlias = StrPath | Frame | Iterable[Mapping[str, object]]


class TableOptions(TypedDict, total=False):
    """How a file is read: what public functions pass on to `read_table`."""

    quoting: Quoting
    encoding: str | None
    sheet: str | None


def read_table(
    table: Table,
    schema: Schema,
    *,
    quoting: Quoting = "auto",
    encoding: str | None = None,
    sheet: str | None = None,
    comments: bool = False,
) -> Iterator[Record]:
    """Stream the rows of a file, of standard input for `-`, of a data frame, or of dicts.

    A bad row is yielded with its error and the rest go on; only a fault of the whole table is
    raised. With `comments`, JSON Lines may have lines that start with `#`.
    """
    require_choice("quoting", quoting, QUOTINGS)
    require_encoding(encoding)
    path = table if isinstance(table, str | os.PathLike) else None
    if sheet is not None:
        require_text("sheet", sheet)
    if path is not None and is_workbook(path):
        _refuse_option("encoding", encoding, "a text file", table)
        return workbook_records(path, schema, sheet)
    _refuse_option("sheet", sheet, "a workbook", table)
    if path is not None and not is_arrow_file(path):
        records = _text_records(path, schema, quoting, encoding, comments)
        return _with_named_columns(records, schema, source_name(path))
    _refuse_option("encoding", encoding, "a text file", table)
    if path is not None:
        return arrow_file_records(path, schema)
    if (frame := as_frame(table)) is not None:
        return frame_records(frame, schema)
    if isinstance(table, Mapping | bytes | io.IOBase) or not isinstance(table, Iterable):
        raise InputTypeError(
            "the table must be a path, a data frame or an iterable of rows, each a dict, "
            f"not {short_repr(table)}"
        )
    features = getattr(table, "features", None)  # of a `datasets.Dataset`
    names = class_names(getattr(features, "arrow_schema", None))
    rows = (with_names(row, names) if names and isinstance(row, Mapping) else row for row in table)
    records = (schema.record(row, index, f"row {index}") for index, row in enumerate(rows))
    return _with_named_columns(records, schema, "the table")


def known_length(table: object) -> int | None:
    """The number of rows, for a progress bar, where it is known without reading them."""
    return len(table) if isinstance(table, Sized) and not isinstance(table, str) else None


def _with_named_columns(records: Iterator[Record], schema: Schema, name: str) -> Iterator[Record]:
    """JSON and dicts have no header, so only their end shows that no row has a named column."""
    absent, usable = set(schema.lacking(())), None
    for record in records:
        if absent:
            absent &= set(schema.lacking(map(str, record.cells)))
            usable = usable if record.error else record
        yield record
    if absent and usable:
        hint = suggestion(min(absent), list(usable.cells))
        raise InputError(f"{name} has no column {short_repr(min(absent))}; {hint}")


def _refuse_option(name: str, value: object, kind: str, table: object) -> None:
    if value is not None:
        subject = source_name(table) if isinstance(table, str | os.PathLike) else "the table"
        raise InputError(f"--{name} (or {name}=) is for {kind}, and {subject} is not one")


def _text_records(
    source: StrPath, schema: Schema, quoting: Quoting, encoding: str | None, comments: bool
) -> Iterator[Record]:
    """The first line that only one format can hold decides. Above it are titles or bad rows."""

    def has_content(line: Line) -> bool:
        return bool(start := line.text.lstrip()) and not (comments and start.startswith("#"))

    with open_text(source, encoding) as file:
        lines, name = iter(file), file.name
        seen: list[Line] = []
        for line in filter(has_content, lines):
            if not seen and starts_document(line.text):
                yield from document_records(line, file, schema)
                return
            seen.append(line)
            if line.text.lstrip().startswith("{"):
                for row in chain(seen, filter(has_content, lines)):
                    yield line_record(row, row.number - 1, f"{name}, line {row.number}", schema)
                return
            if header := _header(line, file, schema):
                if quoting == "auto" and header.encoding != "utf-8":
                    quoting = "csv"  # UTF-16 is Excel's "Unicode text"
                text = chain([line], lines)
                rows = split_rows(
                    text, header.delimiter, name, quoting, look_ahead=is_regular(source)
                )
                yield from table_records(rows, header, name, schema)
                return
            if len(seen) > MAX_ROWS_BEFORE_HEADER or (line.fault and not line.is_undecodable):
                break
    if bad := next((line for line in seen if line.fault), None):
        raise InputError(f"{name}, line {bad.number}: {bad.fault}")
    if seen:
        splits = (
            (f"line {line.number}", split_line(line.text, delimiter))
            for line in seen[:5]
            for delimiter in DELIMITERS
        )
        raise no_header(f"{name} is neither JSON nor a table with", splits, schema)


def _header(line: Line, file: TextFile, schema: Schema) -> Header | None:
    """If the line names the fields. Its delimiter is the one that cuts it into the most cells."""
    splits = {delimiter: split_line(line.text, delimiter) for delimiter in DELIMITERS}
    if not (fitting := [key for key, cells in splits.items() if schema.is_header(cells)]):
        return None
    return Header(
        delimiter=max(fitting, key=lambda key: len(splits[key])),
        encoding=file.encoding if file.encoding.startswith("utf-16-") else "utf-8",
        # A code page comes back as UTF-8, which Excel recognises only by the mark.
        has_mark=file.has_mark or not file.encoding.startswith("utf-8"),
    )
