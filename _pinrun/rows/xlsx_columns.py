"""Adding columns to one sheet of a workbook, and copying all else as it is.

Saving through openpyxl would drop every formula's stored value, and most shapes, charts' styles
and slicers. So only the parts that must change are edited.
"""

import re
import shutil
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from tempfile import TemporaryFile
from typing import IO, TypeAlias
from xml.etree.ElementTree import Element
from xml.parsers.expat import ExpatError
from zipfile import ZIP64_LIMIT, ZIP_DEFLATED, BadZipFile, ZipFile

from openpyxl.utils import column_index_from_string, get_column_letter, range_boundaries

from _pinrun.checks import short_repr, warn
from _pinrun.errors import InputError, PinrunError
from _pinrun.rows.xlsx_parts import (
    DECLARATION,
    add,
    after,
    find_all,
    name_of,
    parse,
    related,
    serialize,
)
from _pinrun.strict_json import Json

_Row: TypeAlias = tuple[int, Mapping[str, Json]]

MAX_COLUMNS = 16_384
MAX_WIDTH = 60

_AMBER = "FFFFE699"
# Without a format, LibreOffice shows one of two neighbouring booleans as a number.
_FORMATS: dict[type, str] = {float: "0.000", bool: '"TRUE";"TRUE";"FALSE"'}
_LAST_BUILT_IN_FORMAT = 163
_BEFORE_COLUMNS = ("sheetPr", "dimension", "sheetViews", "sheetFormatPr")
_BEFORE_RULES = (
    *("sheetData", "sheetCalcPr", "sheetProtection", "protectedRanges", "scenarios", "autoFilter"),
    *("sortState", "dataConsolidate", "customSheetViews", "mergeCells", "phoneticPr"),
    "conditionalFormatting",
)
_UNWRITABLE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def escape(text: str) -> str:
    """As a workbook spells the characters that XML cannot hold."""
    return _UNWRITABLE.sub(lambda found: f"_x{ord(found[0]):04X}_", text)


