"""Reading a dataclass, an attrs class or a pydantic model as questions, and filling it."""

import dataclasses
import typing
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import Enum, Flag
from types import NoneType, UnionType
from typing import Annotated, Generic, Literal, TypeVar, Union

import attrs

from _pinrun.checks import short_repr
from _pinrun.errors import InputTypeError
from jevstyle._pure.decision import Decision
from jevstyle._pure.errors import AbstainedError, QuestionError
from jevstyle._pure.questions.types import Choice, Noul, Question, Score

Filled = TypeVar("Filled")


@attrs.frozen
class _Declared:
    """A field as its class declares it. `keyword` is `None` if the constructor does not take it."""

    name: str
    keyword: str | None
    annotation: object
    notes: Sequence[object]
    required: bool


@attrs.frozen
class _Asked:
    name: str
    keyword: str
    question: Question
    allows_none: bool


class Schema(Generic[Filled]):
    """A class whose fields carry questions."""

    def __init__(self, cls: type[Filled]) -> None:
        self._cls = cls
        self._fields: list[_Asked] = []
        for field in _declared(cls):
            try:
                if asked := _asked(field):
                    self._fields.append(asked)
            except QuestionError as error:
                raise QuestionError(f"{cls.__name__}.{field.name}: {error}") from None
        if not self._fields:
            raise QuestionError(f"no field of {cls.__name__} has a question; {_HOW}")

    @property
    def questions(self) -> list[Question]:
        return [field.question for field in self._fields]

    def fill(self, decisions: Sequence[Decision]) -> Filled:
        """The class, built from a decision on each of `questions`."""
        answered = list(zip(self._fields, decisions, strict=True))
        if stuck := {f.name: d for f, d in answered if d.abstained and not f.allows_none}:
            causes = (f"{self._cls.__name__}.{name} ({_why(d)})" for name, d in stuck.items())
            raise AbstainedError(
                f"the model abstained on {' and '.join(causes)}; add `| None` to a field's type "
                "to get None instead",
                fields=tuple(stuck),
            )
        values = {field.keyword: None if d.abstained else d.value for field, d in answered}
        validate = getattr(self._cls, "model_validate", None)
        if validate and _has_aliases(self._cls):
            return typing.cast(Filled, validate(values, by_name=True, by_alias=False))
        return self._cls(**values)


_HOW = 'give one as in `urgent: Annotated[bool, "Is this urgent?"]`'


def _why(decision: Decision) -> str:
    sureness = f"its probability, {decision.top_probability:.3f}, is under the threshold"
    return decision.abstain_reason or f"{sureness} of {decision.threshold:.3f}"


def _pydantic_fields(cls: type) -> Mapping[str, typing.Any] | None:
    return getattr(cls, "__pydantic_fields__", None) or getattr(cls, "model_fields", None)


def _has_aliases(cls: type) -> bool:
    return any(field.validation_alias for field in (_pydantic_fields(cls) or {}).values())


def _declared(cls: object) -> Iterator[_Declared]:
    if isinstance(cls, type) and hasattr(cls, "model_rebuild"):
        with _reading_annotations(cls):
            cls.model_rebuild()  # it may name types that were defined after it
    if isinstance(cls, type) and (fields := _pydantic_fields(cls)) is not None:
        for name, info in fields.items():
            # A model is filled by name. A pydantic dataclass can only be called, by alias.
            keyword = name if hasattr(cls, "model_validate") else info.alias or name
            notes = [*info.metadata, info]
            yield _Declared(name, keyword, info.annotation, notes, info.is_required())
    elif isinstance(cls, type) and dataclasses.is_dataclass(cls):
        hints = _hints(cls)
        for each in dataclasses.fields(cls):
            required = each.init and each.default is each.default_factory is dataclasses.MISSING
            yield _Declared(
                each.name, each.name if each.init else None, hints[each.name], (), required
            )
    elif isinstance(cls, type) and attrs.has(cls):
        hints = _hints(cls)
        for field in attrs.fields(cls):
            hint, required = hints.get(field.name, field.type), field.default is attrs.NOTHING
            keyword = field.alias if field.init else None
            yield _Declared(field.name, keyword, hint, (), field.init and required)
    else:
        raise InputTypeError(
            "the schema must be a dataclass, an attrs class or a pydantic model (the class "
            f"itself), not {short_repr(cls)}"
        )


def _hints(cls: type) -> dict[str, object]:
    with _reading_annotations(cls):
        return typing.get_type_hints(cls, include_extras=True)


@contextmanager
def _reading_annotations(cls: type) -> Iterator[None]:
    try:
        yield
    except NameError as error:
        raise QuestionError(
            f"the annotations of {cls.__name__} cannot be read: {error}; define the types that it "
            "uses at the top level of their module"
        ) from None


def _unwrap(annotation: object) -> tuple[list[object], list[object]]:
    """The classes and the `Literal`s of which a type is the union, and its annotated notes."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if type(annotation).__name__ == "TypeAliasType":
        return _unwrap(annotation.__value__)  # type: ignore[attr-defined]
    if origin is Annotated:
        kinds, notes = _unwrap(arguments[0])
        return kinds, [*notes, *arguments[1:]]
    if origin in (Union, UnionType):
        members = [_unwrap(argument) for argument in arguments]
        return [k for kinds, _ in members for k in kinds], [n for _, ns in members for n in ns]
    if origin is Literal:
        return [NoneType if value is None else Literal[value] for value in arguments], []
    return [annotation], []


def _asked(field: _Declared) -> _Asked | None:
    """`None` for a field that has no question, and needs none because it has a default."""
    kinds, notes = _unwrap(field.annotation)
    allows_none = NoneType in kinds
    kinds = [kind for kind in kinds if kind is not NoneType]
    notes += field.notes
    # The outermost note wins, so a field can reword a shared alias. A description comes last.
    stated = [note for note in reversed(notes) if isinstance(note, str | Question)]
    stated += [text for note in notes if isinstance(text := getattr(note, "description", 0), str)]
    if not stated:
        if field.required:
            raise QuestionError(f"it has neither a question nor a default; {_HOW}")
        return None
    if field.keyword is None:
        raise QuestionError("it has a question, but init=False leaves no way to fill it")
    question = _implied(stated[0], kinds) if isinstance(stated[0], str) else stated[0]
    for value in question.values:
        if not any(_is_instance(value, kind) for kind in kinds):
            raise QuestionError(
                f"its type does not allow its question's answer {short_repr(value)}"
            )
    return _Asked(field.name, field.keyword, question, allows_none)


def _implied(text: str, kinds: Sequence[object]) -> Question:
    match kinds:
        case [kind] if kind is bool:
            return Noul(text)
        case [type() as kind] if issubclass(kind, Enum) and not issubclass(kind, Flag):
            return Score(text, kind) if issubclass(kind, int) else Choice(text, kind)
    if kinds and all(typing.get_origin(kind) is Literal for kind in kinds):
        return Choice(text, [value for kind in kinds for value in typing.get_args(kind)])
    raise QuestionError(
        "the model picks among options, so the type must be bool, an Enum, an IntEnum or a "
        f"Literal, not {' | '.join(map(_spelled, kinds)) or None}"
    )


def _spelled(kind: object) -> str:
    return kind.__name__ if isinstance(kind, type) else str(kind)


def _is_instance(value: object, kind: object) -> bool:
    if typing.get_origin(kind) is Literal:
        return value in typing.get_args(kind)
    return isinstance(kind, type) and (kind is typing.Any or isinstance(value, kind))
