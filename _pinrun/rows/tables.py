"""The rows of delimited text. `csv` reads them; a stray quote costs its own row and no other."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, TypeAlias

from _pinrun.checks import short_repr, warn
from _pinrun.errors import InputError
from _pinrun.rows.table_records import TableRow
from _pinrun.rows.text_files import MAX_ROW_CHARACTERS, Line

Quoting: TypeAlias = Literal["auto", "csv", "none"]

QUOTINGS: tuple[Quoting, ...] = ("auto", "csv", "none")
DELIMITERS = ",;\t|"
MAX_ROW_LINES = 100_000

_QUOTED = re.compile(r' *"(?:[^"]++|"")*+"')
_HOW_TO_QUOTE = "--quoting (or quoting=) is 'none' if quote marks are text, and otherwise 'csv'"
_DROPPED = "quotes around a cell are dropped, but could be part of its text"
_SPANNED = "quotes span lines that each look like a row"
_STRAY_QUOTE = (
    'a cell opens a quote and does not end with one; inside quotes, write " as "" (in R, '
    "qmethod='double'), or give --quoting none if quote marks are text"
)


def split_line(text: str, delimiter: str) -> list[str]:
    """The names in a line such as a header, whatever is wrong with its quotes."""
    cells = next(csv.reader([text[:100_000]], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


class _Lines:
    """Lines that can be put back, to be read again after a row has turned out bad."""

    def __init__(self, lines: Iterable[Line], delimiter: str) -> None:
        self._lines = iter(lines)
        self._delimiter = delimiter
        self._unread: deque[Line] = deque()
        self._unclosed_until = 0
        # Spaces at the start of a cell are the user's, unless they stand before a quote.
        cell = f'(?:{_QUOTED.pattern}|(?! *")[^{delimiter}]*+)[{delimiter}]'
        self._padded_quote = re.compile(f'(?:(?! +"){cell})*+ +"')

    def take(self) -> Line | None:
        return self._unread.popleft() if self._unread else next(self._lines, None)

    def put_back(self, lines: Sequence[Line]) -> None:
        self._unread.extendleft(reversed(lines))

    def following(self) -> Iterator[Line]:
        """The next lines, as many as one row may have."""
        size = 0
        for _ in range(MAX_ROW_LINES):
            if size > MAX_ROW_CHARACTERS or (line := self.take()) is None:
                return
            size += len(line.text)
            yield line

    def quoted(self, first: Line) -> tuple[list[Line], list[str] | None]:
        """The lines of a row, and its cells. A row whose quotes do not pair is one line."""
        span = [first]

        def texts() -> Iterator[str]:
            yield first.text
            # A quote that opens within a span that failed would fail likewise, and following
            # each of them anew would take quadratic time.
            for line in self.following() if first.number >= self._unclosed_until else ():
                span.append(line)
                yield line.text

        padded = bool(self._padded_quote.match(first.text))
        reader = csv.reader(
            texts(), delimiter=self._delimiter, skipinitialspace=padded, strict=True
        )
        try:
            return span, next(reader)
        except csv.Error:
            self._unclosed_until = max(self._unclosed_until, span[-1].number)
            self.put_back(span[1:])
            return [first], None


def split_rows(
    text: Iterable[Line], delimiter: str, name: str, quoting: Quoting, *, look_ahead: bool
) -> Iterator[TableRow]:
    """The header, and the rows below it.

    Spreadsheets quote some cells of a tab-separated file. Data sets such as GLUE never do, and
    their quote marks are text. With `"auto"`, the first row that fits only one reading decides.
    A pipe must not `look_ahead` for that row, since its writer may be waiting for an answer.
    """
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_ROW_CHARACTERS))
    lines = _Lines(text, delimiter)
    may_warn, width = quoting == "auto", 0
    doubts: dict[str, list[int]] = {}
    if quoting == "auto" and delimiter != "\t":
        quoting = "csv"
    while first := lines.take():
        span, cells = [first], _unquoted(first, delimiter)
        fault = doubt = None
        if quoting != "none" and '"' in first.text and len(first.text) <= MAX_ROW_CHARACTERS:
            span, quoted = lines.quoted(first)
            if quoting == "auto":
                quoting = _evidence(span, quoted, width)
            if quoting == "auto" and look_ahead:
                quoting, look_ahead = _evidence_ahead(lines, width), False
            if quoting == "auto" and quoted not in (None, cells):
                doubt = _DROPPED
            elif len(span) > 1 and _are_rows(span, delimiter, width):
                doubt = _SPANNED
                if len(quoted or ()) != width:
                    quoted = doubt = None
            if quoting == "none" or quoted is None:
                lines.put_back(span[1:])
                span, fault = [first], None if quoting == "none" else _STRAY_QUOTE
            else:
                cells = quoted
        if doubt and may_warn:
            if doubt not in doubts:
                warn(f"{name}, line {first.number}: {doubt}; {_HOW_TO_QUOTE}")
            doubts.setdefault(doubt, []).append(first.number)
        for line in span:
            if line.is_undecodable:
                raise InputError(f"{name}, line {line.number}: {line.fault}")
            fault = line.fault or fault
        width = width or len(cells)
        yield TableRow(first.number, cells, fault, "".join(line.text for line in span))
    if later := doubts.get(_SPANNED, [])[1:]:
        warn(f"{name}: {_SPANNED} in {len(later):,} more place(s), at lines {short_repr(later)}")


def _unquoted(line: Line, delimiter: str) -> list[str]:
    return line.text.rstrip("\r\n").split(delimiter)


def _are_rows(lines: Iterable[Line], delimiter: str, width: int) -> bool:
    """Whether each line is a whole row, if quote marks are text."""
    counts = {line.text.count(delimiter) + 1 for line in lines if line.text.strip()}
    return width > 1 and counts == {width}


def _evidence(span: Sequence[Line], quoted: Sequence[str] | None, width: int) -> Quoting:
    """The only reading that fits a tab-separated row with a quote mark, or `"auto"`."""
    if not _are_rows(span, "\t", width):
        fits = quoted and width in (0, len(quoted)) and quoted != _unquoted(span[0], "\t")
        return "csv" if fits else "auto"
    cells = [cell for line in span for cell in _unquoted(line, "\t") if '"' in cell]
    if not all(map(_QUOTED.fullmatch, cells)):
        return "none"
    return "csv" if any('""' in cell for cell in cells) else "auto"


def _evidence_ahead(lines: _Lines, width: int) -> Quoting:
    lines.put_back(sample := list(lines.following()))
    ahead = _Lines(sample, "\t")
    while line := ahead.take():
        if '"' in line.text and (found := _evidence(*ahead.quoted(line), width)) != "auto":
            return found
    return "auto"
