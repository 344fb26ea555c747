"""A workbook of the user's rows with new columns beside them: their own, or else a new one."""

import datetime
import re
from array import array
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, BinaryIO
from zipfile import ZipFile

import attrs
from openpyxl import Workbook
from openpyxl.cell import WriteOnlyCell
from openpyxl.styles import Alignment, Font
from openpyxl.utils import get_column_letter
from openpyxl.worksheet.datavalidation import DataValidation

from _pinrun.checks import StrPath, fold, short_repr
from _pinrun.errors import InputError, file_access
from _pinrun.rows.results import Row
from _pinrun.rows.saving import storable
from _pinrun.rows.schema import Record
from _pinrun.rows.xlsx_columns import MAX_COLUMNS, MAX_WIDTH, Sheet, escape
from _pinrun.strict_json import dump_json

# Excel's limits.
_MAX_ROWS = 1_048_575
_MAX_CHARACTERS = 32_767
_MAX_LIST_CHARACTERS = 255
_EXACT_INTEGERS = 10**15
_FIRST_YEAR = 1900
_MAX_ROW_POINTS = 409

_LINE_POINTS = 15
_OPTIONS_SHEET = "pinrun_options"


@attrs.frozen
class DropDown:
    """The options of a column of labels. With `several`, a cell may hold any number of them."""

    options: Sequence[str]
    several: bool = False


@attrs.frozen
class WorkbookFile:
    """A sheet, and the number of its row for each row of results."""

    sheet: Sheet
    lines: Sequence[int]

    def save(
        self,
        rows: Callable[[], Iterator[Row]],
        file: BinaryIO,
        *,
        new: Mapping[str, type],
        highlight: Collection[str],
    ) -> None:
        self.sheet.save(file, new, zip(self.lines, rows(), strict=True), highlight)


@contextmanager
def same_workbook(
    source: StrPath, out: StrPath, records: Iterable[Record]
) -> Iterator[WorkbookFile]:
    """The workbook from which `records` are read."""
    lines, header = array("l"), None
    for record in records:
        lines.append(record.line)
        header = header or record.header
    assert header is not None and header.sheet is not None
    with file_access("read", source):
        archive = ZipFile(source)
    with archive:
        sheet = Sheet(archive, header.sheet, header.line, str(source))
        if sheet.has_macros != _is_for_macros(out):
            has, suffix = ("has", ".xlsm") if sheet.has_macros else ("has no", ".xlsx")
            raise InputError(f"{source} {has} macros, so the name of {out} must end in {suffix}")
        yield WorkbookFile(sheet, lines)


@contextmanager
def new_workbook(
    out: StrPath, read: Callable[[], Iterable[Record]], labels: Mapping[str, DropDown]
) -> Iterator[WorkbookFile]:
    """A workbook of the records' cells, and a column for each of `labels` that they lack.

    What no sheet can hold is refused here, before the rows are answered.
    """
    if _is_for_macros(out):
        raise InputError(f"a new workbook has no macros, so the name of {out} must end in .xlsx")
    with file_access("write", out), TemporaryFile() as file:
        name, count = _write(file, read, labels)
        with ZipFile(file) as archive:
            yield WorkbookFile(Sheet(archive, name, 1, str(out)), range(2, count + 2))


def _is_for_macros(out: StrPath) -> bool:
    return Path(out).suffix.lower() == ".xlsm"


def _write(
    file: IO[bytes], read: Callable[[], Iterable[Record]], labels: Mapping[str, DropDown]
) -> tuple[str, int]:
    """Return the sheet's name, and the number of its rows."""
    widths, count, title = _survey(read())
    own = {fold(str(name)): name for name in widths}
    labels = {own.get(fold(name), name): drop_down for name, drop_down in labels.items()}
    for name, drop_down in labels.items():
        widths[name] = max(widths.get(name, 0), *map(len, [name, *drop_down.options]))
    book = Workbook(write_only=True)
    sheet = book.create_sheet(title)
    sheet.freeze_panes = "A2"
    sheet.auto_filter.ref = f"A1:{get_column_letter(len(widths))}{count + 1}"
    letters = {name: get_column_letter(number) for number, name in enumerate(widths, 1)}
    for name, width in widths.items():
        sheet.column_dimensions[letters[name]].width = min(width + 4, MAX_WIDTH)
    _add_drop_downs(sheet, {f"{letters[n]}2:{letters[n]}{count + 1}": d for n, d in labels.items()})
    bold, wrapped = Font(name="Calibri", size=11, bold=True), Alignment(wrap_text=True)
    sheet.append([_cell(sheet, str(name), font=bold) for name in widths])
    formats: dict[str, dict[str, object]] = {
        name: {"alignment": wrapped} if width > MAX_WIDTH else {} for name, width in widths.items()
    }
    # Or Excel would take a label such as `007` or `1-2` for a number or a date.
    formats |= {name: {"number_format": "@"} for name in labels}
    for line, record in enumerate(read(), 2):
        sheet.row_dimensions[line].height = _height(record.cells.values())
        sheet.append([_cell(sheet, record.cells.get(name), **formats[name]) for name in widths])
        del sheet.row_dimensions[line]
    book.save(file)
    return sheet.title, count