class Sheet:
    """A sheet whose table has its header in the row `header_line`.

    Attributes:
        has_macros: Whether Excel opens this workbook only under the name `.xlsm`.
    """

    def __init__(self, archive: ZipFile, name: str, header_line: int, where: str) -> None:
        self._archive, self._header_line, self._where = archive, header_line, where
        with self._reading():
            if damaged := archive.testzip():  # now, and not when it is copied after a long run
                raise BadZipFile(f"{damaged} does not match its checksum")
            (self._book_part,) = related(archive, "", "officeDocument").values()
            sheets = find_all(parse(archive, self._book_part), "sheets", "sheet")
            self._index = [each.get("name") for each in sheets].index(name)
            (key,) = (v for k, v in sheets[self._index].items() if k.endswith(":id"))
            self._part = related(archive, self._book_part, "worksheet")[key]
            self._width, self._last_line = 0, header_line
            self._measure()
            self._tables = dict(self._own_tables())
            self.has_macros = b"macroEnabled.main" in archive.read("[Content_Types].xml")
        if any(part.startswith("_xmlsignatures/") for part in archive.namelist()):
            warn(f"{where} is signed; its signature does not hold for the copy with new columns")

    def save(
        self,
        file: IO[bytes],
        columns: Mapping[str, type],
        rows: Iterable[_Row],
        highlight: Collection[str],
    ) -> None:
        """Write the workbook, with `columns` to the right of all that the sheet holds.

        Args:
            rows: Each row's number in the sheet, and its new cells, from top to bottom.
            highlight: Columns in which true, or any text, colours the whole row.
        """
        if (end := self._width + len(columns)) > MAX_COLUMNS:
            raise InputError(f"{self._where} has no room for {len(columns):,} more columns")
        with self._reading(), TemporaryFile() as data:
            edited = {self._book_part: parse(self._archive, self._book_part)}
            styles: dict[type, int] = {}
            amber = None
            for part in related(self._archive, self._book_part, "styles").values():
                edited[part] = parse(self._archive, part)
                styles, amber = _add_styles(edited[part])
            widths = {name: len(name) for name in columns}
            titles = self._titles(columns)
            sheet = self._write_rows(data, columns, titles, _measured(rows, widths), styles)
            for dimension in find_all(sheet, "dimension"):
                dimension.set("ref", f"A1:{get_column_letter(end)}{self._last_line}")
            self._set_widths(sheet, list(widths.values()))
            if amber is not None:
                self._highlight(sheet, columns, highlight, amber)
            self._widen_filter(sheet, edited[self._book_part], end)
            for part in self._tables:
                edited[part] = parse(self._archive, part)
                self._widen_table(edited[part], titles)
            for settings in find_all(edited[self._book_part], "calcPr"):
                settings.set("fullCalcOnLoad", "1")  # a formula may refer to the new cells
            self._pack(file, edited, sheet, data)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except PinrunError:
            raise
        except (BadZipFile, zlib.error, ExpatError, LookupError, ValueError) as error:
            raise InputError(f"{self._where} is a damaged workbook: {error}") from None

    def _measure(self) -> None:
        """Find the last column in use, from the header down. A note beside the table counts."""
        line = 0

        def see(row: Element) -> None:
            nonlocal line
            line = self._last_line = int(row.get("r", line + 1))
            if line >= self._header_line:
                self._width = max([self._width, *(n for n, cell in _cells(row) if len(cell))])

        for merged in find_all(parse(self._archive, self._part, see), "mergeCells", "mergeCell"):
            _, _, right, bottom = range_boundaries(merged.attrib["ref"])
            if right and bottom and bottom >= self._header_line:
                self._width = max(self._width, right)

    def _own_tables(self) -> Iterator[tuple[str, list[str]]]:
        """The part and the column names of what Excel's "Format as Table" made of our rows.

        It is sorted as a whole, so one that cannot grow would part rows from their answers.
        """
        for part in related(self._archive, self._part, "table").values():
            table = parse(self._archive, part)
            _, top, right, _ = range_boundaries(table.attrib["ref"])
            if top != self._header_line:
                continue
            is_query = table.get("tableType", "worksheet") != "worksheet"
            if is_query or right != self._width:
                cause = "it comes from a query" if is_query else "cells to its right are in use"
                raise InputError(
                    f"{self._where}: the new columns cannot join the Excel table "
                    f"{short_repr(table.get('displayName'))}, since {cause}, and sorting it would "
                    "part rows from their answers; use Table Design > Convert to Range, or end "
                    "the result's name in .csv"
                )
            yield part, [c.attrib["name"] for c in find_all(table, "tableColumns", "tableColumn")]

    def _titles(self, columns: Iterable[str]) -> list[str]:
        """In an Excel table, names must differ by more than case: `error.1` goes beside `Error`."""
        taken = {name.casefold() for names in self._tables.values() for name in names}
        titles = []
        for name in columns:
            numbered = (f"{name}.{n}" if n else name for n in count())
            titles.append(next(each for each in numbered if each.casefold() not in taken))
            if self._tables:
                taken.add(titles[-1].casefold())
        return titles

    def _write_rows(
        self,
        data: IO[bytes],
        columns: Mapping[str, type],
        titles: Iterable[str],
        rows: Iterator[_Row],
        styles: Mapping[type, int],
    ) -> Element:
        """Write every row's XML to `data`, and return the rest of the sheet."""
        line, pending = 0, next(rows, None)

        def write(row: Element) -> None:
            nonlocal line, pending
            line = int(row.get("r", line + 1))
            if line == self._header_line:
                style = [cell.get("s") for _, cell in _cells(row) if len(cell)][-1:] or [None]
                self._fill(row, line, [(title, style[0]) for title in titles])
            elif pending and pending[0] == line:
                cells = pending[1]
                self._fill(row, line, [(cells.get(n), styles.get(t)) for n, t in columns.items()])
                pending = next(rows, None)
            data.write(serialize(row))

        sheet = parse(self._archive, self._part, write)
        if pending:
            raise ValueError(f"its row {pending[0]} is out of order")
        return sheet

    def _fill(self, row: Element, line: int, values: list[tuple[Json, object]]) -> None:
        """The new cells take the place of any that are formatted but empty."""
        row.attrib.pop("spans", None)
        own = list(_cells(row))
        for column, cell in own:
            cell.set("r", f"{get_column_letter(column)}{line}")
            if self._width < column <= self._width + len(values):
                row.remove(cell)
        place = sum(column <= self._width for column, _ in own)
        for column, (value, style) in enumerate(values, self._width + 1):
            if value is None:
                continue
            cell = add(row, "c", place, r=f"{get_column_letter(column)}{line}")
            place += 1
            if style is not None:
                cell.set("s", str(style))
            if isinstance(value, str):  # never a formula, whatever it starts with
                cell.set("t", "inlineStr")
                add(add(cell, "is"), "t", **{"xml:space": "preserve"}).text = escape(value)
            else:
                cell.set("t", "b" if isinstance(value, bool) else "n")
                add(cell, "v").text = str(int(value) if isinstance(value, bool) else value)

    def _set_widths(self, sheet: Element, lengths: Collection[int]) -> None:
        """Ranges must not overlap, and one that reaches the new columns may well hide them."""
        first, last = self._width + 1, self._width + len(lengths)
        spans = [
            {"min": n, "max": n, "width": min(length + 4, MAX_WIDTH), "customWidth": 1}
            for n, length in enumerate(lengths, first)
        ]
        for old in find_all(sheet, "cols"):
            sheet.remove(old)
            for span in old:
                low, high = int(span.attrib["min"]), int(span.attrib["max"])
                rests = (low, min(high, first - 1)), (max(low, last + 1), high)
                spans += [{**span.attrib, "min": a, "max": b} for a, b in rests if a <= b]  # type: ignore[dict-item]
        widths = add(sheet, "cols", after(sheet, _BEFORE_COLUMNS))
        for values in sorted(spans, key=lambda values: values["min"]):
            add(widths, "col", **values)

    def _highlight(
        self, sheet: Element, columns: Mapping[str, type], names: Collection[str], style: int
    ) -> None:
        """By a rule, which leaves the cells' own formats alone and follows rows that are sorted."""
        top = self._header_line + 1
        tests = [
            f"${get_column_letter(n)}{top}" + ("=TRUE" if kind is bool else '<>""')
            for n, (name, kind) in enumerate(columns.items(), self._width + 1)
            if name in names
        ]
        for rule in sheet.iter():
            if name_of(rule) == "cfRule" and "priority" in rule.attrib:
                rule.set("priority", str(int(rule.attrib["priority"]) + 1))
        area = f"A{top}:{get_column_letter(self._width + len(columns))}{self._last_line}"
        rules = add(sheet, "conditionalFormatting", after(sheet, _BEFORE_RULES), sqref=area)
        rule = add(rules, "cfRule", type="expression", dxfId=style, priority=1)
        add(rule, "formula").text = f"OR({','.join(tests)})"

    def _widen_filter(self, sheet: Element, book: Element, end: int) -> None:
        """Sorting by a filter that left out the new columns would part rows from their answers."""
        for each in find_all(sheet, "autoFilter"):
            if range_boundaries(each.attrib["ref"])[1] not in (self._header_line, None):
                continue
            each.set("ref", _widened(each.attrib["ref"], end))
            for name in find_all(book, "definedNames", "definedName"):
                is_its = name.get("localSheetId") == str(self._index)
                if is_its and name.get("name") == "_xlnm._FilterDatabase":
                    name.text = _widened(name.text or "", end)

    def _widen_table(self, table: Element, columns: Collection[str]) -> None:
        (listed,) = find_all(table, "tableColumns")
        for each in (table, *find_all(table, "autoFilter")):
            each.set("ref", _widened(each.attrib["ref"], self._width + len(columns)))
        for number, name in enumerate(columns, 1 + max(int(c.attrib["id"]) for c in listed)):
            add(listed, "tableColumn", id=number, name=escape(name))
        listed.set("count", str(len(listed)))

    def _pack(
        self, file: IO[bytes], edited: Mapping[str, Element], sheet: Element, data: IO[bytes]
    ) -> None:
        (rows,) = find_all(sheet, "sheetData")
        rows.text = "\0"  # no XML holds it, so it marks the rows' place
        head, tail = serialize(sheet).split(b"\0")
        is_huge = data.tell() > ZIP64_LIMIT // 2
        data.seek(0)
        with ZipFile(file, "w", ZIP_DEFLATED) as packed:
            for part in dict.fromkeys(self._archive.namelist()):
                with packed.open(part, "w", force_zip64=is_huge) as copy:
                    if part == self._part:
                        copy.write(DECLARATION + head)
                        shutil.copyfileobj(data, copy)
                        copy.write(tail)
                    elif part in edited:
                        copy.write(DECLARATION + serialize(edited[part]))
                    else:
                        with self._archive.open(part) as original:
                            shutil.copyfileobj(original, copy)


