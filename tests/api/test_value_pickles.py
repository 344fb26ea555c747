"""A pickle of each public value of bio2nl_runtime and dnaexport, with the fields since a063435."""

import pickle

import attrs
import pytest

import bio2nl_runtime
import dnaexport
from tests.api import test_pickles
from tests.support import DATA


def stored(package):
    """The `values`, and their `fields` as plain data."""
    return pickle.loads((DATA / "pickles" / f"{package}-v2.pickle").read_bytes())


@pytest.mark.parametrize("package", ["bio2nl_runtime", "dnaexport"])
def test_values_load_whole(package):
    kept = stored(package)
    test_pickles.assert_holds(kept["values"], kept["fields"])
    for value in kept["values"].values():
        assert pickle.loads(pickle.dumps(value)) == value


@pytest.mark.parametrize("module", [bio2nl_runtime, dnaexport])
def test_every_public_value_has_a_pickle(module):
    values = {name for name in module.__all__ if attrs.has(getattr(module, name))}
    assert values <= stored(module.__name__)["values"].keys()


def test_an_evaluation_keeps_its_margins():
    values = stored("bio2nl_runtime")["values"]
    expected = values["Difference"]
    found = values["Evaluation"].difference(expected.first, expected.second)
    assert (found.value, found.by_seed) == (expected.value, expected.by_seed)
