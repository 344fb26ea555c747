"""Any number of a question's options at once: one noul for each, and one cell for all."""

import json
import operator
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from enum import Enum, Flag
from functools import cached_property, reduce

import attrs

from _pinrun.checks import short_repr, suggestion
from _pinrun.errors import InputError
from _pinrun.rows.cells import is_missing, number_in, parse_cell
from jevstyle._pure.questions.types import Choice, Noul, word

_SEPARATOR = re.compile(r"[,;|\n]")
_LIST = re.compile(r"""(c?\(|[\[{])\s*(["'\])}]|np\.|\d)""")
_NO_TAGS = ("none", "-", "set()", "frozenset()")


@attrs.frozen(slots=False)
class Tags:
    """Which of these options apply?

    Attributes:
        choice: The question and its options. `{}` in its text is where each option goes.
        collect: The `Flag`, or the kind of collection, that holds those that apply.
    """

    choice: Choice
    collect: Callable[..., object] = list

    @cached_property
    def names(self) -> tuple[str, ...]:
        options = zip(self.choice.names, self.choice.values, strict=True)
        return tuple(word(value) if isinstance(value, Enum) else name for name, value in options)

    @cached_property
    def nouls(self) -> dict[str, Noul]:
        """Each tag's question. None names another tag, so a new tag leaves their fits valid."""
        text = self.choice.instructions
        template = text if "{}" in text else f"{text} Does this one apply: {{}}?"
        return {
            name: Noul(template.replace("{}", name), true=None if meaning == name else meaning)
            for name, meaning in zip(self.names, self.choice.descriptions, strict=True)
        }

    def value(self, applies: Iterable[bool]) -> object:
        """In the user's own type, from whether each tag applies."""
        chosen = [each for each, holds in zip(self.choice.values, applies, strict=True) if holds]
        if (flag := self._flag) is not None:
            return reduce(operator.or_, chosen, flag(0))
        return self.collect(chosen)

    def cell(self, applies: Iterable[bool]) -> str:
        """As a table shows them, and as `read` takes them back."""
        applies = tuple(applies)
        chosen = [name for name, holds in zip(self.names, applies, strict=True) if holds]
        with suppress(InputError):  # a tag may have a comma in its name, or be called `none`
            if self.read(plain := ", ".join(chosen) or "none") == applies:
                return plain
        return json.dumps(chosen, ensure_ascii=False)

    def read(self, cell: object) -> tuple[bool, ...] | None:
        """Whether each tag applies; `None` for a row without a label.

        A cell parts its tags with commas, semicolons, bars or new lines, or holds a list. `none`
        and an empty list say that no tag applies.
        """
        if (written := self._written(cell)) is None:
            return None
        chosen = set(map(self._position, written))
        return tuple(index in chosen for index in range(len(self.names)))

    def check_column(self, name: str, labels: Sequence[tuple[bool, ...] | None]) -> None:
        """Refuse what `read` gave for a column if its empty cells may mean "no tag applies".

        Left out as unlabelled, those rows would be missing from whatever is certified.
        """
        given = [index for index, label in enumerate(labels) if label is not None]
        has_gaps = given and given[-1] - given[0] >= len(given)
        if has_gaps and all(any(label) for label in labels if label is not None):
            raise InputError(
                f"question {short_repr(name)}: an empty cell could mean that no tag applies or "
                "that the row has no label; write none where no tag applies, or drop those rows"
            )

    @property
    def _flag(self) -> type[Flag] | None:
        kind = self.collect
        return kind if isinstance(kind, type) and issubclass(kind, Flag) else None

    @cached_property
    def _positions(self) -> dict[str, int]:
        """Exact spellings come last, so that they win over those that differ only in case."""
        members = [each.name if isinstance(each, Enum) else None for each in self.choice.values]
        exact = {
            spelling: index
            for way in (members, self.choice.names, self.names)
            for index, spelling in enumerate(way)
            if spelling
        }
        return {spelling.casefold(): index for spelling, index in exact.items()} | exact

    def _find(self, tag: object) -> int | None:
        text = word(tag) if isinstance(tag, Enum) else str(tag)
        spellings = text, text.strip(), text.strip().casefold(), str(number_in(text) or text)
        return next((self._positions[each] for each in spellings if each in self._positions), None)

    def _position(self, tag: object) -> int:
        if (position := self._find(tag)) is None:
            hint = suggestion(str(tag).strip(), self.names)
            raise InputError(f"the tag {short_repr(tag)} is unknown; {hint}")
        return position

    def _written(self, cell: object) -> Iterable[object] | None:
        if isinstance(cell, Collection) and not isinstance(cell, str | Mapping):
            return cell
        if cell is not None and self._find(cell) is not None:
            return [cell]
        flag, bits = self._flag, number_in(cell)
        if flag is not None and isinstance(bits, int):  # as a database stores it
            members = [member for member in flag if member.value & bits]
            return members if sum(member.value for member in members) == bits else [cell]
        text = str(cell).strip()
        if isinstance(cell, str) and text.lower() in _NO_TAGS:
            return []
        if is_missing(cell):
            return None
        if _LIST.match(text):
            as_list = f"[{text[1:-1]}]" if text[0] == "{" else text  # as Python prints a set
            return self._written(parse_cell(as_list, "the cell of tags"))
        return [part for part in _SEPARATOR.split(text) if part.strip()]
