"""The budget that a user asks `calibrate` or `fit` for."""

from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Self, TypeAlias, TypeVar

import attrs

from _pinrun.checks import require_bool, require_float, require_text, short_repr, suggestion
from _pinrun.errors import InputError, InputTypeError
from _pinrun.rows.labels import binary_label, option_label
from jevstyle._pure.questions.types import Noul, word
from jevstyle._tasks.intervals import Intervals
from jevstyle._tasks.labelled import Label

# An option as its user has it: a name, a boolean, an Enum's member.
Option = TypeVar("Option")
MaxMiss: TypeAlias = Mapping[str, Mapping[Option, float]]

_WANTED = (
    "max_miss must map a question's name to options and shares, as in {'risk': {'dangerous': 0.01}}"
)


@attrs.frozen(kw_only=True)
class BudgetRequest:
    max_error: float | None
    max_miss: Mapping[str, Mapping[object, float]]
    pooled: bool
    confidence: float
    seed: int

    @classmethod
    def checked(
        cls,
        max_error: object,
        max_miss: object,
        confidence: object,
        seed: object,
        *,
        pooled: object = False,
        required: bool,
    ) -> Self:
        intervals = Intervals.checked(confidence, seed)
        request = cls(
            max_error=None if max_error is None else _share("max_error", max_error),
            max_miss={} if max_miss is None else _misses(max_miss),
            pooled=require_bool("pooled", pooled),
            confidence=intervals.confidence,
            seed=intervals.seed,
        )
        if required and not request.is_bounded:
            raise InputTypeError("calibrate needs a budget: max_error, max_miss or both")
        if request.pooled and request.max_miss:
            raise InputError("max_miss is about one question's option, so it cannot be pooled")
        return request

    @property
    def is_bounded(self) -> bool:
        return self.max_error is not None or bool(self.max_miss)

    def misses(self, questions: Sequence[Mapping[str, Label]]) -> list[dict[int, float]]:
        """`max_miss` by option's position, for each question, which has a label under each name."""
        known = {name for named in questions for name in named}
        found: list[dict[int, float]] = [{} for _ in questions]
        for given, rates in self.max_miss.items():
            for option, rate in rates.items():
                name = given
                if name not in known and (tag := f"{name}.{_spelled(option)}") in known:
                    name, option = tag, True
                if name not in known:
                    hint = suggestion(name, sorted(known)[:20])
                    raise InputError(
                        f"max_miss: no labelled question is called {short_repr(name)}; {hint}"
                    )
                for named, bounds in zip(questions, found, strict=True):
                    if name in named:
                        position = _position(option, named[name], next(iter(named.values())))
                        bounds[position] = min(rate, bounds.get(position, 1))
        return found


def _share(name: str, value: object) -> float:
    return require_float(name, value, above=0, below=1)


def _misses(given: object) -> dict[str, dict[object, float]]:
    if not (
        isinstance(given, Mapping) and all(isinstance(x, Mapping) and x for x in given.values())
    ):
        raise InputTypeError(f"{_WANTED}, not {short_repr(given)}")
    return {
        require_text("a question's name in max_miss", name): {
            option: _share(f"max_miss of {short_repr(option)}", rate)
            for option, rate in rates.items()
        }
        for name, rates in given.items()
    }


def _spelled(option: object) -> str:
    return word(option) if isinstance(option, Enum) else str(option)


def _position(option: object, label: Label, first: Label) -> int:
    """Among the options of `first`. A bare position is refused, since it may count from 0 or 1."""
    positions = {shown: index for index, shown in enumerate(label.options)}
    if isinstance(option, Enum):  # a choice names an IntEnum's members by number, a score by word
        option = word(option) if word(option) in positions else option.value
    try:
        is_noul = isinstance(label.question, Noul)
        position = binary_label(option) if is_noul else option_label(option, positions)
    except InputError:
        position = None
    if position is None:
        raise InputError(
            f"max_miss: {short_repr(option)} is no option of {short_repr(label.name)}; "
            f"{suggestion(str(option), label.options)}"
        )
    return first.question.names.index(label.question.names[position])
