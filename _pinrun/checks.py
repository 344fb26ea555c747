"""Checks of arguments. Each returns the value that it accepted and never guesses at another."""

import difflib
import math
import numbers
import os
import re
import reprlib
import sys
import warnings
from collections.abc import Collection, Iterable, Iterator, KeysView, Mapping, Sequence
from collections.abc import Set as AbstractSet
from decimal import Decimal
from functools import lru_cache
from pathlib import Path
from typing import TypeAlias, TypeVar

import numpy as np

from _pinrun.errors import FormatError, InputError, InputTypeError

StrPath: TypeAlias = str | os.PathLike[str]

_Choice = TypeVar("_Choice", bound=str)
_PACKAGES = ("_pinrun", "bio2nl_runtime", "dnaexport", "jevstyle")
_SURROGATE = re.compile("[\ud800-\udfff]")


def short_repr(value: object) -> str:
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


def warn(message: str) -> None:
    """Warn in the name of the user's own line, however deep in our packages this is called."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _PACKAGES:
        level, frame = level + 1, frame.f_back
    warnings.warn(message, stacklevel=level)


def require_pickle_version(version: object) -> None:
    if version != 1:
        raise FormatError("this model was pickled by a newer pinrun; upgrade to load it")


def fold(name: str) -> str:
    """A field's name without what people write differently: case, spaces, `-` and `_`."""
    return re.sub(r"[\s_-]", "", name[:100]).casefold()


def misspelling(word: str, known: Iterable[str]) -> str | None:
    """The known name of which a word is very likely a slip, for where other words are allowed."""
    return _closest(fold(word), tuple(known))


@lru_cache(maxsize=256)  # each row of a file has the same keys
def _closest(folded: str, known: tuple[str, ...]) -> str | None:
    # Short names are left out: `idx` is a field of its own, not a misspelt `id`.
    candidates = {fold(name): name for name in known if len(name) > 3}
    close = difflib.get_close_matches(folded, candidates, n=1, cutoff=0.8)
    return candidates[close[0]] if close else None


def refuse_misspelt(keys: Collection[object], known: Sequence[str]) -> None:
    """Let unknown keys pass, unless one looks like a known key that is absent."""
    absent = [name for name in known if name not in keys]
    for key in keys:
        if isinstance(key, str) and key not in known and (meant := misspelling(key, absent)):
            raise InputError(f"unknown field {short_repr(key)}; did you mean {meant!r}?")


def plain(value: object) -> object:
    """Python's own value for a NumPy scalar. Anything else is left as it is."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if isinstance(value, np.floating):
        return float(np.format_float_scientific(value))  # float32's 0.1 stays 0.1
    if isinstance(value, np.datetime64 | np.timedelta64) and not np.isnat(value):
        if isinstance(value.item(), int):  # finer than Python's times, and a bare count to NumPy
            value = value.astype(f"{value.dtype.kind}8[us]")
        return value.item()
    return value.item() if isinstance(value, np.generic) and not is_missing(value) else value


def is_missing(value: object) -> bool:
    """Whether it is NaN, or the mark for a missing value of NumPy or pandas. `None` is not."""
    if type(value).__name__ in ("NAType", "NaTType", "MaskedConstant"):
        return True
    if isinstance(value, Decimal):
        return value.is_nan()
    can_be_nan = isinstance(value, float | np.floating | np.datetime64 | np.timedelta64)
    return can_be_nan and bool(value != value)


def is_named_series(value: object) -> bool:
    """Whether it is a pandas Series with texts as its index, as a table's row is."""
    if not hasattr(type(value), "iloc") or hasattr(type(value), "columns"):
        return False
    return getattr(getattr(value, "index", None), "inferred_type", None) == "string"


def require_iterable(name: str, values: object, wanted: str | None = None) -> Iterator[object]:
    """The members of a list, array, column or generator, one by one and as Python's own values.

    What would silently give something else is refused: a text its characters, a mapping its keys,
    a table its column names, a set an order that differs from run to run. `wanted` rewords the
    start of that error.
    """
    kind = type(values)
    if hasattr(kind, "columns"):
        advice = "; pass one of its columns, or its rows"
    elif isinstance(values, AbstractSet) and not isinstance(values, KeysView):
        advice = "; a set has no order, so sort it"
    elif (
        isinstance(values, str | bytes | bytearray | memoryview | Mapping)
        or hasattr(kind, "__bytes__")  # Biopython's sequences and records
        or hasattr(kind, "model_dump")  # a pydantic model iterates over its fields
        or (isinstance(values, np.ndarray) and values.ndim == 0)
        or not isinstance(values, Iterable)
    ):
        advice = ""
    else:
        return map(plain, values.to_pylist() if hasattr(values, "to_pylist") else values)
    wanted = wanted or f"{name} must be a list, even of one"
    raise InputTypeError(f"{wanted}, not {short_repr(values)}{advice}")


def require_list(name: str, values: object) -> list[object]:
    """All that `require_iterable` gives."""
    return list(require_iterable(name, values))


def require_text(name: str, value: object) -> str:
    """A string that has a UTF-8 form."""
    if not isinstance(value, str):
        raise InputTypeError(f"{name} must be a string, not {short_repr(value)}")
    if not value.isascii() and (found := _SURROGATE.search(value)):
        raise InputError(
            f"{name} has a lone surrogate, U+{ord(found[0]):04X}, at character {found.start()}; "
            "the text was probably cut in the middle of an emoji"
        )
    return str.__str__(value)  # a subclass, such as an Enum, may print as something else


def require_bool(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InputTypeError(f"{name} must be True or False, not {short_repr(value)}")
    return bool(value)


def require_int(name: str, value: object, *, minimum: int = 0, maximum: int | None = None) -> int:
    """An integer, NumPy's included, in an inclusive range. A boolean is not one."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise InputTypeError(f"{name} must be an integer, not {short_repr(value)}")
    number = int(value)
    if number < minimum or (maximum is not None and number > maximum):
        span = f"at least {minimum}" if maximum is None else f"from {minimum} to {maximum}"
        raise InputError(f"{name} must be {span}, not {short_repr(number)}")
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
        raise InputTypeError(f"{name} must be a number, not {short_repr(value)}")
    try:
        number = float(value)
    except OverflowError:
        number = math.inf
    if not (above < number < below and minimum <= number <= maximum):
        bounds = {">": above, ">=": minimum, "<": below, "<=": maximum}
        rules = [f"{sign} {bound:g}" for sign, bound in bounds.items() if math.isfinite(bound)]
        raise InputError(
            f"{name} must be {' and '.join(['finite', *rules])}, not {short_repr(value)}"
        )
    return number


def require_choice(name: str, value: object, choices: Collection[_Choice]) -> _Choice:
    for choice in choices:
        if isinstance(value, str) and value == choice:
            return choice
    raise InputError(
        f"{name} must be one of {', '.join(map(repr, choices))}, not {short_repr(value)}"
    )


def require_path(name: str, value: object) -> Path:
    text = os.fspath(value) if isinstance(value, str | os.PathLike) else None
    if not isinstance(text, str):
        raise InputTypeError(f"{name} must be a path, not {short_repr(value)}")
    if not text or "\0" in text:
        raise InputError(f"{name} is not a usable path: {short_repr(text)}")
    return Path(text)
