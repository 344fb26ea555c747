import importlib
import inspect

import attrs
import pytest

from tests.api.surface import PACKAGES, signature_facts, snapshot, surface
from tests.support import modules_loaded_by

ERRORS = "PinrunError InputError FormatError VerificationError FileAccessError UnavailableError"


@pytest.mark.slow  # and tied to the pinned Python, whose spelling of annotations it records
def test_the_snapshot_is_the_public_surface(tmp_path):
    assert surface(tmp_path) == snapshot(), "run python -m tests.api.surface, and read its diff"


def test_only_breaking_changes_lose_a_fact():
    def released(a: int, b: int = 1) -> int: ...
    def with_an_option(a: int, b: int = 1, *, c: int = 2) -> int: ...
    def with_a_requirement(a: int, b: int = 1, *, c: int) -> int: ...
    def keyword_only(a: int, *, b: int = 1) -> int: ...
    def retyped(a: str, b: int = 1) -> int: ...
    def other_default(a: int, b: int = 2) -> int: ...

    def keeps(function):
        return set(signature_facts("f", released)) <= set(signature_facts("f", function))

    assert keeps(with_an_option)
    assert not any(map(keeps, [with_a_requirement, keyword_only, retyped, other_default]))


@pytest.mark.parametrize("name", PACKAGES)
def test_a_package_shows_only_its_documented_exports(name):
    package = importlib.import_module(name)
    shown = {key for key, value in vars(package).items() if not inspect.ismodule(value)}
    assert {key for key in shown if not key.startswith("_")} == set(package.__all__)
    assert set(ERRORS.split()) <= set(package.__all__)
    members = [getattr(package, key) for key in package.__all__]
    assert all(
        each.__doc__ for each in members if inspect.isclass(each) or inspect.isfunction(each)
    )


@pytest.mark.parametrize("name", PACKAGES)
def test_every_value_and_result_has_to_dict(name):
    exported = vars(importlib.import_module(name)).values()
    values = [each for each in exported if inspect.isclass(each) and attrs.has(each)]
    assert values and [each.__name__ for each in values if not hasattr(each, "to_dict")] == []


def test_importing_the_packages_loads_no_framework():
    loaded = modules_loaded_by(f"import {', '.join(PACKAGES)}")
    assert loaded.isdisjoint(
        {
            "torch",
            "mlx",
            "transformers",
            "ray",
            "huggingface_hub",
            "starlette",
            "scipy",
            "openpyxl",
            "sklearn",
        }
    )
