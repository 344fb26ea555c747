"""Cutting delimited text into cells.

Not the `csv` module: its limit on a cell's size is process-wide and smaller than a long state, it
cannot tell a quoted cell's spaces from padding, and one unclosed quote swallows the rest of a file.
"""

import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Literal, NamedTuple, TypeAlias

from _pinrun.checks import warn
from _pinrun.errors import PinrunError
from _pinrun.rows.text_files import MAX_ROW_CHARACTERS, Line

Quoting: TypeAlias = Literal["auto", "csv", "none"]

QUOTINGS: tuple[Quoting, ...] = ("auto", "csv", "none")
DELIMITERS = ",;\t|"
MAX_ROW_LINES = 100_000

_SAMPLE_LINES = 10_000
_STRAY_QUOTE = 'a cell opens a quote and does not end with one; inside quotes, write " as ""'


class Cell(NamedTuple):
    """A cell without its padding, and as it was written. Spaces inside quotes are no padding."""

    text: str
    written: str
    is_quoted: bool = False


class Row(NamedTuple):
    """The number of a row's first line, its cells, and what is wrong with it."""

    number: int
    cells: list[Cell]
    fault: str | None


@cache
def _cell(delimiter: str) -> re.Pattern[str]:
    other = re.escape(delimiter)
    return re.compile(rf'(?: *+"((?:[^"]++|"")*+)" *+|(?! *+")([^{other}\n]*+))({other}|\n?\Z)')


@cache
def _open_row(delimiter: str) -> re.Pattern[str]:
    """Whole cells, and then a quoted one that has not ended."""
    other = re.escape(delimiter)
    body = r'"(?:[^"]++|"")*+'
    return re.compile(rf'(?: *+(?:{body}" *|(?!")[^{other}\n]*){other})*+ *{body}')


def split_cells(text: str, delimiter: str, *, quotes: bool = True) -> list[Cell] | None:
    """A row's cells, or `None` if its quotes do not pair."""
    if not quotes or '"' not in text:
        return _split_plainly(text, delimiter)
    cells: list[Cell] = []
    position = 0
    while found := _cell(delimiter).match(text, position):
        quoted, bare, end = found.groups()
        if quoted is None:
            cells.append(Cell(bare.strip(), bare))
        else:
            cells.append(Cell(inner := quoted.replace('""', '"'), inner, is_quoted=True))
        if end != delimiter:
            return cells
        position = found.end()
    return None


def _split_plainly(text: str, delimiter: str) -> list[Cell]:
    return [Cell(cell.strip(), cell) for cell in text.removesuffix("\n").split(delimiter)]


def _quote_fault(line: Line) -> str:
    escaped = ", not as \\\" (in R, qmethod='double')" if '\\"' in line.text else ""
    return _STRAY_QUOTE + escaped


def width_of(cells: Sequence[Cell]) -> int:
    """The number of cells up to the last that is filled."""
    return max((column for column, cell in enumerate(cells, 1) if cell.text), default=0)


def has_width(cells: Sequence[Cell], width: int) -> bool:
    return len(cells) >= width and not any(cell.text for cell in cells[width:])


class _Lines:
    """Lines that can be put back, and the quoted reading of the row that starts at one."""

    def __init__(self, lines: Iterable[Line], delimiter: str) -> None:
        self._lines = iter(lines)
        self._delimiter = delimiter
        self._unread: deque[Line] = deque()
        self._unclosed_until = 0
        self._damage: PinrunError | None = None  # met by `peek`, and due after the lines before it

    def take(self) -> Line | None:
        if self._damage and not self._unread:
            raise self._damage
        return self._unread.popleft() if self._unread else next(self._lines, None)

    def put_back(self, lines: Sequence[Line]) -> None:
        self._unread.extendleft(reversed(lines))

    def peek(self, count: int) -> list[Line]:
        lines: list[Line] = []
        size = 0
        try:
            while len(lines) < count and size <= MAX_ROW_CHARACTERS and (line := self.take()):
                lines.append(line)
                size += len(line.text)
        except PinrunError as error:
            self._damage = error
        self.put_back(lines)
        return lines

    def quoted(self, first: Line) -> tuple[list[Line], list[Cell] | None]:
        """The lines of a row, and its cells. A row whose quotes do not pair is one line."""
        is_open = _open_row(self._delimiter).fullmatch
        cells = split_cells(first.text, self._delimiter)
        if cells is not None or first.number < self._unclosed_until or not is_open(first.text):
            return [first], cells
        span, size = [first], len(first.text)
        while size <= MAX_ROW_CHARACTERS and len(span) < MAX_ROW_LINES and (line := self.take()):
            span.append(line)
            size += len(line.text)
            if not is_open(f'"{line.text}'):
                inner = "".join(each.text.removesuffix("\n") + each.end for each in span[:-1])
                cells = split_cells(inner + line.text, self._delimiter)
                break
        if cells is not None:
            return span, cells
        # A quote that opens on any of these lines would end as this one did. Following each of
        # them anew would take quadratic time.
        self._unclosed_until = span[-1].number
        self.put_back(span[1:])
        return [first], None


