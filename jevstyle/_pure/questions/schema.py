"""Reading the fields of a class, such as a dataclass, as questions, and filling it."""

import dataclasses
import typing
from collections import abc
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import Enum, EnumType, Flag
from itertools import islice
from types import EllipsisType, NoneType
from typing import Generic, Literal, TypeVar

import attrs
from typing_extensions import get_type_hints, is_typeddict

from _pinrun.checks import short_repr
from _pinrun.errors import InputTypeError
from jevstyle._pure.decision import Decision
from jevstyle._pure.errors import AbstainedError, QuestionError
from jevstyle._pure.questions.hints import spelled, unwrap
from jevstyle._pure.questions.tags import Tags
from jevstyle._pure.questions.types import Choice, Noul, Question, Score, allowed_values

Filled = TypeVar("Filled")

_COLLECTIONS: dict[object, type] = {
    **dict.fromkeys([set, abc.Set, abc.MutableSet], set),
    **dict.fromkeys([list, Sequence, abc.MutableSequence, abc.Collection, abc.Iterable], list),
    frozenset: frozenset,
    tuple: tuple,
}


@attrs.frozen
class _Declared:
    """A field as its class declares it. `keyword` is `None` if the constructor does not take it."""

    name: str
    keyword: str | None
    annotation: object
    metadata: Sequence[object]
    required: bool


@attrs.frozen
class _Asked:
    name: str
    keyword: str
    question: Question | Tags
    allows_none: bool

    @property
    def parts(self) -> list[Question]:
        question = self.question
        return list(question.nouls.values()) if isinstance(question, Tags) else [question]

    def value(self, decisions: Sequence[Decision]) -> object:
        if isinstance(self.question, Tags):
            return self.question.value(each.value for each in decisions)
        return decisions[0].value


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
    def fields(self) -> dict[str, Question | Tags]:
        return {field.name: field.question for field in self._fields}

    @property
    def questions(self) -> list[Question]:
        """What the model answers: a set of tags is a noul for each."""
        return [question for field in self._fields for question in field.parts]

    def fill(self, decisions: Sequence[Decision]) -> Filled:
        """The class, built from a decision on each of `questions`."""
        remaining = iter(decisions)
        values: dict[str, object] = {}
        stuck: dict[str, Decision] = {}
        for field in self._fields:
            own = list(islice(remaining, len(field.parts)))
            abstained = [decision for decision in own if decision.abstained]
            values[field.keyword] = None if abstained else field.value(own)
            if abstained and not field.allows_none:
                stuck[field.name] = abstained[0]
        if stuck:
            causes = (f"{self._cls.__name__}.{name} ({_why(d)})" for name, d in stuck.items())
            raise AbstainedError(
                f"the model abstained on {' and '.join(causes)}; add `| None` to a field's type "
                "to get None instead",
                fields=tuple(stuck),
            )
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
            metadata = [*info.metadata, info]
            yield _Declared(name, keyword, info.annotation, metadata, info.is_required())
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
    elif isinstance(cls, type) and (is_typeddict(cls) or hasattr(cls, "_field_defaults")):
        optional = getattr(cls, "__optional_keys__", None) or getattr(cls, "_field_defaults", ())
        for name, hint in _hints(cls).items():
            yield _Declared(name, name, hint, (), name not in optional)
    else:
        raise InputTypeError(
            "the schema must be a dataclass, an attrs class, a pydantic model, a NamedTuple or a "
            f"TypedDict (the class itself), not {short_repr(cls)}"
        )


def _hints(cls: type) -> dict[str, object]:
    with _reading_annotations(cls):
        return get_type_hints(cls, include_extras=True)


@contextmanager
def _reading_annotations(cls: type) -> Iterator[None]:
    try:
        yield
    except NameError as error:
        raise QuestionError(
            f"the annotations of {cls.__name__} cannot be read: {error}; define the types that it "
            "uses at the top level of their module"
        ) from None


def _asked(field: _Declared) -> _Asked | None:
    """`None` for a field that has no question, and needs none because it has a default."""
    kinds, metadata = unwrap(field.annotation)
    allows_none = NoneType in kinds
    kinds = [kind for kind in kinds if kind is not NoneType]
    metadata += field.metadata
    # The outermost wins, so a field can reword a shared alias. A description comes last.
    stated = [each for each in reversed(metadata) if isinstance(each, str | Question)]
    stated += [text for m in metadata if isinstance(text := getattr(m, "description", 0), str)]
    if not stated:
        if field.required:
            raise QuestionError(f"it has neither a question nor a default; {_HOW}")
        return None
    if field.keyword is None:
        raise QuestionError("it has a question, but init=False leaves no way to fill it")
    return _Asked(field.name, field.keyword, _question(stated[0], kinds), allows_none)


def _question(stated: str | Question, kinds: Sequence[object]) -> Question | Tags:
    collect, kinds = _collection(kinds)
    if not isinstance(stated, str):
        question = stated
    else:
        question = Choice(stated, allowed_values(kinds)) if collect else _implied(stated, kinds)
    for value in question.values:
        if not any(_is_instance(value, kind) for kind in kinds):
            raise QuestionError(
                f"its type does not allow its question's answer {short_repr(value)}"
            )
    if collect is None:
        return question
    if not isinstance(question, Choice):
        raise QuestionError("a set of tags takes a text, or a Choice that describes them")
    return Tags(question, collect)


def _collection(kinds: Sequence[object]) -> tuple[type | None, Sequence[object]]:
    """For a set of tags, what holds them and the type of one. Otherwise `None`, and `kinds`."""
    match kinds:
        case [type() as kind] if issubclass(kind, Flag):
            return kind, kinds
        case [kind] if collect := _COLLECTIONS.get(typing.get_origin(kind)):
            match typing.get_args(kind):
                case [member] | [member, EllipsisType()]:
                    return collect, unwrap(member)[0]
    return None, kinds


def _implied(text: str, kinds: Sequence[object]) -> Question:
    match kinds:
        case [kind] if kind is bool:
            return Noul(text)
        case [type() as kind] if issubclass(kind, Enum) and issubclass(kind, int):
            return Score(text, kind)
    if kinds and all(typing.get_origin(k) is Literal or isinstance(k, EnumType) for k in kinds):
        return Choice(text, allowed_values(kinds))
    raise QuestionError(
        "the model picks among options, so the type must be bool, an Enum, an IntEnum, a Literal, "
        f"a set of options or a Flag, not {' | '.join(map(spelled, kinds)) or None}"
    )


def _is_instance(value: object, kind: object) -> bool:
    if typing.get_origin(kind) is Literal:
        return value in typing.get_args(kind)
    return isinstance(kind, type) and (kind is typing.Any or isinstance(value, kind))
