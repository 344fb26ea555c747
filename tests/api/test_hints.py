"""What a package that pins us needs for its own annotations."""

import importlib
import inspect
import typing
from importlib.metadata import version

import pytest
from typing_extensions import TypeAliasType

from tests.api.surface import BUILT_BY_USERS, MODULES, PACKAGES, is_ours


def annotated(item):
    """A public function; or a public class, and each of its public methods and properties."""
    if inspect.isfunction(item):
        yield item
    elif inspect.isclass(item):
        for name, member in inspect.getmembers_static(item):
            function = getattr(member, "fget", None) or getattr(member, "func", None)
            function = function or getattr(member, "__func__", member)
            is_made_by_users = name == "__init__" and item.__name__ in BUILT_BY_USERS
            if inspect.isfunction(function) and (is_made_by_users or not name.startswith("_")):
                yield function
        yield item


def types_in(hint):
    yield (origin := typing.get_origin(hint) or hint)
    if getattr(origin, "__module__", "").startswith("numpy"):  # it spells "any shape" with Any
        return
    for part in hint if isinstance(hint, list) else typing.get_args(hint):
        yield from types_in(part)


@pytest.mark.parametrize("name", MODULES)
def test_every_hint_resolves_to_types_that_can_be_imported(name):
    pytest.importorskip({"ray": "ray", "server": "starlette"}.get(name.partition(".")[2], "sys"))
    module, package = map(importlib.import_module, (name, name.partition(".")[0]))
    public = [getattr(each, key) for each in (module, package) for key in each.__all__]
    found = {
        (kind, f"{item.__qualname__}({key})")
        for owner in public
        for item in annotated(owner)
        for key, hint in typing.get_type_hints(item).items()
        for kind in types_in(hint)
        if not key.startswith("_") and isinstance(kind, type | TypeAliasType)
    }
    assert len(found) > 50
    assert [place for kind, place in found if kind is typing.Any] == []
    hidden = {place for kind, place in found if is_ours(kind) and kind not in public}
    assert hidden <= {"JevStyleDecision.__init__(original)"}  # arguments that can only be off


@pytest.mark.parametrize("name", PACKAGES)
def test_the_version_is_that_of_the_distribution(name):
    assert importlib.import_module(name).__version__ == version("pinrun")
