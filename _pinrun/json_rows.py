"""Cutting a JSON array into the texts of its rows, so that it streams and a bad row stays alone."""

import re
from collections.abc import Iterator

from _pinrun.text_files import MAX_ROW_CHARACTERS, Line, too_long

_STRUCTURE = re.compile(r'[][{},"]')
_STRING_BODY = re.compile(r'(?:[^"\\\n]++|\\.)*+')


def split_json(pieces: Iterator[Line], *, array: bool) -> Iterator[Line]:
    """The members of an array; or, with `array` off, objects that each span several lines."""
    row = _Row()
    depth, row_depth = 0, int(array)
    closed = False
    for piece, text, mark in _marks(pieces):
        if closed:
            if (text + mark).strip():
                yield Line(piece.number, "", "there is more text after the array's closing ']'")
                return
            continue
        row.add(piece, text)
        opens, closes = mark in ("[", "{"), mark in ("]", "}")
        if depth < row_depth and opens:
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
        last = [line.number for line in row.take()] or [piece.number]
        yield Line(
            last[0], "", "the array is never closed; a bracket is missing or the file is cut"
        )
    yield from row.take()


def _marks(pieces: Iterator[Line]) -> Iterator[tuple[Line, str, str]]:
    """Each bracket or comma outside strings, with the text before it; "" marks a piece's end."""
    in_string = False
    carried = ""  # a backslash that a cut parted from what it escapes
    for piece in pieces:
        text, carried = carried + piece.text, ""
        start = position = 0
        while position < len(text):
            if in_string:
                body = _STRING_BODY.match(text, position)
                position = body.end() if body else position
                if text[position:] == "\\":
                    text, carried = text[:position], "\\"
                # A string ends at its line's end at the latest, which contains a missing quote.
                in_string = position == len(text)
                position += 1
            elif found := _STRUCTURE.search(text, position):
                position = found.end()
                in_string = found[0] == '"'
                if not in_string:
                    yield piece, text[start : found.start()], found[0]
                    start = position
            else:
                break
        yield piece, text[start:], ""


class _Row:
    """The text of one row as it arrives, dropped as soon as it is known to be bad."""

    def __init__(self) -> None:
        self._clear()

    def _clear(self) -> None:
        self._parts: list[str] = []
        self._size = self._first_line = 0
        self._fault: str | None = None

    def add(self, piece: Line, text: str) -> None:
        if not self._first_line and not text.strip():
            return
        self._first_line = self._first_line or piece.number
        self._size += len(text)
        self._fault = too_long() if self._size > MAX_ROW_CHARACTERS else self._fault or piece.fault
        if not self._fault:
            self._parts.append(text)

    def take(self) -> Iterator[Line]:
        if self._first_line:
            yield Line(self._first_line, "".join(self._parts), self._fault)
        self._clear()
