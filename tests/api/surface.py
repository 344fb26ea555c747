"""The public surface as one fact a line, worded so that only a breaking change removes a line.

`python -m tests.api.surface` rewrites the snapshot. A line that goes is a break for CHANGELOG.md.
"""

import argparse
import importlib
import inspect
import re
import tempfile
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from unittest import mock

from tests.api.documents import documents

SNAPSHOT = Path(__file__).with_name("snapshot.txt")
PACKAGES = ["bio2nl_runtime", "dnaexport", "jevstyle"]
MODULES = [*PACKAGES, "bio2nl_runtime.ray", "jevstyle.ray", "jevstyle.server", "jevstyle.testing"]
BUILT_BY_USERS = {
    *("Artifact", "Pair", "PairLayout", "Sampling", "Calibration", "Choice", "Noul", "Score"),
    *("JevStyleDecision", "JevStyleDecisionMLX", "Text"),
}
PROTOCOLS = {"__enter__", "__exit__", "__getitem__", "__iter__", "__len__"}


def spelled(annotation):
    """Without module paths, which are private and may move."""
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    return re.sub(r"\b(\w+\.)+|ForwardRef|['\"]", "", text)


def signature_facts(name, function):
    signature = inspect.signature(function)
    parameters = [p for p in signature.parameters.values() if p.name not in ("self", "cls")]
    required = [p.name for p in parameters if p.default is p.empty and "VAR" not in p.kind.name]
    yield f"{name}() requires {', '.join(required) or 'nothing'}"
    if not inspect.isclass(function):
        yield f"{name}() returns {spelled(signature.return_annotation)}"
    for position, parameter in enumerate(parameters):
        subject = f"{name}({parameter.name})"
        yield f"{subject}: {spelled(parameter.annotation)}"
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            yield f"{subject} is at position {position}"
        if parameter.default is not parameter.empty:
            yield f"{subject} defaults to {parameter.default!r}"


def is_ours(cls):
    return cls.__module__.partition(".")[0] in [*PACKAGES, "_pinrun"]


def source_of_methods(cls):
    """`inspect` looks for a class in its public module, where it is only imported."""
    written = [v for v in vars(cls).values() if inspect.isfunction(v)]
    return "".join(inspect.getsource(f) for f in written if Path(f.__code__.co_filename).is_file())


def class_facts(name, cls, public):
    for base in cls.__mro__[1:-1]:
        if base in public or base is Mapping or base.__name__.endswith("Error"):
            yield f"{name} is a {base.__name__}"
    if cls.__name__ in BUILT_BY_USERS:
        yield from signature_facts(name, cls)
    # What comes from a public base is listed there.
    ours = [cls, *(base for base in cls.__mro__[1:] if base not in public and is_ours(base))]
    for member in {member for base in ours for member in vars(base)}:
        value = inspect.getattr_static(cls, member)
        if member.startswith("_") and member not in PROTOCOLS:
            continue
        if isinstance(value, property | cached_property):
            getter = value.fget if isinstance(value, property) else value.func
            yield f"{name}.{member}: {spelled(inspect.signature(getter).return_annotation)}"
        elif callable(getattr(cls, member)):
            yield from signature_facts(f"{name}.{member}", getattr(cls, member))
    for base in ours:
        assigned = re.findall(r"self\.([a-z]\w*): ([^=]+) =", source_of_methods(base))
        for member, annotation in [*inspect.get_annotations(base).items(), *assigned]:
            if not member.startswith("_"):
                yield f"{name}.{member}: {spelled(annotation)}"


def module_facts(module, first_names):
    members = {name: getattr(module, name) for name in module.__all__}
    classes = {value for value in members.values() if inspect.isclass(value)}
    for name, value in members.items():
        name = f"{module.__name__}.{name}"
        yield f"{name} exists"
        if (first := first_names.setdefault(value, name)) != name:
            yield f"{name} is {first}"
        elif inspect.isclass(value):
            yield from class_facts(name, value, classes)
        elif inspect.isfunction(value):
            yield from signature_facts(name, value)


class _Parsing(BaseException):
    pass


def parser_of(package, *words):
    def stop(parser, *arguments):
        raise _Parsing(parser)

    with mock.patch.object(argparse.ArgumentParser, "parse_args", stop):
        try:
            importlib.import_module(f"{package}._cli").main(list(words))
        except _Parsing as parsing:
            return parsing.args[0]


def flag_facts(command, parser):
    required = [a.option_strings or [a.dest] for a in parser._actions if a.required]
    yield f"$ {command} requires {', '.join(names[0] for names in required) or 'nothing'}"
    positionals = [action for action in parser._actions if not action.option_strings]
    for action in parser._actions:
        if isinstance(action, argparse._HelpAction):
            continue
        if isinstance(action, argparse._SubParsersAction):
            for word, subparser in action.choices.items():
                yield from flag_facts(f"{command} {word}", subparser)
            continue
        for flag in action.option_strings or [f"argument {positionals.index(action)}"]:
            subject = f"$ {command} {flag}"
            yield f"{subject} {'is a switch' if action.nargs == 0 else 'takes a value'}"
            yield from (f"{subject} accepts {choice}" for choice in action.choices or ())
            if action.nargs != 0 and action.default is not None:
                yield f"{subject} defaults to {action.default!r}"


def field_facts(name, value):
    """The type at each path of a JSON document. The samples use the same names every time."""
    if value is not None:
        yield f"JSON {name}: {'list' if isinstance(value, tuple) else type(value).__name__}"
    if isinstance(value, Mapping):
        for key, member in value.items():
            yield from field_facts(f"{name}.{key}", member)
    elif isinstance(value, list | tuple):
        for member in value:
            yield from field_facts(f"{name}[]", member)


def surface(folder):
    from jevstyle._cli import _SUBCOMMANDS

    facts, first_names = set(), {}
    for name in MODULES:
        facts.update(module_facts(importlib.import_module(name), first_names))
    for words in [*([name] for name in PACKAGES), *(["jevstyle", word] for word in _SUBCOMMANDS)]:
        facts.update(flag_facts(" ".join(words), parser_of(*words)))
    for name, document in documents(folder):
        facts.update(field_facts(name, document))
    return facts


def snapshot():
    return set(SNAPSHOT.read_text("utf-8").splitlines())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        lines = sorted(surface(Path(scratch)))
    SNAPSHOT.write_text("".join(f"{line}\n" for line in lines), "utf-8", newline="\n")
