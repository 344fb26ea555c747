"""What one cell holds: a missing value, one of NumPy's or pandas' values, or a list as text."""

import ast
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Self

from _pinrun import checks
from _pinrun.errors import InputError
from _pinrun.strict_json import MAX_DEPTH, Json, NestingError, json_form, parse_json

# As R, pandas, SQL exports, Excel, SAS and Stata write them; compared in lower case.
_MARKS = frozenset(
    ["", "na", "n/a", "nan", "nat", "<na>", "none", "null", "(null)", "\\n", "#n/a", "."]
)

_NUMBER = re.compile(r"\s*[+-]?(\d{1,18}(\.\d*)?|\.\d+)([eE][+-]?\d+)?\s*", re.ASCII)
_STRING = r"""(?:'(?:[^'\\\n]++|\\.)*+'|"(?:[^"\\\n]++|\\.)*+")"""
_SCALAR = rf"{_STRING}|[\w.+-]++"
_TOKEN = re.compile(
    rf"\s*+(?:np\.\w++\((?P<wrapped>{_SCALAR})\)|(?P<mark>c?\(|[][{{}}),:])|(?P<scalar>{_SCALAR}))"
)
_AS_JSON = {"c(": "[", "(": "[", ")": "]", "True": "true", "False": "false"}
_AS_JSON |= dict.fromkeys(["None", "nan", "NaN", "NA"], "null")
_ODD_ESCAPE = re.compile(r"""\\[^\\'"nrtxuU]""")

# A spreadsheet runs a cell that starts with one of -+=@, but for a dash or a signed number.
_HARMLESS = r"(-|[+-][0-9.,]*[0-9]\.?([eE][+-]?[0-9]+)?%?)\s*\Z"
_FORMULA = re.compile(rf"[\t\r]|\s*+(?!{_HARMLESS})[-+=@\uff0d\uff0b\uff1d\uff20]")


class BadCell(str):
    """The text of a cell that has no value to read. It spoils its row only if it is used."""

    __slots__ = ("fault",)
    fault: str

    @classmethod
    def of(cls, text: str, fault: str) -> Self:
        cell = cls(text)
        cell.fault = fault
        return cell


class ClassName(str):
    """The name of a label that is stored as a code, with the names of all its column's codes."""

    __slots__ = ("code", "names")
    code: int
    names: Sequence[str]

    @classmethod
    def of(cls, code: int, names: Sequence[str]) -> Self:
        name = cls(names[code])
        name.code, name.names = code, names
        return name


def escape_formula(text: str) -> str:
    """A cell for a CSV or TSV file. After an apostrophe, a spreadsheet takes it as text."""
    return f"'{text}" if _FORMULA.match(text) else text


def unescape_formula(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text, 1) else text


def is_null(value: object) -> bool:
    """Whether a value is `None`, NaN, or pandas' or NumPy's `NA` or `NaT`."""
    return value is None or checks.is_missing(value)


def is_missing(value: object) -> bool:
    """Whether a value is null, or some tool's text for that. Not for free text."""
    return value.strip().lower() in _MARKS if isinstance(value, str) else is_null(value)


def plain(value: object) -> object:
    """A data frame's value in Python's own types, with `None` for nulls and text for dates.

    Whatever else it meets is left for the field's own check to refuse.
    """
    try:
        return _plain(value, MAX_DEPTH)
    except NestingError:  # it may contain itself
        return value


def _plain(value: object, depth: int) -> object:
    if type(value) in (str, int, bool):
        return value
    if depth < 0:
        raise NestingError
    match value := json_form(value):
        case Mapping():
            return {key: _plain(member, depth - 1) for key, member in value.items()}
        case list() | tuple():
            return [_plain(member, depth - 1) for member in value]
    return None if is_null(value) else value


def number_in(value: object) -> int | float | None:
    """The number that a value is or spells, if any. `2.0` is the integer 2."""
    if isinstance(value, str) and _NUMBER.fullmatch(value):
        value = float(value) if re.search("[.eE]", value) else int(value)
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return int(value) if isinstance(value, float) and value.is_integer() else value


def parse_cell(text: str, name: str) -> Json:
    """A list or an object that is written as JSON, or as Python, NumPy or R print one."""
    try:
        return parse_json(text, name)
    except InputError:
        with suppress(SyntaxError, ValueError):
            return parse_json(_printed_as_json(text.rstrip()), name)
        raise


def _printed_as_json(text: str) -> str:
    """Not `literal_eval` of the whole, which reads NumPy's `['a' 'b']` as `['ab']`."""
    parts: list[str] = []
    position = 0
    while position < len(text):
        if not (found := _TOKEN.match(text, position)):
            raise ValueError(text[position])
        position, token = found.end(), found["wrapped"] or found["mark"] or found["scalar"]
        if token[0] in "'\"":
            if _ODD_ESCAPE.search(token.replace("\\\\", "")):
                raise ValueError(token)
            token = json.dumps(ast.literal_eval(token))
        token = _AS_JSON.get(token, token)
        if parts and parts[-1] == "," and token in ("]", "}"):
            parts.pop()
        elif parts and parts[-1] not in ("[", "{", ",", ":") and not found["mark"]:
            parts.append(",")
        parts.append(token)
    return "".join(parts)
