"""One spelling for a cell, so that a model reads the same from every kind of table.

A CSV file has only text, a data frame has types, and one missing value turns its integers into
floats. So each cell is first written as text, and then read as the JSON value that it spells.
"""

import datetime
import re
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal

from _pinrun.errors import InputError
from _pinrun.rows.cells import parse_cell, unescape_formula
from _pinrun.strict_json import MAX_DEPTH, NestingError, dump_json

# Not `007`, `+49` or `2310009E13`, which are codes.
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,39})(\.\d{1,40})?([eE][+-]\d{1,2})?", re.ASCII)
# Version 3.10 is not 3.1, but a price of 19.90 is 19.9. Only its column's name can tell them apart.
_ENDS_IN_ZERO = re.compile(r"\d{1,40}\.\d{0,40}[1-9]0{1,40}", re.ASCII)
_CODE_HEADER = re.compile(
    r"(?<![a-z])(version|release|revision|build|section|chapter|clause|code|id|icd)(?![a-z])"
)
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d[-+:.\dZ]*", re.ASCII)
_WORDS = {"true": True, "True": True, "TRUE": True, "false": False, "False": False, "FALSE": False}


def as_text(cell: object) -> object:
    """A cell that a model reads alone: text, unless it is a list or an object."""
    value = _scalar(cell, is_code=True)
    return dump_json(value) if isinstance(value, int | float) else _nested(value)


def as_member(cell: object, header: str) -> object:
    """A cell that a model reads with others, in a JSON object. `None` if it is missing."""
    words = re.sub("(?<=[a-z])(?=[A-Z])", " ", header).lower()
    value = _scalar(cell, is_code=bool(_CODE_HEADER.search(words)))
    if isinstance(value, str) and value.startswith(("[", "{")):
        with suppress(InputError):
            value = parse_cell(value, "a cell")
    return None if value in ("", "NaN") else _nested(value)


def _nested(value: object, depth: int = 0) -> object:
    """Arrow gives an object the keys of all rows, as nulls, and a list the widest number type."""
    if depth > MAX_DEPTH:
        raise NestingError
    if isinstance(value, Mapping):
        return {key: _nested(each, depth + 1) for key, each in value.items() if each is not None}
    if isinstance(value, list):
        return [_nested(each, depth + 1) for each in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _scalar(cell: object, *, is_code: bool) -> object:
    if isinstance(cell, float):
        cell = repr(cell)
    if not isinstance(cell, str):
        return cell
    text = unicodedata.normalize("NFC", unescape_formula(cell).replace("\r\n", "\n").strip())
    if _NUMBER.fullmatch(text) and not (is_code and _ENDS_IN_ZERO.fullmatch(text)):
        number = Decimal(text)
        if number != int(number):  # spreadsheets and CSV parsers differ in a float's last digits
            number = Decimal(f"{number:.{max(12, number.adjusted() + 3)}g}")
        return int(number) if number == int(number) else float(number)
    if _TIMESTAMP.fullmatch(text):
        with suppress(ValueError):
            return datetime.datetime.fromisoformat(text).isoformat().removesuffix("T00:00:00")
    return _WORDS.get(text, text)
