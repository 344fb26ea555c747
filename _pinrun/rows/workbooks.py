"""The rows of an Excel workbook, streamed through openpyxl."""

import datetime
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from _pinrun.checks import StrPath, short_repr, suggestion
from _pinrun.errors import InputError, PinrunError, file_access
from _pinrun.rows.cells import BadCell
from _pinrun.rows.schema import Header, Record, Schema
from _pinrun.rows.sources import Watch, first_bytes
from _pinrun.rows.table_records import MAX_ROWS_BEFORE_HEADER, TableRow, no_header, table_records

MAX_UNPACKED_BYTES = 512 << 20

_MAX_SHEET_ROWS = 1 << 20  # Excel's own
_NO_VALUE = "is a formula with no stored value; open the workbook in a spreadsheet and save it"


def is_workbook(source: StrPath) -> bool:
    return first_bytes(source).startswith(b"PK\x03\x04")


@contextmanager
def open_workbook(source: StrPath, **options: bool) -> Iterator[Any]:
    """`openpyxl.load_workbook`, whatever the file's suffix, within the limit on its size."""
    import openpyxl

    with file_access("read", source):
        file = Path(source).open("rb")  # noqa: SIM115  # the caller's errors are not "cannot read"
    with file:
        with _damage(source):
            # `zipfile` never unpacks more than the sizes that the archive states.
            size = sum(part.file_size for part in zipfile.ZipFile(file).infolist())
            if size > MAX_UNPACKED_BYTES:
                raise InputError(
                    f"{source} unpacks to {size:,} bytes, and the limit for a workbook is "
                    f"{MAX_UNPACKED_BYTES:,}; save the sheet as CSV"
                )
            workbook = openpyxl.load_workbook(file, **options)
        yield workbook


@contextmanager
def _damage(source: StrPath) -> Iterator[None]:
    try:
        yield
    except (PinrunError, MemoryError):
        raise
    except Exception as error:  # openpyxl passes on whatever zip, XML or its own checks raise
        raise InputError(
            f"{source} is damaged, or is not an Excel workbook ({error}); save it as .xlsx or CSV"
        ) from None


@contextmanager
def _quietly() -> Iterator[None]:
    """openpyxl warns of what it could not save again, and a reader saves nothing."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")
        yield


def workbook_records(source: StrPath, schema: Schema, sheet: str | None) -> Iterator[Record]:
    watch = Watch([source])
    with ExitStack() as stack:

        def view(*, values: bool) -> Any:
            options = {"read_only": True, "data_only": values, "keep_links": False}
            with _quietly():
                return stack.enter_context(open_workbook(source, **options))

        # openpyxl shows either values or formulas. The second view is opened only for a cell that
        # could be a formula which was never calculated.
        @cache
        def formulas() -> Iterator[tuple[int, Any]]:
            return _sheet_rows(view(values=False)[table.title], source)

        def read(number: int, cells: Any) -> TableRow:
            watch.check()
            values = list(map(_value, cells))
            if suspects := [cell for cell in cells if _may_lack_value(cell, placeholders)]:
                twins = next(row for place, row in formulas() if place == number)
                for cell in suspects:
                    if (twin := twins[cell.column - 1]).data_type == "f":
                        text = getattr(twin.value, "text", twin.value)  # of an array formula
                        values[cell.column - 1] = BadCell.of(text, f"{cell.coordinate} {_NO_VALUE}")
            return TableRow(number, values)

        table, start = _find_table(view(values=True), source, schema, sheet)
        placeholders = _placeholders(source)
        rows = (read(*row) for row in islice(_sheet_rows(table, source), start - 1, None))
        name = f"{source}, sheet {table.title!r}"
        yield from table_records(rows, Header(sheet=table.title), name, schema)
        watch.check()


def _placeholders(source: StrPath) -> tuple[int | None, ...]:
    """What a formula has before it is calculated. XlsxWriter stores 0, and asks to calculate."""
    with _damage(source), zipfile.ZipFile(source) as archive, suppress(KeyError):
        # openpyxl reports this flag as set even where it is absent.
        if b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml"):
            return None, 0
    return (None,)


def _may_lack_value(cell: Any, placeholders: tuple[int | None, ...]) -> bool:
    is_stored = hasattr(cell, "coordinate")  # openpyxl fills the gaps with one that has none
    return is_stored and cell.data_type == "n" and cell.value in placeholders


def _find_table(
    workbook: Any, source: StrPath, schema: Schema, name: str | None
) -> tuple[Any, int]:
    """The sheet that is meant, and the number of its header row."""
    sheets = workbook.worksheets
    if name is None:
        sheets = [each for each in sheets if each.sheet_state == "visible"]
    elif not (sheets := [each for each in sheets if each.title.casefold() == name.casefold()]):
        titles = [each.title for each in workbook.worksheets]
        raise InputError(f"{source} has no sheet {short_repr(name)}; {suggestion(name, titles)}")
    found, others = [], []
    for sheet in sheets:
        rows = (TableRow(n, list(map(_value, cells))) for n, cells in _sheet_rows(sheet, source))
        for row in islice(filter(TableRow.texts, rows), MAX_ROWS_BEFORE_HEADER + 1):
            if schema.is_header(row.texts()):
                found.append((sheet, row.number))
                break
            others.append((f"row {row.number} of {sheet.title!r}", row.texts()))
    if not found:
        raise no_header(f"{source} has no sheet with", others, schema)
    if len(found) > 1:
        titles = [sheet.title for sheet, _ in found]
        raise InputError(
            f"{source} has such a table in each of the sheets {', '.join(map(repr, titles))}; "
            f"say which, as in --sheet {titles[0]!r} or sheet={titles[0]!r}"
        )
    return found[0]


def _sheet_rows(sheet: Any, source: StrPath) -> Iterator[tuple[int, Any]]:
    sheet.reset_dimensions()  # some programs state too few, and openpyxl would drop the rest
    rows = enumerate(sheet.iter_rows(), 1)
    while True:
        with _damage(source), _quietly():
            batch = list(islice(rows, 64))
        if not batch:
            return
        if batch[-1][0] > _MAX_SHEET_ROWS:
            raise InputError(f"{source} is damaged: a sheet has more rows than Excel allows")
        yield from batch


def _value(cell: Any) -> object:
    match value := cell.value:
        case str() if "_x" in value:  # XML cannot hold a carriage return, so Excel has `_x000D_`
            return re.sub("_x(00[01][0-9A-F]|005F)_", lambda code: chr(int(code[1], 16)), value)
        case datetime.datetime() if value.time() == datetime.time():
            return value.date()
        case int() if type(value) is int and re.fullmatch("00+", cell.number_format):
            return f"{value:0{len(cell.number_format)}}"  # a postcode or an id, shown as 007
    return value
