"""The three types of question, and the looser forms in which scripts and files write them."""

import json
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import Enum
from typing import ClassVar, Literal, TypeAlias

import attrs

from _pinrun.checks import brief, require_choice, require_text, suggestion
from _pinrun.errors import InputError
from _pinrun.strict_json import Json
from jevstyle._pure.errors import QuestionError

QuestionType: TypeAlias = Literal["choice", "score", "noul"]
Options: TypeAlias = Sequence[object] | Mapping[str, object]

QUESTION_TYPES: tuple[QuestionType, ...] = ("choice", "score", "noul")
MAX_OPTIONS = 10_000


@contextmanager
def _as_question_error() -> Iterator[None]:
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
    """`str` of a date, a decimal or the like. The inherited `str` would score a memory address."""
    if isinstance(value, bytes | bytearray) or type(value).__str__ is object.__str__:
        raise TypeError(f"a value of type {type(value).__name__} has no text form")
    return str(value)


def _description(option: str, value: object) -> str:
    subject = f"the description of {option}"
    if not isinstance(value, str):
        try:
            value = json.dumps(value, ensure_ascii=False, allow_nan=False, default=_text_form)
        except (TypeError, ValueError, RecursionError) as error:
            raise QuestionError(f"{subject} must be text or JSON: {error}") from None
    return require_text(subject, value)


def _optional_description(option: str, value: object) -> str | None:
    return None if value is None else _description(option, value) or None


def _name(value: object) -> str:
    if isinstance(value, Enum) and isinstance(value, str | int):
        value = value.value  # its `str` would be "Team.BILLING"
    try:
        plain = value is None or isinstance(value, str | int | float)
        return require_text("an option's name", str(value) if plain else _text_form(value))
    except (TypeError, ValueError) as error:
        raise QuestionError(f"{brief(value)} cannot name an option: {error}") from None


def _is_list(value: object) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str | bytes | bytearray)


@attrs.frozen(init=False)
class Choice:
    """Which one of these options?

    Args:
        instructions: The question.
        options: The options' names, or a mapping from name to description. A description may be
            `None`; one that is not a string is written as JSON.

    Examples:
        >>> from jevstyle import Choice
        >>> Choice("Which team?", {"billing": "charges, refunds", "shipping": None}).texts
        ('billing: charges, refunds', 'shipping')
    """

    qtype: ClassVar[QuestionType] = "choice"

    instructions: str
    names: tuple[str, ...]
    descriptions: tuple[str | None, ...]

    @_as_question_error()
    def __init__(self, instructions: str, options: Options) -> None:
        text = _instructions(instructions)
        if not (isinstance(options, Mapping) or _is_list(options)) or not options:
            raise QuestionError(
                "a choice needs a non-empty list of names, or a mapping from name to description, "
                f"not {brief(options)}"
            )
        if len(options) > MAX_OPTIONS:
            raise QuestionError(f"a choice has {len(options):,} options; at most {MAX_OPTIONS:,}")
        names = tuple(map(_name, options))
        seen: set[str] = set()
        for name in names:
            # The tokenizer normalizes, so the model could not tell such twins apart.
            if (normal := unicodedata.normalize("NFC", name)) in seen:
                raise QuestionError(f"the option {brief(name)} appears twice; names must differ")
            seen.add(normal)
        values = options.values() if isinstance(options, Mapping) else [None] * len(names)
        descriptions = tuple(map(_optional_description, map(brief, names), values))
        self.__attrs_init__(text, names, descriptions)

    @property
    def options(self) -> dict[str, str | None]:
        """Each name's description."""
        return dict(zip(self.names, self.descriptions, strict=True))

    @property
    def texts(self) -> tuple[str, ...]:
        """Each option as the model reads it."""
        return tuple(f"{name}: {text}" if text else name for name, text in self.options.items())

    def to_dict(self) -> dict[str, Json]:
        """The wire form."""
        return {"t": self.qtype, "ins": self.instructions, "crit": self.options}


