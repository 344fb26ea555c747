"""From the rows of a table, delimited text or a sheet, to records."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

import attrs

from _pinrun.checks import fold, misspelling, suggestion
from _pinrun.errors import InputError
from _pinrun.rows.schema import Header, Record, Schema, how_to_map
from _pinrun.strict_json import distinct

MAX_ROWS_BEFORE_HEADER = 50

_RULE = re.compile(r"[-+:| ,\t]*---[-+:| ,\t]*")  # as Markdown and database shells underline


class TableRow(NamedTuple):
    """A row's cells, its number or that of its first line, and the text that it was cut from."""

    number: int
    cells: Sequence[object]
    fault: str | None = None
    text: str = ""

    def texts(self) -> list[str]:
        """The cells as names, up to the last that is filled."""
        texts = ["" if cell is None else str(cell).strip() for cell in self.cells]
        while texts and not texts[-1]:
            texts.pop()
        return texts


def table_records(
    rows: Iterable[TableRow], header: Header, name: str, schema: Schema
) -> Iterator[Record]:
    """The first row is the header. `header` has what is known of the file before that."""
    unit = "line" if header.sheet is None else "row"
    titles: list[str] = []
    telling: set[str] = set()
    index = width = 0
    for row in rows:
        where, texts = f"{name}, {unit} {row.number}", row.texts()
        if not titles or (not row.fault and _is_another_header(texts, titles, telling, schema)):
            titles, width = texts, len(row.cells)
            found = schema.read_header(titles, where)
            telling = {fold(title) for field in schema.required for title in found[field]}
            header = attrs.evolve(header, line=row.number, columns=tuple(distinct(titles)))
            continue
        is_rule = row.number == header.line + 1 and width > 1 and _RULE.fullmatch(row.text.strip())
        cells = [_unpadded(cell, row.text) for cell in row.cells]
        if is_rule or not (row.fault or any(cell not in (None, "") for cell in cells)):
            continue
        fault = row.fault
        if header.sheet is None and not len(titles) <= len(row.cells) <= width:
            fault = fault or _wrong_width(row, width, header.delimiter, index)
        if fault:
            record = Record(index, where, error=InputError(f"{where}: {fault}"), tabular=True)
        else:
            values = dict(zip_longest(header.columns, cells[: len(titles)]))
            record = schema.record(values, index, where, tabular=True)
        yield attrs.evolve(
            record, cells=_cells(row, len(texts), width, header), line=row.number, header=header
        )
        index += 1


def _cells(row: TableRow, filled: int, width: int, header: Header) -> dict[str, object]:
    """All that the user wrote. Cells beyond the header are named by their place."""
    cells, names = list(row.cells), list(header.columns)
    if header.sheet is None and filled > width:  # or one row could add thousands of columns
        cells[width:] = [header.delimiter.join(map(str, cells[width:]))]
    if (count := min(filled, len(cells))) > len(names):
        names = distinct([*names, *(f"column {n + 1}" for n in range(len(names), count))])
    cells += ["" if header.sheet is None else None] * (len(names) - len(cells))
    return dict(zip(names, cells, strict=False))


def _unpadded(cell: object, text: str) -> object:
    """Spaces around a cell are padding, unless they are inside its quotes."""
    if not isinstance(cell, str) or cell == (bare := cell.strip()):
        return cell
    return cell if '"{}"'.format(cell.replace('"', '""')) in text else bare


def _wrong_width(row: TableRow, width: int, delimiter: str, index: int) -> str:
    count = len(row.cells)
    fault = f"the row has {count} cell{'s' * (count > 1)} and the header {width}"
    if count > width:
        fault += f"; a cell that holds {delimiter!r} needs quotes around it"
    if count == width + 1 and not row.cells[-1]:
        fault += f", and rows that end in {delimiter!r} need a header that does"
    if count == width + 1 and row.cells[0] == str(index + 1):
        fault += ", and R's row names need a header, or row.names=FALSE"
    return fault


def _is_another_header(
    texts: Sequence[str], titles: Sequence[str], telling: set[str], schema: Schema
) -> bool:
    """A later header starts a second file, joined to the first. One cell cannot show that."""
    folded = {fold(text) for text in texts if len(text) <= 100}
    if not telling <= folded:
        return False
    is_same = folded | {""} == {"", *map(fold, titles)}
    return is_same or sum(map(len, schema.find(texts).values())) >= 2


def no_header(
    problem: str, candidates: Iterable[tuple[str, Sequence[str]]], schema: Schema
) -> InputError:
    """Of the rows that could have been the header, each with its place, the likeliest is named."""
    wanted = schema.wanted()

    def likeness(texts: Sequence[str]) -> tuple[int, int]:
        return sum(bool(misspelling(name, texts)) for name in wanted), sum(map(bool, texts))

    problem += f" a header that names {' and '.join(map(repr, wanted))}"
    where, texts = max(candidates, key=lambda each: likeness(each[1]), default=("it", []))
    titles = [text[:40] for text in texts[:20]]
    absent = [field for field in schema.required if field not in schema.find(titles)]
    lacking = [header for header in wanted if fold(header) not in map(fold, titles)]
    if len(titles) == 1 and schema.is_header(word.strip('"') for word in texts[0].split()):
        return InputError(f"{problem} ({where} is parted by spaces); save it with commas or tabs")
    if absent and absent[0] in wanted:
        advice = how_to_map(absent[0])
    else:
        advice = suggestion(lacking[0], titles) if lacking and titles else "check its quotes"
    return InputError(f"{problem} ({where} has {titles}); {advice}")
