"""The three types of question."""

import json
import typing
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import Enum, EnumType
from itertools import islice
from types import NoneType
from typing import Any, ClassVar, Generic, Literal, Self, TypeAlias, overload

import attrs
import numpy as np
from typing_extensions import TypeForm, TypeVar

from _pinrun.checks import (
    is_missing,
    is_named_series,
    plain,
    require_iterable,
    require_text,
    short_repr,
)
from _pinrun.errors import InputError
from _pinrun.strict_json import Json
from jevstyle._pure.errors import QuestionError
from jevstyle._pure.questions.hints import is_hint, spelled, unwrap

QuestionType: TypeAlias = Literal["choice", "score", "noul"]
Options: TypeAlias = Iterable[object]

# What a question's answers are in Python. With any other default, a `list[Choice[str]]` would not
# pass for the bare `list[Choice]` with which programs are annotated.
Value_co = TypeVar("Value_co", covariant=True, default=Any)
_Given = TypeVar("_Given")

QUESTION_TYPES: tuple[QuestionType, ...] = ("choice", "score", "noul")
MAX_OPTIONS = 10_000


@contextmanager
def as_question_error() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise QuestionError(str(error)) from None


def _instructions(value: object) -> str:
    text = require_text("the question", value)
    if not text or text.isspace():
        raise QuestionError("the question is blank")
    return text


def _text_form(value: object) -> str:
    """`str` of a date, a decimal or the like. That of an object is an address, a table's is cut."""
    has_none = isinstance(value, bytes | bytearray) or type(value).__str__ is object.__str__
    if has_none or hasattr(value, "shape"):
        raise TypeError(f"a value of type {type(value).__name__} has no text form")
    return str(value)


def _written(value: object) -> object:
    """What stands in a description for a value that JSON does not know."""
    if is_missing(value):
        raise ValueError(f"{short_repr(value)} marks a missing value")
    if isinstance(value, Enum):
        return word(value)
    if isinstance(value, np.ndarray | np.generic):
        return list(value) if value.ndim else plain(value)  # type: ignore[arg-type]
    return _text_form(value)


def word(member: Enum) -> str:
    """How the model reads a member, whose `str` is "Team.BILLING" and whose number says nothing."""
    return member.value if isinstance(member.value, str) else str(member.name).lower()


def _description(option: str, value: object) -> str:
    subject = f"the description of {option}"
    if isinstance(value, Enum):
        value = word(value)
    if not isinstance(value, str):
        try:
            value = json.dumps(value, ensure_ascii=False, allow_nan=False, default=_written)
        except (TypeError, ValueError, RecursionError) as error:
            raise QuestionError(f"{subject} must be text or JSON: {error}") from None
    return require_text(subject, value)


def _optional_description(option: str, value: object) -> str | None:
    return None if value is None else _description(option, value) or None


def option_name(value: object) -> str:
    if isinstance(value, Enum):
        value = int(value) if isinstance(value, int) else word(value)
    try:
        if value is None or isinstance(value, int | float):
            return str(value)
        return require_text(
            "an option's name", value if isinstance(value, str) else _text_form(value)
        )
    except (TypeError, ValueError) as error:
        raise QuestionError(f"{short_repr(value)} cannot name an option: {error}") from None


def allowed_values(kinds: Iterable[object]) -> list[object]:
    """All values of a union of `Literal`s, `Enum`s, `bool` and `None`, as `unwrap` gives it."""
    values: list[object] = []
    for kind in kinds:
        if typing.get_origin(kind) is Literal:
            values += typing.get_args(kind)
        elif isinstance(kind, EnumType):
            values += list(kind)
        elif kind in (bool, NoneType):
            values += [False, True] if kind is bool else [None]
        else:
            raise QuestionError(f"{spelled(kind)} has no list of values; use a Literal or an Enum")
    return values


def _resolved(options: object) -> object:
    """The `Enum` or the values that a type hint stands for. Anything else stays as it is."""
    if not is_hint(options):
        return options
    kinds, _ = unwrap(options)
    return kinds[0] if len(kinds) == 1 and isinstance(kinds[0], EnumType) else allowed_values(kinds)


