"""Cutting delimited text into cells.

Not the `csv` module: its limit on a cell's size is process-wide and smaller than a long state, it
cannot tell a quoted cell's spaces from padding, and one unclosed quote swallows the rest of a file.
"""

import re
from collections import deque
from collections.abc import Iterator
from functools import cache

from _pinrun.rows.text_files import MAX_ROW_CHARACTERS, Line

DELIMITERS = ",;\t|"


@cache
def _cell(delimiter: str) -> re.Pattern[str]:
    other = re.escape(delimiter)
    return re.compile(rf' *+(?:"((?:[^"]++|"")*+)" *|(?!")([^{other}\n]*))({other}|\n?\Z)')


@cache
def _open_row(delimiter: str) -> re.Pattern[str]:
    """Whole cells, and then a quoted one that has not ended."""
    other = re.escape(delimiter)
    body = r'"(?:[^"]++|"")*+'
    return re.compile(rf'(?: *+(?:{body}" *|(?!")[^{other}\n]*){other})*+ *{body}')


def split_cells(text: str, delimiter: str) -> list[str] | None:
    """A row's cells, or `None` if its quotes do not pair. Spaces outside quotes are padding."""
    cells: list[str] = []
    position = 0
    while found := _cell(delimiter).match(text, position):
        quoted, bare, end = found.groups()
        cells.append(bare.strip() if quoted is None else quoted.replace('""', '"'))
        if end != delimiter:
            return cells
        position = found.end()
    return None


def split_rows(lines: Iterator[Line], delimiter: str) -> Iterator[tuple[Line, list[str]]]:
    """Each row's first line, which carries any fault, and its cells."""
    unread: deque[Line] = deque()

    def next_line() -> Line | None:
        return unread.popleft() if unread else next(lines, None)

    while first := next_line():
        cells = split_cells(first.text, delimiter)
        more: list[Line] = []
        if cells is None and _open_row(delimiter).fullmatch(first.text):
            size = len(first.text)
            while size <= MAX_ROW_CHARACTERS and (line := next_line()):
                more.append(line)
                size += len(line.text)
                if line.text.count('"') % 2:
                    break
            cells = split_cells("".join(line.text for line in [first, *more]), delimiter)
        if cells is None:
            unread.extendleft(reversed(more))
            fault = 'a cell opens a quote and does not end with one; inside quotes, write " as ""'
            yield Line(first.number, "", first.fault or fault), []
        else:
            faults = (line.fault for line in [first, *more] if line.fault)
            yield Line(first.number, "", next(faults, None)), cells
