"""Pickles of the values that have come, or gained fields, since release a063435."""

import pickle

import attrs
import pytest

import jevstyle
from tests.api.test_pickles import assert_holds
from tests.support import DATA


@pytest.fixture
def stored():
    return pickle.loads((DATA / "pickles/jevstyle-v2.pickle").read_bytes())


def test_stored_values_load_whole(stored):
    assert_holds(stored["values"], stored["fields"])
    for name, value in stored["values"].items():
        assert type(value) is getattr(jevstyle, name)
        assert str(pickle.loads(pickle.dumps(value))) == str(value)
    for name, found in stored["names"].items():
        assert found is getattr(jevstyle, name)


def test_their_private_fields_are_those_of_the_files_that_they_came_from(stored):
    values = stored["values"]
    evaluation = jevstyle.Evaluation.load(DATA / "formats/jevstyle-predictions-v1.json")
    calibration = jevstyle.Calibration.load(DATA / "formats/jevstyle-calibration-v2-fitted.json")
    assert values["Evaluation"]._run() == evaluation._run()
    assert values["Prediction"] == evaluation.predictions[1]
    assert values["Calibration"] == calibration
    assert values["FittedQuestion"] == calibration.fitted["team"]


def test_the_other_values_of_release_267632e_load_whole(stored):
    others = pickle.loads((DATA / "pickles/jevstyle-267632e.pickle").read_bytes())
    assert_holds(others["values"], others["fields"])
    public = {name for name in jevstyle.__all__ if attrs.has(getattr(jevstyle, name))}
    assert public <= stored["values"].keys() | others["values"].keys()