@attrs.frozen(init=False)
class Score:
    """Which level of this scale? The answers are `"0"`, `"1"` and so on.

    Args:
        instructions: The question.
        levels: The descriptions of 2 to 10 levels, lowest first.

    Examples:
        >>> from jevstyle import Score
        >>> Score("How urgent is it?", ["not urgent", "urgent"]).texts
        ('level 0: not urgent', 'level 1: urgent')
    """

    qtype: ClassVar[QuestionType] = "score"

    instructions: str
    levels: tuple[str, ...]

    @_as_question_error()
    def __init__(self, instructions: str, levels: Sequence[object]) -> None:
        text = _instructions(instructions)
        if not (_is_list(levels) and 2 <= len(levels) <= 10):
            raise QuestionError(
                f"a score needs a list of 2 to 10 levels, lowest first, not {brief(levels)}"
            )
        described = tuple(_description(f"level {i}", level) for i, level in enumerate(levels))
        self.__attrs_init__(text, described)

    @property
    def names(self) -> tuple[str, ...]:
        """The possible answers."""
        return tuple(map(str, range(len(self.levels))))

    @property
    def texts(self) -> tuple[str, ...]:
        """Each level as the model reads it."""
        return tuple(f"level {index}: {level}" for index, level in enumerate(self.levels))

    def to_dict(self) -> dict[str, Json]:
        """The wire form."""
        return {"t": self.qtype, "ins": self.instructions, "crit": list(self.levels)}


@attrs.frozen(init=False)
class Noul:
    """Does this statement hold? The answers are `"false"` and `"true"`.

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

    instructions: str
    false: str | None
    true: str | None

    @_as_question_error()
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
        """The wire form."""
        criteria = {"false": self.false, "true": self.true}
        return {"t": self.qtype, "ins": self.instructions, "crit": criteria}


Question: TypeAlias = Choice | Score | Noul
QuestionLike: TypeAlias = Question | str | Mapping[str, object]


def as_question(question: object, options: object = None, qtype: object = None) -> Question:
    """A question from any of its forms: the value itself, the wire form, or the short form."""
    if not isinstance(question, Question | Mapping):
        return _build(_implied_type(options) if qtype is None else qtype, question, options)
    if options is not None or qtype is not None:
        raise QuestionError("this question has its own type and options; drop options and qtype")
    if not isinstance(question, Mapping):
        return question
    _refuse_unknown_keys("a question", question, ("t", "ins", "crit"))
    for key, meaning in (("t", "type"), ("ins", "text")):
        if key not in question:
            raise QuestionError(f"a question object needs {key!r}, its {meaning}")
    if question["t"] == "choice" and _is_list(question.get("crit")):
        raise QuestionError("'crit' of a choice must map each name to a description or null")
    return _build(question["t"], question["ins"], question.get("crit"))


def _implied_type(options: object) -> QuestionType:
    keys = options if isinstance(options, Mapping) and len(options) == 2 else ()
    if {_name(key).lower() for key in keys} == set(Noul.names):
        raise QuestionError(
            "options named true and false fit two types of question; "
            "say which with qtype 'noul' or 'choice'"
        )
    return "noul" if options is None else "choice"


def _refuse_unknown_keys(subject: str, keys: Mapping[object, object], known: Sequence[str]) -> None:
    for key in keys:
        if key not in known:
            hint = suggestion(key if isinstance(key, str) else brief(key), known)
            raise QuestionError(f"{subject} has the unknown key {brief(key)}; {hint}")


@_as_question_error()
def _build(qtype: object, instructions: object, options: object) -> Question:
    text = _instructions(instructions)
    match require_choice("the type of a question", qtype, QUESTION_TYPES), options:
        case "choice", _:
            return Choice(text, options)  # type: ignore[arg-type]
        case "score", _:
            return Score(text, options)  # type: ignore[arg-type]
        case _, None:
            return Noul(text)
        case _, Mapping() as outcomes:
            _refuse_unknown_keys("a noul question", outcomes, Noul.names)
            return Noul(text, **outcomes)
    raise QuestionError(
        f"a noul question takes no options, or describes 'false' and 'true', not {brief(options)}"
    )