def _members(options: object, wanted: str) -> tuple[object, ...]:
    """The options of a list, a column or a type. It stops reading just past `MAX_OPTIONS`."""
    options = _resolved(options)
    if is_named_series(options):
        raise QuestionError(
            "a pandas Series with named rows could mean three things; pass its .index, its "
            ".to_list(), or its .to_dict() of names and descriptions"
        )
    members = tuple(islice(require_iterable("the options", options, wanted), MAX_OPTIONS + 1))
    # A `None` that someone wrote out is an option called "None". One in a column is a gap.
    is_column = hasattr(options, "__array__")
    for member in members:
        if is_missing(member) or (member is None and is_column):
            raise QuestionError(f"the option {short_repr(member)} is a missing value; drop it")
    return members


@attrs.frozen(init=False)
class Choice(Generic[Value_co]):
    """Which one of these options?

    Args:
        instructions: The question.
        options: A list, an `Enum` or a `Literal`; or a mapping from each option to its
            description. A description may be `None`; one that is not a string is written as JSON.

    Attributes:
        names: The options as text, which is what the model reads.
        values: The options as they were given. A decision's `value` is one of them.

    Examples:
        >>> from jevstyle import Choice
        >>> Choice("Which team?", {"billing": "charges, refunds", "shipping": None}).texts
        ('billing: charges, refunds', 'shipping')
    """

    qtype: ClassVar[QuestionType] = "choice"

    instructions: str
    names: tuple[str, ...]
    descriptions: tuple[str | None, ...]
    values: tuple[Value_co, ...] = attrs.field(
        default=attrs.Factory(lambda self: self.names, takes_self=True), eq=False, repr=False
    )

    @overload
    def __init__(self: "Choice[_Given]", instructions: str, options: Iterable[_Given]) -> None: ...
    @overload
    def __init__(self: "Choice[_Given]", instructions: str, options: TypeForm[_Given]) -> None: ...
    @as_question_error()
    def __init__(self, instructions: str, options: Options | TypeForm[object]) -> None:
        text = _instructions(instructions)
        wanted = "a choice needs a non-empty list of names, or a mapping from name to description"
        values = _members(options.keys() if isinstance(options, Mapping) else options, wanted)
        if not values:
            raise QuestionError(f"{wanted}, not {short_repr(options)}")
        if len(values) > MAX_OPTIONS:
            count = f"{len(options):,}" if isinstance(options, typing.Sized) else "too many"
            raise QuestionError(f"a choice has {count} options; at most {MAX_OPTIONS:,}")
        names = tuple(map(option_name, values))
        seen: set[str] = set()
        for name in names:
            # The tokenizer normalizes, so the model could not tell such twins apart.
            if (normal := unicodedata.normalize("NFC", name)) in seen:
                raise QuestionError(
                    f"the option {short_repr(name)} appears twice; names must differ"
                )
            seen.add(normal)
        # A member of an `IntEnum` is named by its number, so its word describes it.
        words = [v if isinstance(v, Enum) and isinstance(v, int) else None for v in values]
        given = options.values() if isinstance(options, Mapping) else words
        descriptions = tuple(map(_optional_description, map(short_repr, names), given))
        self.__attrs_init__(text, names, descriptions, values)  # type: ignore[arg-type]

    @property
    def options(self) -> dict[str, str | None]:
        """Each name's description."""
        return dict(zip(self.names, self.descriptions, strict=True))

    @property
    def texts(self) -> tuple[str, ...]:
        """Each option as the model reads it."""
        return tuple(f"{name}: {text}" if text else name for name, text in self.options.items())

    def to_dict(self) -> dict[str, Json]:
        """The question as JSON, in a form that every function takes in its place."""
        return {"t": self.qtype, "ins": self.instructions, "crit": self.options}


