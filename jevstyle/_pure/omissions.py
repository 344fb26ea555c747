"""A state with each of its lines, sentences or fields left out in turn."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, TypeAlias

import attrs

from _pinrun.checks import require_choice, require_int
from _pinrun.errors import InputError
from _pinrun.strict_json import Json, dump_json, require_json
from jevstyle._pure.budget import require_short

Unit: TypeAlias = Literal["line", "sentence", "field"]
_Path: TypeAlias = tuple[str | int, ...]

_UNITS: tuple[Unit, ...] = ("line", "sentence", "field")
_ENDS = {
    "line": re.compile(r"[\r\n]+"),
    # A full stop inside "3.50" or "example.org" has no space after it. Chinese has none at all.
    "sentence": re.compile(r"""[\r\n]+|[.!?\u2026]["')\]\u201d\u2019]?\s+|[\u3002\uff01\uff1f]+"""),
}


@attrs.frozen
class Omission:
    """One part of a state, and the `rest` of the state."""

    where: str
    text: str
    rest: Json


def omissions(state: object, by: Unit | None, max_parts: int) -> list[Omission]:
    """Past `max_parts`, neighbours are left out together, so the work stays linear in the state."""
    max_parts = require_int("max_parts", max_parts, minimum=1)
    unit = None if by is None else require_choice("by", by, _UNITS)
    require_short("the state", state)
    written = require_json("the state", state)
    is_text = isinstance(written, str)
    if unit is not None and is_text == (unit == "field"):
        fitting = "'line' or 'sentence' for a text" if is_text else "'field' for a record or a list"
        raise InputError(f"by must be {fitting}, not {unit!r}")
    if isinstance(written, str):
        unit = unit or ("line" if len(_spans(written, "line")) > 1 else "sentence")
        return list(_of_text(written, unit, max_parts))
    return list(_of_fields(written, max_parts))


def _runs(count: int, most: int) -> list[range]:
    runs = min(count, most)
    return [range(i * count // runs, (i + 1) * count // runs) for i in range(runs)]


def _spans(text: str, unit: Unit) -> list[tuple[int, int]]:
    """Where each part that is not blank starts and ends, with the space that follows it."""
    ends = [match.end() for match in _ENDS[unit].finditer(text)]
    spans = zip([0, *ends], [*ends, len(text)], strict=True)
    return [(start, end) for start, end in spans if text[start:end].strip()]


def _of_text(text: str, unit: Unit, max_parts: int) -> Iterator[Omission]:
    spans = _spans(text, unit)

    def number(index: int) -> int:  # lines as an editor counts them, blank ones included
        return len(re.findall(r"\r\n?|\n", text[: spans[index][0]])) if unit == "line" else index

    for run in _runs(len(spans), max_parts):
        start, end = spans[run[0]][0], spans[run[-1]][1]
        first, last = number(run[0]) + 1, number(run[-1]) + 1
        where = f"{unit} {first}" if len(run) == 1 else f"{unit}s {first} to {last}"
        ends_the_text = end == len(text) and not text[-1].isspace()
        rest = text[:start].rstrip() if ends_the_text else text[:start] + text[end:]
        yield Omission(where, text[start:end].strip(), rest)


def _fields(value: Json, path: _Path = ()) -> Iterator[tuple[_Path, Json]]:
    """Objects are opened at any depth. A list's items, such as a chat's messages, stay whole."""
    if isinstance(value, Mapping) and value:
        for key, member in value.items():
            yield from _fields(member, (*path, key))
    elif isinstance(value, list) and value:
        yield from (((*path, index), item) for index, item in enumerate(value))
    elif path:
        yield path, value


def _without(value: Json, gone: set[_Path], path: _Path = ()) -> Json:
    if isinstance(value, Mapping):
        kept = {key: member for key, member in value.items() if (*path, key) not in gone}
        return {key: _without(member, gone, (*path, key)) for key, member in kept.items()}
    if isinstance(value, list):
        return [item for index, item in enumerate(value) if (*path, index) not in gone]
    return value


def _spelled(path: Sequence[str | int]) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return "".join(steps).removeprefix(".")


def _of_fields(state: Json, max_parts: int) -> Iterator[Omission]:
    fields = list(_fields(state))
    for run in _runs(len(fields), max_parts):
        paths, values = zip(*(fields[index] for index in run), strict=True)
        where = _spelled(paths[0]) + (f" to {_spelled(paths[-1])}" if len(run) > 1 else "")
        text = "\n".join(each if isinstance(each, str) else dump_json(each) for each in values)
        yield Omission(where, text, _without(state, set(paths)))
