"""JSON without the standard library's leniency, and typed access to what it parses to."""

import collections
import dataclasses
import datetime
import json
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from collections.abc import Set as AbstractSet
from contextlib import contextmanager
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any, NoReturn, TypeVar
from uuid import UUID

import attrs
import numpy as np
from typing_extensions import TypeAliasType

from _pinrun.checks import is_missing, is_named_series, plain, require_text, short_repr, suggestion
from _pinrun.errors import FormatError, InputError, InputTypeError

# A named alias, unlike a string, lets `typing.get_type_hints` work wherever it is used.
Json = TypeAliasType(
    "Json", "bool | int | float | str | Sequence[Json] | Mapping[str, Json] | None"
)

MAX_DEPTH = 128

_T = TypeVar("_T")


class NestingError(InputError):
    """Arrays and objects are nested too deeply."""


class NonFiniteNumberError(InputError):
    """NaN, an infinity, or a number too large for a float."""


class RepeatedKeys(dict[str, Json]):
    """An object that had a key twice. It keeps every value, and `require_json` refuses it."""

    def __init__(self, pairs: Sequence[tuple[str, Json]]) -> None:
        keys, values = zip(*pairs, strict=True)
        super().__init__(zip(distinct(keys), values, strict=True))
        self.repeated = {key for key, count in collections.Counter(keys).items() if count > 1}

    def refuse(self, name: str) -> NoReturn:
        key = short_repr(min(self.repeated))
        raise InputError(f"{name}: the key {key} appears twice in one object; keep one")


def members(pairs: Sequence[tuple[str, Json]]) -> dict[str, Json]:
    """An `object_pairs_hook`: `json` itself would keep only the last value of a repeated key."""
    return unique if len(unique := dict(pairs)) == len(pairs) else RepeatedKeys(pairs)


def distinct(names: Sequence[str]) -> list[str]:
    """A name that comes again gets a number, as in pandas: `note`, `note.1`."""
    taken, counts = set(names), dict.fromkeys(names, 0)
    numbered = []
    for name in names:
        new = name
        while counts[name] and new in taken:
            new = f"{name}.{counts[name]}"
            counts[name] += new in taken
        counts[name] += 1
        taken.add(new)
        numbered.append(new)
    return numbered


@contextmanager
def decoding(name: str, max_depth: int = MAX_DEPTH) -> Iterator[None]:
    """Turn the errors of `json` into ours."""
    try:
        yield
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " if "\n" in error.doc.rstrip() else ""
        cause = error.msg.removesuffix(" at")
        raise InputError(f"{name} is not JSON: {cause} at {line}column {error.colno}") from None
    except ValueError:  # Python's limit on the digits of an integer
        raise NonFiniteNumberError(f"{name} has a huge integer, not a finite number") from None
    except RecursionError:
        raise NestingError(f"{name} is nested more than {max_depth} levels deep") from None


def parse_json(text: str, name: str = "the JSON text", *, max_depth: int = MAX_DEPTH) -> Json:
    """Parse, refusing repeated keys, non-finite numbers, lone surrogates and deep nesting."""
    with decoding(name, max_depth):
        value = json.loads(text, object_pairs_hook=members)
    return require_json(name, value, max_depth=max_depth)


def json_form(value: object) -> object:
    """What JSON would call a date, a record, an array or the like. Its members stay as they are.

    A value that has no such form, or needs none, is returned itself.
    """
    if type(value) in (str, int, float, bool, list, dict) or is_missing(value):
        return value
    match value := plain(value):
        case Enum():
            return json_form(value.value)
        case datetime.date() | datetime.time():
            return value.isoformat()
        case UUID() | Decimal() | PurePath() | datetime.timedelta():
            return str(value)
        case np.ndarray() | collections.deque():
            return list(value)
        case AbstractSet():
            return sorted(value, key=repr)  # its own order differs from run to run
        case Mapping() | type():
            return value
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if attrs.has(kind := type(value)):
        return {field.name: getattr(value, field.name) for field in attrs.fields(kind)}
    return _foreign_form(value)


def _foreign_form(value: Any) -> object:
    """Of the libraries that we do not import: a pydantic model, or a row of a pandas table."""
    kind = type(value)
    if hasattr(kind, "model_dump"):  # which leaves out its secrets and its excluded fields
        try:
            return value.model_dump(mode="json")
        except (ValueError, RuntimeError):  # it has a field of a type that only we may know
            return value.model_dump()
    if hasattr(kind, "get_secret_value"):
        return str(value)  # asterisks
    if is_named_series(value) and value.index.is_unique:
        return dict(value.items())
    return value


