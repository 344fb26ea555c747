"""From the rows of delimited text to records: its headers, and what tools print around it."""

import re
from collections.abc import Iterator, Sequence

import attrs

from _pinrun.checks import brief, fold, warn
from _pinrun.errors import InputError
from _pinrun.rows.schema import Record, Schema
from _pinrun.rows.tables import Cell, TableText, has_width, width_of

# As Markdown and the shells of databases draw a table, and count its rows.
_RULE = re.compile(r"[+:]?---[-+:]*")
_COUNT = re.compile(r"\(\d+ rows?( affected)?\)")


def table_records(text: TableText, delimiter: str, name: str, schema: Schema) -> Iterator[Record]:
    header: list[str] = []
    titles: list[str] = []
    telling: set[str] = set()
    index = named_width = 0
    quoted_header: list[Cell] | None = None  # until the row below it is seen
    for number, cells, fault in text:
        where, values = f"{name}, line {number}", [cell.text for cell in cells]
        if not header or (not fault and _is_another_header(values, titles, telling, schema)):
            text.width = width_of(cells)
            titles = values[: text.width]
            found = schema.read_header(titles, where)
            header = _distinct(titles)
            telling = {fold(title) for field in schema.required for title in found[field]}
            named_width = 0
            quoted_header = cells if all(cell.is_quoted for cell in cells) else None
            continue
        if not fault and _is_no_row(cells, text.width, is_first=index == 0):
            continue
        if quoted_header and not fault and _has_row_name(cells, quoted_header):
            named_width = len(cells)
            if values[0] != "1":
                warn(f"{where}: {brief(values[0])} has no header, and is taken for R's row name")
        quoted_header = None
        if len(cells) == named_width:
            cells, values = cells[1:], values[1:]
        if not (fault or has_width(cells, text.width)):
            fault = _wrong_width(values, text.width, delimiter, index)
        if fault:
            record = Record(index, where, error=InputError(f"{where}: {fault}"), tabular=True)
        else:
            record = schema.record(
                dict(zip(header, values, strict=False)), index, where, tabular=True
            )
        written = dict.fromkeys(header, "") | {
            title: cell.written for title, cell in zip(header, cells, strict=False)
        }
        yield attrs.evolve(record, cells=written)
        index += 1


def _wrong_width(values: Sequence[str], width: int, delimiter: str, index: int) -> str:
    fault = f"the row has {len(values)} cell{'s' * (len(values) > 1)} and the header {width}"
    if len(values) > width:
        fault += f"; a cell that holds {delimiter!r} needs quotes around it"
    if len(values) == width + 1 and values[0] == str(index + 1):
        fault += ", and R's row names need a header, or row.names=FALSE"
    return fault


def _is_no_row(cells: Sequence[Cell], width: int, *, is_first: bool) -> bool:
    """Empty, or decoration. A full row of dashes is that only under the header."""
    filled = [cell for cell in cells if cell.text]
    if width > 1 and (is_first or len(cells) < width):
        return all(
            not cell.is_quoted and (_RULE.fullmatch(cell.text) or _COUNT.fullmatch(cell.text))
            for cell in filled
        )
    return not filled


def _has_row_name(cells: Sequence[Cell], header: Sequence[Cell]) -> bool:
    """R's `write.table` quotes all text, and gives its first column, the rows' names, no title."""
    named = len(cells) == len(header) + 1 and cells[0].is_quoted
    # An empty last cell may be a stray delimiter, unless the name is R's own for a first row.
    return named and (bool(cells[-1].text) or cells[0].text == "1")


def _is_another_header(
    values: Sequence[str], titles: Sequence[str], telling: set[str], schema: Schema
) -> bool:
    """A later header starts a second file, joined to the first. One cell cannot show that."""
    folded = {fold(value) for value in values if len(value) <= 100}
    if not telling <= folded:
        return False
    is_same = folded | {""} == {"", *map(fold, titles)}
    return is_same or sum(map(len, schema.find(values).values())) >= 2


def _distinct(titles: Sequence[str]) -> list[str]:
    """Where a title comes again it gets a number, as in pandas, so that no column is lost."""
    taken, counts = set(titles), dict.fromkeys(titles, 0)
    names = []
    for title in titles:
        name = title
        while counts[title] and name in taken:
            name = f"{title}.{counts[title]}"
            counts[title] += name in taken
        counts[title] += 1
        taken.add(name)
        names.append(name)
    return names