def _survey(records: Iterable[Record]) -> tuple[dict[str, int], int, str]:
    """Each column's longest text, the number of rows, and the name of their sheet."""
    widths: dict[str, int] = {}
    count, title = 0, None
    for count, record in enumerate(records, 1):
        title = title or (record.header and record.header.sheet)
        for name, value in record.cells.items():
            length = 0 if value is None else len(str(_value(value)))
            widths[name] = max(widths.get(name, len(str(name))), length)
            if widths[name] > _MAX_CHARACTERS:
                raise InputError(
                    f"{record.where}: {short_repr(name)} has {length:,} characters, and a "
                    f"workbook's cell holds {_MAX_CHARACTERS:,}; write CSV or Parquet instead"
                )
        if count > _MAX_ROWS or len(widths) > MAX_COLUMNS:
            raise InputError(
                f"a sheet holds {_MAX_ROWS:,} rows and {MAX_COLUMNS:,} columns, and this table has "
                "more; write CSV or Parquet instead"
            )
    return widths, count, title or "Sheet1"


def _height(cells: Iterable[object]) -> int | None:
    """Room for wrapped text, which LibreOffice does not make by itself."""
    texts = [cell.splitlines() for cell in cells if isinstance(cell, str)]
    lines = max((sum(1 + len(line) // MAX_WIDTH for line in text) for text in texts), default=1)
    return min(lines * _LINE_POINTS, _MAX_ROW_POINTS) if lines > 1 else None


def _value(value: object) -> Any:
    """Text, for whatever a cell would change: a long id, a time zone, a list."""
    is_early = getattr(value, "year", _FIRST_YEAR) < _FIRST_YEAR
    is_time = isinstance(value, datetime.date | datetime.time | datetime.timedelta)
    if is_time and not is_early and getattr(value, "tzinfo", None) is None:
        return value
    match value := storable(value):
        case str():
            return escape(value)
        case int() if abs(value) >= _EXACT_INTEGERS:
            return str(value)
        case Mapping() | list():
            return escape(dump_json(value))
    return value


def _cell(sheet: Any, value: object, **styles: object) -> object:
    cell = WriteOnlyCell(sheet, _value(value))
    if cell.data_type in ("f", "e"):  # openpyxl takes such text for a formula or an error
        cell.data_type, cell.quotePrefix = "s", True
    for name, style in styles.items():
        setattr(cell, name, style)
    return cell


def _add_drop_downs(sheet: Any, areas: Mapping[str, DropDown]) -> None:
    """A list that cannot be written in its rule goes into a hidden sheet."""
    hidden, line = None, 0
    for area, drop_down in areas.items():
        options = drop_down.options
        listed = ",".join(options)
        is_plain = all(re.fullmatch(r"\w([\w ]*\w)?", each) for each in options)
        if is_plain and len(listed) <= _MAX_LIST_CHARACTERS:
            source = f'"{listed}"'
        else:
            if hidden is None:
                hidden = sheet.parent.create_sheet(_OPTIONS_SHEET)
                hidden.sheet_state = "hidden"
            for option in options:
                hidden.append([_cell(hidden, option)])
            source = f"{hidden.title}!$A${line + 1}:$A${line + len(options)}"
            line += len(options)
        rule = DataValidation(type="list", formula1=source, sqref=area, allow_blank=True)
        if drop_down.several:
            rule.showInputMessage, rule.prompt = True, "Pick one, or type several with commas."
        else:  # only a warning, since a row may fit no option
            rule.showErrorMessage, rule.errorStyle = True, "warning"
            rule.error = "This is not an option. Keep it if none of them fits."
        sheet.data_validations.append(rule)