class TableText:
    """The rows of delimited text, from its header on.

    Spreadsheets put quotes around some cells of a tab-separated file. Many data sets never do, and
    their quote marks are text. With `"auto"`, the rows that only one reading fits decide. Unless
    `look_ahead`, these are only the rows so far: the writer of a pipe may be awaiting an answer.
    """

    def __init__(
        self, lines: Iterable[Line], delimiter: str, name: str, quoting: Quoting, look_ahead: bool
    ) -> None:
        self.width = 0  # the reader of a header sets it
        self._lines = _Lines(lines, delimiter)
        self._delimiter = delimiter
        self._name = name
        self._quoting = "csv" if quoting == "auto" and delimiter != "\t" else quoting
        self._may_warn = quoting == "auto"
        self._sample_lines = _SAMPLE_LINES if look_ahead else 0
        self._sampled_until = 0
        self._votes: Counter[str] = Counter()

    def __iter__(self) -> Iterator[Row]:
        while first := self._lines.take():
            if self._quoting == "auto" and self._has_opening_quote(first):
                self._judge(first)
            if self._quoting == "none":
                yield Row(first.number, _split_plainly(first.text, self._delimiter), first.fault)
                continue
            span, cells = self._lines.quoted(first)
            if cells is not None and len(span) > 1 and self._are_rows(span):
                if has_width(cells, self.width):
                    self._warn(first, f"quotes join {len(span)} lines that each look like a row")
                else:
                    self._lines.put_back(span[1:])
                    span, cells = [first], None
            faults = (line.fault for line in span if line.fault)
            fault = next(faults, _quote_fault(first) if cells is None else None)
            yield Row(first.number, cells or _split_plainly(first.text, self._delimiter), fault)

    def ahead(self) -> Iterator[list[Cell]]:
        """The cells of the next rows, which stay to be read. None in a pipe."""
        lines = _Lines(self._lines.peek(self._sample_lines), self._delimiter)
        while line := lines.take():
            cells = None if self._quoting == "none" else lines.quoted(line)[1]
            yield cells or _split_plainly(line.text, self._delimiter)

    def _judge(self, first: Line) -> None:
        if first.number <= self._sampled_until:
            return
        span, _ = self._lines.quoted(first) if self.width else ([first], None)
        sample = [*span, *self._lines.peek(self._sample_lines if self.width else 0)]
        self._lines.put_back(span[1:])
        self._sampled_until = sample[-1].number
        lines, votes = _Lines(sample, self._delimiter), self._votes
        while line := lines.take():
            if self._has_opening_quote(line):
                votes[self._vote(*lines.quoted(line))] += 1
        for_none = votes["none"] + votes["joins"]
        if for_none > votes["csv"]:
            self._quoting = "none"
            if votes["none"] <= votes["csv"] + votes["both"]:
                self._warn(first, "quote marks are kept as text, but could be quoting")
        elif votes["csv"]:
            self._quoting = "csv"
        elif votes["both"]:
            self._warn(first, "quotes around a cell are dropped, but could be part of its text")

    def _vote(self, span: list[Line], cells: list[Cell] | None) -> str:
        """Which reading a row speaks for."""
        if not self.width:  # a quoted header
            return "neither" if cells is None else "csv"
        if cells is None or not has_width(cells, self.width):
            return "none" if self._are_rows(span) else "neither"
        if not self._are_rows(span):
            return "csv"
        if len(span) > 1:
            return "joins"
        return "csv" if '""' in span[0].text else "both"

    def _are_rows(self, lines: Iterable[Line]) -> bool:
        """Whether each line is a whole row, if quote marks are text."""
        rows = (_split_plainly(line.text, self._delimiter) for line in lines if line.text.strip())
        return self.width > 1 and all(has_width(cells, self.width) for cells in rows)

    def _has_opening_quote(self, line: Line) -> bool:
        cells = line.text.split(self._delimiter) if '"' in line.text else ()
        return any(cell.lstrip(" ").startswith('"') for cell in cells)

    def _warn(self, line: Line, doubt: str) -> None:
        if self._may_warn:
            self._may_warn = False
            warn(
                f"{self._name}, line {line.number}: {doubt}; --quoting (in Python, quoting=) "
                "decides: 'none' if quote marks are text, 'csv' if they enclose cells"
            )