def _measured(rows: Iterable[_Row], lengths: dict[str, int]) -> Iterator[_Row]:
    """The same rows. `lengths` gets each column's longest text."""
    for line, cells in rows:
        for name in lengths:
            if isinstance(text := cells.get(name), str):
                lengths[name] = max(lengths[name], len(text))
        yield line, cells


def _cells(row: Element) -> Iterator[tuple[int, Element]]:
    """Each cell with its column, from 1. One without an address follows the cell before it."""
    column = 0
    for cell in find_all(row, "c"):
        letters = cell.get("r", "").rstrip("0123456789")
        column = column_index_from_string(letters) if letters else column + 1
        yield column, cell


def _widened(area: str, end: int) -> str:
    """`A1:C9`, or `Sheet!$A$1:$C$9`, with its right edge in the column `end`."""
    area = re.sub(r"(^|!)(\$?[A-Z]+\$?\d+)$", r"\1\2:\2", area)
    return re.sub(r"(:\$?)[A-Z]+(?=\$?\d*$)", rf"\g<1>{get_column_letter(end)}", area)


def _add_styles(styles: Element) -> tuple[dict[type, int], int]:
    """The ids of a new cell style for each of `_FORMATS`, and of the highlight's fill."""

    def append(section: str, behind: Collection[str], tag: str) -> tuple[int, Element]:
        (parent,) = find_all(styles, section) or [add(styles, section, after(styles, behind))]
        parent.set("count", str(len(parent) + 1))
        return len(parent), add(parent, tag)

    taken = [int(each.get("numFmtId", 0)) for each in styles.iter()]
    ids: dict[type, int] = {}
    for code, kind in enumerate(_FORMATS, max([_LAST_BUILT_IN_FORMAT, *taken]) + 1):
        _, number_format = append("numFmts", (), "numFmt")
        number_format.attrib |= {"numFmtId": str(code), "formatCode": _FORMATS[kind]}
        ids[kind], style = append("cellXfs", ("fonts", "fills", "borders", "cellStyleXfs"), "xf")
        style.attrib |= {"numFmtId": str(code), "fontId": "0", "fillId": "0", "borderId": "0"}
        style.attrib |= {"applyNumberFormat": "1", "applyAlignment": "1"}
        add(style, "alignment", horizontal="center")
    highlight, rule = append("dxfs", ("cellXfs", "cellStyles"), "dxf")
    fill = add(add(rule, "fill"), "patternFill", patternType="solid")
    for colour in ("fgColor", "bgColor"):
        add(fill, colour, rgb=_AMBER)
    return ids, highlight
