"""What a type hint allows, however `typing` let it be written."""

import typing
from types import NoneType, UnionType
from typing import Annotated, Literal, Union, get_origin

_WRAPPERS = ("Final", "NotRequired", "ReadOnly", "Required")


def is_hint(value: object) -> bool:
    """Whether it is one of `typing`'s constructs, and not a class or a collection."""
    return get_origin(value) is not None or _is_alias(value) or isinstance(value, typing.NewType)


def unwrap(hint: object) -> tuple[list[object], list[object]]:
    """The classes and one-value `Literal`s whose union a hint is, and its `Annotated` metadata."""
    origin, arguments = get_origin(hint), typing.get_args(hint)
    if _is_alias(hint) or _is_alias(origin):
        return unwrap(_aliased(origin or hint, arguments))
    if isinstance(hint, typing.NewType):
        return unwrap(hint.__supertype__)
    if origin is Annotated or getattr(origin, "_name", None) in _WRAPPERS:
        kinds, metadata = unwrap(arguments[0])
        return kinds, [*metadata, *arguments[1:]]
    if origin in (Union, UnionType):
        members = [unwrap(argument) for argument in arguments]
    elif origin is Literal and (len(arguments) > 1 or is_hint(arguments[0])):
        members = [unwrap(each if is_hint(each) else Literal[each]) for each in arguments]
    else:
        return [NoneType if hint is None or hint == Literal[None] else hint], []
    distinct = dict.fromkeys(kind for kinds, _ in members for kind in kinds)
    return list(distinct), [each for _, metadata in members for each in metadata]


def spelled(kind: object) -> str:
    return kind.__name__ if isinstance(kind, type) else str(kind)


def _is_alias(value: object) -> bool:
    """By name, because `typing` and `typing_extensions` each have the class."""
    return type(value).__name__ == "TypeAliasType"


def _aliased(alias: typing.Any, arguments: tuple[object, ...]) -> object:
    """The value of `type Alias[T] = ...`, with the arguments in the place of its parameters."""
    value, given = alias.__value__, dict(zip(alias.__type_params__, arguments, strict=False))
    if isinstance(value, typing.TypeVar):
        return given.get(value, value)
    parameters = getattr(value, "__parameters__", ()) if given else ()
    return value[tuple(given.get(each, each) for each in parameters)] if parameters else value