@attrs.frozen(init=False)
class Score(Generic[Value_co]):
    """Which level of this scale? Its answers are `"0"`, `"1"` and so on; its values, the levels.

    Args:
        instructions: The question.
        levels: A list of 2 to 10 levels, lowest first, or an `IntEnum`.

    Attributes:
        values: The levels as they were given. A decision's `value` is one of them.

    Examples:
        >>> from jevstyle import Score
        >>> Score("How urgent is it?", ["not urgent", "urgent"]).texts
        ('level 0: not urgent', 'level 1: urgent')
    """

    qtype: ClassVar[QuestionType] = "score"

    instructions: str
    levels: tuple[str, ...]
    values: tuple[Value_co, ...] = attrs.field(
        default=attrs.Factory(lambda self: self.levels, takes_self=True), eq=False, repr=False
    )

    @overload
    def __init__(self: "Score[_Given]", instructions: str, levels: Iterable[_Given]) -> None: ...
    @overload
    def __init__(self: "Score[_Given]", instructions: str, levels: TypeForm[_Given]) -> None: ...
    @as_question_error()
    def __init__(self, instructions: str, levels: Options | TypeForm[object]) -> None:
        text = _instructions(instructions)
        wanted = "a score needs a list of 2 to 10 levels, lowest first"
        levels = _resolved(levels)  # type: ignore[assignment]
        is_numbered = isinstance(levels, EnumType) and issubclass(levels, int)
        values = _members(sorted(levels) if is_numbered else levels, wanted)  # type: ignore
        if not 2 <= len(values) <= 10:
            raise QuestionError(f"{wanted}, not {short_repr(levels)}")
        described = tuple(_description(f"level {i}", level) for i, level in enumerate(values))
        self.__attrs_init__(text, described, values)  # type: ignore[arg-type]

    @classmethod
    def _labelled(cls, instructions: str, levels: Options, labels: Sequence[str]) -> Self:
        """A score whose values are shorter than what the model reads."""
        score = cls(instructions, levels)
        object.__setattr__(score, "values", tuple(labels))
        return score

    @property
    def names(self) -> tuple[str, ...]:
        """The possible answers."""
        return tuple(map(str, range(len(self.levels))))

    @property
    def texts(self) -> tuple[str, ...]:
        """Each level as the model reads it."""
        return tuple(f"level {index}: {level}" for index, level in enumerate(self.levels))

    def to_dict(self) -> dict[str, Json]:
        """The question as JSON, in a form that every function takes in its place."""
        return {"t": self.qtype, "ins": self.instructions, "crit": list(self.levels)}


def level_labels(score: Score) -> tuple[str, ...]:
    """What tables and reports call the levels: their texts, less any descriptions."""
    levels = zip(score.values, score.levels, strict=True)
    return tuple(given if type(given) is str else text for given, text in levels)


@attrs.frozen(init=False)
class Noul:
    """Does this statement hold? Its answers are `"false"` and `"true"`; its values, booleans.

    Args:
        instructions: The statement, or a yes-or-no question.
        false: What it means that it does not hold.
        true: What it means that it holds.

    Examples:
        >>> from jevstyle import Noul
        >>> Noul("The parcel is late.", true="it has missed its date").texts
        ('false: no, the statement does not hold', 'true: it has missed its date')
    """

    qtype: ClassVar[QuestionType] = "noul"
    names: ClassVar[tuple[str, ...]] = ("false", "true")
    values: ClassVar[tuple[bool, ...]] = (False, True)

    instructions: str
    false: str | None
    true: str | None

    @as_question_error()
    def __init__(self, instructions: str, *, false: object = None, true: object = None) -> None:
        self.__attrs_init__(
            _instructions(instructions),
            _optional_description("false", false),
            _optional_description("true", true),
        )

    @property
    def texts(self) -> tuple[str, ...]:
        """Each outcome as the model reads it."""
        return (
            f"false: {self.false or 'no, the statement does not hold'}",
            f"true: {self.true or 'yes, the statement holds'}",
        )

    def to_dict(self) -> dict[str, Json]:
        """The question as JSON, in a form that every function takes in its place."""
        criteria = {"false": self.false, "true": self.true}
        return {"t": self.qtype, "ins": self.instructions, "crit": criteria}


Question: TypeAlias = Choice | Score | Noul
QuestionLike: TypeAlias = Question | str | Mapping[str, object]