def require_json(name: str, value: object, *, max_depth: int = MAX_DEPTH) -> Json:
    """A copy of a value in its `json_form`, made of lists and dicts. `{}` has depth 1."""

    def copy(item: object, where: str, depth_left: int) -> Json:
        if isinstance(item := json_form(item), str):
            return require_text(where, item)
        if item is None or isinstance(item, bool):
            return item
        if isinstance(item, int | float):
            if abs(item) <= 1.7976931348623157e308:  # false for NaN; exact for huge integers
                return item
            raise NonFiniteNumberError(f"{where} is {short_repr(item)}, not a finite number")
        if is_missing(item):
            raise InputError(f"{where} is missing ({short_repr(item)}); write it as None")
        if not isinstance(item, list | tuple | Mapping):
            raise InputTypeError(f"{where} is of type {type(item).__name__}, which is not JSON")
        if depth_left == 0:
            raise NestingError(f"{name} is nested more than {max_depth} levels deep")
        if not isinstance(item, Mapping):
            return [copy(member, f"{where}[{i}]", depth_left - 1) for i, member in enumerate(item)]
        if not isinstance(item, RepeatedKeys):  # two keys of a dict may have one JSON form
            keys = (require_text(f"a key of {where}", json_form(key)) for key in item)
            item = members(list(zip(keys, item.values(), strict=True)))
        if isinstance(item, RepeatedKeys):
            item.refuse(name)
        return {
            key: copy(each, f"{where}.{key[:40]}", depth_left - 1) for key, each in item.items()
        }

    return copy(value, name, max_depth)


def dump_json(value: Json, *, indent: int | None = None) -> str:
    """JSON as we write it: non-ASCII kept, key order kept, never NaN."""
    return json.dumps(value, ensure_ascii=False, allow_nan=False, indent=indent)


class Fields:
    """A JSON object from a model's file. A missing or mistyped field is a named `FormatError`."""

    def __init__(self, value: object, where: str, prefix: str = "") -> None:
        if not isinstance(value, Mapping):
            subject = f"{where}: {prefix.rstrip('.')}" if prefix else where
            raise FormatError(f"{subject} must be a JSON object, not {short_repr(value)}")
        self.raw: Mapping[str, Json] = value
        self.where = where
        self._prefix = prefix

    @classmethod
    def parse(cls, data: bytes, where: str) -> "Fields":
        """Read a file's bytes: UTF-8, with or without a byte-order mark."""
        try:
            return cls(parse_json(data.decode("utf-8-sig"), where), where)
        except UnicodeDecodeError as error:
            raise FormatError(f"{where} is not UTF-8 text (byte {error.start})") from None
        except InputError as error:
            raise FormatError(str(error)) from None

    def has(self, key: str) -> bool:
        """Whether the field is present and not null."""
        return self.raw.get(key) is not None

    def refuse(self, key: str, wanted: str) -> NoReturn:
        found = f"not {short_repr(self.raw[key])}" if key in self.raw else "but is missing"
        raise FormatError(f"{self.where}: {self._prefix}{key} must be {wanted}, {found}")

    def _typed(self, key: str, kind: type[_T], wanted: str) -> _T:
        value = self.raw.get(key)
        return value if type(value) is kind else self.refuse(key, wanted)

    def text(self, key: str) -> str:
        return self._typed(key, str, "a string")

    def flag(self, key: str) -> bool:
        return self._typed(key, bool, "true or false")

    def integer(self, key: str, *, minimum: int = 0) -> int:
        wanted = f"an integer of at least {minimum}"
        value = self._typed(key, int, wanted)
        return value if value >= minimum else self.refuse(key, wanted)

    def number(self, key: str, *, above: float = -math.inf) -> float:
        value = self.raw.get(key)
        if isinstance(value, bool) or not isinstance(value, int | float) or not value > above:
            self.refuse(key, "a number" if above == -math.inf else f"a number above {above:g}")
        return float(value)

    def choice(self, key: str, *allowed: _T) -> _T:
        """The field, which must equal one of `allowed` in value and in type."""
        value = self.raw.get(key)
        for option in allowed:
            if type(value) is type(option) and value == option:
                return option
        self.refuse(key, " or ".join(json.dumps(option) for option in allowed))

    def array(self, key: str) -> Sequence[Json]:
        value = self.raw.get(key)
        return value if isinstance(value, list) else self.refuse(key, "an array")

    def child(self, key: str) -> "Fields":
        if not isinstance(self.raw.get(key), Mapping):
            self.refuse(key, "an object")
        return Fields(self.raw[key], self.where, f"{self._prefix}{key}.")

    def children(self, key: str) -> "list[Fields]":
        """An array of objects."""
        return [
            Fields(item, self.where, f"{self._prefix}{key}[{index}].")
            for index, item in enumerate(self.array(key))
        ]

    def only(self, known: Collection[str]) -> None:
        """Refuse fields other than these, for the formats that are ours."""
        for key in self.raw:
            if key not in known:
                raise FormatError(
                    f"{self.where}: unknown field {self._prefix}{key}; {suggestion(key, known)}"
                )
