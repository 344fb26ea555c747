"""Pickles that release a063435 wrote: each public value and error, and each name by reference."""

import importlib
import pickle
import subprocess
import sys
from collections.abc import Mapping

import numpy as np
import pytest

from tests.support import DATA

PACKAGES = ["bio2nl_runtime", "dnaexport", "jevstyle"]


def stored(package):
    """The `values`, their `fields` as plain data, and the `names` of classes and functions."""
    return pickle.loads((DATA / "pickles" / f"{package}-a063435.pickle").read_bytes())


def assert_holds(value, plain):
    if isinstance(plain, list):
        for item, wanted in zip(value, plain, strict=True):
            assert_holds(item, wanted)
    elif isinstance(plain, dict):
        is_ours = type(value).__module__.startswith((*PACKAGES, "_pinrun"))
        for key, wanted in plain.items():
            by_key = isinstance(value, Mapping) and not is_ours
            assert_holds(value[key] if by_key else getattr(value, key), wanted)
    else:
        np.testing.assert_equal(value.as_posix() if hasattr(value, "as_posix") else value, plain)


@pytest.mark.parametrize("package", PACKAGES)
def test_released_values_load_whole(package):
    released = stored(package)
    assert_holds(released["values"], released["fields"])
    for value in released["values"].values():
        assert repr(pickle.loads(pickle.dumps(value))) == repr(value)


@pytest.mark.parametrize("package", PACKAGES)
def test_released_references_find_the_public_names(package):
    module = importlib.import_module(package)
    for name, found in stored(package)["names"].items():
        assert found is getattr(module, name)


@pytest.mark.parametrize("package", PACKAGES)
def test_public_names_carry_a_public_module(package):
    for name, item in stored(package)["names"].items():
        assert item.__module__ in PACKAGES, name


def test_a_shared_error_is_named_after_the_package_in_use():
    code = "import dnaexport; raise dnaexport.InputError('the cause')"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stderr.splitlines()[-1] == "dnaexport.InputError: the cause"
