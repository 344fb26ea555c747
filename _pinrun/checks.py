"""Checks of arguments. Each returns the value that it accepted and never guesses at another."""

import difflib
import math
import numbers
import os
import re
import reprlib
from collections.abc import Collection
from pathlib import Path
from typing import TypeAlias, TypeVar

from _pinrun.errors import InputError, InputTypeError

StrPath: TypeAlias = str | os.PathLike[str]

_Choice = TypeVar("_Choice", bound=str)
_SURROGATE = re.compile("[\ud800-\udfff]")


def brief(value: object) -> str:
    """A `repr` that is short enough for a message, whatever the user passed."""
    try:
        return reprlib.repr(value)
    except ValueError:  # an integer with more digits than Python will print
        return "a huge integer"


def suggestion(word: str, known: Collection[str]) -> str:
    """The end of a message about an unknown word: its likely spelling, or what is known."""
    by_folded = {name.casefold(): name for name in known}
    if close := difflib.get_close_matches(word[:100].casefold(), by_folded, n=1):
        return f"did you mean {by_folded[close[0]]!r}?"
    return f"expected one of {', '.join(map(repr, known))}"


def require_text(name: str, value: object) -> str:
    """A string that has a UTF-8 form."""
    if not isinstance(value, str):
        raise InputTypeError(f"{name} must be a string, not {brief(value)}")
    if not value.isascii() and (found := _SURROGATE.search(value)):
        raise InputError(
            f"{name} has a lone surrogate, U+{ord(found[0]):04X}, at character {found.start()}; "
            "the text was probably cut in the middle of an emoji"
        )
    return value


def require_bool(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise InputTypeError(f"{name} must be True or False, not {brief(value)}")
    return value


def require_int(name: str, value: object, *, minimum: int = 0, maximum: int | None = None) -> int:
    """An integer, NumPy's included, in an inclusive range. A boolean is not one."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise InputTypeError(f"{name} must be an integer, not {brief(value)}")
    number = int(value)
    if number < minimum or (maximum is not None and number > maximum):
        span = f"at least {minimum}" if maximum is None else f"from {minimum} to {maximum}"
        raise InputError(f"{name} must be {span}, not {brief(number)}")
    return number


def require_float(
    name: str,
    value: object,
    *,
    above: float = -math.inf,
    minimum: float = -math.inf,
    below: float = math.inf,
    maximum: float = math.inf,
) -> float:
    """A finite number. `above` and `below` exclude their bound; the other two include it."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise InputTypeError(f"{name} must be a number, not {brief(value)}")
    try:
        number = float(value)
    except OverflowError:
        number = math.inf
    if not (above < number < below and minimum <= number <= maximum):
        bounds = {">": above, ">=": minimum, "<": below, "<=": maximum}
        rules = [f"{sign} {bound:g}" for sign, bound in bounds.items() if math.isfinite(bound)]
        raise InputError(f"{name} must be {' and '.join(['finite', *rules])}, not {brief(value)}")
    return number


def require_choice(name: str, value: object, choices: Collection[_Choice]) -> _Choice:
    for choice in choices:
        if isinstance(value, str) and value == choice:
            return choice
    raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {brief(value)}")


def require_path(name: str, value: object) -> Path:
    text = os.fspath(value) if isinstance(value, str | os.PathLike) else None
    if not isinstance(text, str):
        raise InputTypeError(f"{name} must be a path, not {brief(value)}")
    if not text or "\0" in text:
        raise InputError(f"{name} is not a usable path: {brief(text)}")
    return Path(text)
