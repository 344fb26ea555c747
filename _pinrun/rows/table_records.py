"""From the rows of delimited text to records: its headers, and what tools print around it."""

import re
from collections.abc import Iterator, Sequence

import attrs

from _pinrun.checks import fold, short_repr, warn
from _pinrun.errors import InputError
from _pinrun.rows.schema import Record, Schema
from _pinrun.rows.tables import Cell, TableText, has_width, width_of

# As Markdown and the shells of databases draw a table, and count its rows.
_RULE = re.compile(r"[+:]?---[-+:]*")
_COUNT = re.compile(r"\(\d+ rows?( affected)?\)")


@attrs.define
class _SpareCell:
    """Whether the rows have one cell more than their header, as those that R names do.

    An empty last cell could also be a stray delimiter, so the rows around it decide: one as long
    as the header speaks against, and one whose spare cell is filled speaks for.
    """

    text: TableText
    titles: int = 0
    is_used: bool | None = None
    has_looked: bool = False

    def see(self, cells: Sequence[Cell], where: str) -> None:
        if len(cells) == self.titles:
            self.is_used = False
        elif self.is_used is None:
            self.is_used = self._verdict(cells)
        if self.is_used is None and len(cells) == self.titles + 1 and not self.has_looked:
            self.has_looked = True
            verdicts = (self._verdict(row) for row in self.text.ahead())
            self.is_used = next((each for each in verdicts if each is not None), None)
            if self.is_used is None and cells[0].text == "1" and not cells[0].is_quoted:
                warn(
                    f"{where}: the row's last cell is empty and has no header, so it is dropped; "
                    "if the first is R's row name, save the table with row.names=FALSE"
                )

    def _verdict(self, cells: Sequence[Cell]) -> bool | None:
        if len(cells) == self.titles + 1 and cells[-1].text:
            return True
        return False if len(cells) == self.titles and width_of(cells) else None


def table_records(text: TableText, delimiter: str, name: str, schema: Schema) -> Iterator[Record]:
    header: list[str] = []
    titles: list[str] = []
    telling: set[str] = set()
    index = named_width = 0
    quoted_header = False  # until the row below it is seen
    spare = _SpareCell(text)
    for number, cells, fault in text:
        where, values = f"{name}, line {number}", [cell.text for cell in cells]
        if not header or (not fault and _is_another_header(values, titles, telling, schema)):
            text.width = width_of(cells)
            titles = values[: text.width]
            found = schema.read_header(titles, where)
            header = _distinct(titles)
            telling = {fold(title) for field in schema.required for title in found[field]}
            named_width = 0
            spare = _SpareCell(text, len(cells))
            quoted_header = all(cell.is_quoted for cell in cells)
            continue
        if not fault and _is_no_row(cells, text.width, is_first=index == 0):
            continue
        if not (fault or named_width):
            spare.see(cells, where)
        if quoted_header and not fault and _has_row_name(cells, spare):
            named_width = len(cells)
            if values[0] != "1":
                warn(
                    f"{where}: {short_repr(values[0])} has no header, and is taken for R's row name"
                )
        quoted_header = False
        if len(cells) == named_width:
            cells, values = cells[1:], values[1:]
        is_shifted = spare.is_used and len(cells) == spare.titles + 1
        if not fault and (is_shifted or not has_width(cells, text.width)):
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


def _has_row_name(cells: Sequence[Cell], spare: _SpareCell) -> bool:
    """R's `write.table` quotes all text, and gives its first column, the rows' names, no title."""
    named = len(cells) == spare.titles + 1 and cells[0].is_quoted
    # An empty last cell may be a stray delimiter, unless the name is R's own for a first row.
    return named and (spare.is_used or cells[0].text == "1")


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
