"""Cutting a JSON array into the texts of its rows: it streams, and a bad row stays alone."""

import re
from collections.abc import Iterator

from _pinrun.errors import InputError
from _pinrun.rows.text_files import MAX_ROW_CHARACTERS, Line, too_long

_STRUCTURE = re.compile(r'[][{},"]')
_STRING_BODY = re.compile(r'(?:[^"\\\n]++|\\.)*+')
_OPEN_STRING = '"'


def split_json(pieces: Iterator[Line], name: str, *, array: bool) -> Iterator[Line]:
    """The members of an array; or, with `array` off, objects that each span several lines."""
    row = _Row()
    depth, row_depth = 0, int(array)
    closed = False
    for piece, text, mark in _marks(pieces):
        if closed:
            if (text + mark).strip():
                raise InputError(f"{name}, line {piece.number}: there is more after the array")
            continue
        if row.is_given_up_at(piece):
            depth = row_depth
            yield from row.take()
        row.add(piece, text)
        opens, closes = mark in ("[", "{"), mark in ("]", "}")
        if mark == _OPEN_STRING:
            row.broken_on = piece.number
        elif depth < row_depth and opens:
            depth += 1
        elif depth == row_depth and (mark == "," or (array and mark == "]")):
            closed = mark == "]"
            yield from row.take()
        else:
            row.add(piece, mark)
            depth = max(depth + opens - closes, row_depth) if opens or closes else depth
            if closes and depth == 0:
                yield from row.take()
    if array and not closed:
        raise InputError(
            f"{name}, line {row.first_line or piece.number}: the array never ends; a quote or a "
            "bracket is missing from here on, or the file is cut"
        )
    yield from row.take()


def _marks(pieces: Iterator[Line]) -> Iterator[tuple[Line, str, str]]:
    """Each bracket or comma outside strings, with the text before it.

    The rest of a piece is marked "", or `_OPEN_STRING` if its line ends inside a string.
    """
    in_string = False
    carried = ""  # a backslash that a cut parted from what it escapes
    for piece in pieces:
        text, carried, last = carried + piece.text, "", ""
        start = position = 0
        while position < len(text):
            if in_string:
                body = _STRING_BODY.match(text, position)
                position = body.end() if body else position
                if text[position:] == "\\":
                    text, carried = text[:position], "\\"
                in_string = position == len(text)
                if not in_string and text[position] != '"':
                    last = _OPEN_STRING
                position += 1
            elif found := _STRUCTURE.search(text, position):
                position = found.end()
                in_string = found[0] == '"'
                if not in_string:
                    yield piece, text[start : found.start()], found[0]
                    start = position
            else:
                break
        yield piece, text[start:], last


class _Row:
    """The text of one row as it arrives, dropped as soon as it is known to be bad."""

    def __init__(self) -> None:
        self._clear()

    def _clear(self) -> None:
        self._parts: list[str] = []
        self._size = self.first_line = self.broken_on = self._indent = 0
        self._fault: str | None = None

    def add(self, piece: Line, text: str) -> None:
        if not self.first_line:
            if not text.strip():
                return
            self.first_line, self._indent = piece.number, piece.text.find("{", 0, 100)
        self._size += len(text)
        self._fault = too_long() if self._size > MAX_ROW_CHARACTERS else self._fault or piece.fault
        if not self._fault:
            self._parts.append(text)

    def is_given_up_at(self, piece: Line) -> bool:
        """After a lost quote the brackets mean nothing, so the layout says where rows start."""
        if not 0 < self.broken_on < piece.number:
            return False
        start = piece.text[: self._indent + 1].lstrip()
        return start == "{" or start.rstrip() == "]"

    def take(self) -> Iterator[Line]:
        if self.first_line:
            yield Line(self.first_line, "".join(self._parts), self._fault)
        self._clear()
