"""The calibration's file, and what a decision makes of it."""

import json
import pickle
from enum import Enum

import attrs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jevstyle import Calibration, Choice, FormatError, InputError, Noul
from jevstyle._pure.calibration.calibration import apply_calibration, needs_hidden
from tests.support import DATA

FIRST, SHARED, FITTED = (
    DATA / "formats" / f"jevstyle-calibration-{version}.json"
    for version in ("v1", "v2", "v2-fitted")
)
TEAM = Choice("Which team?", {"billing": None, "shipping": "parcels"})
REVERSED = Choice("Which team?", {"shipping": "parcels", "billing": None})
HIDDEN = np.array([[1.0, 2.0], [3.0, 4.0]])


def applied(calibration, question, scores=(2.0, 4.0), hidden=HIDDEN):
    return apply_calibration(calibration, question, (scores,), temperature=7.0, hidden=hidden)


@pytest.mark.parametrize("file", [FIRST, SHARED, FITTED], ids=lambda file: file.stem)
def test_each_version_opens_and_is_written_back_unchanged(file, tmp_path):
    calibration = Calibration.load(file)
    calibration.save(tmp_path / "copy.json")
    assert (tmp_path / "copy.json").read_bytes() == file.read_bytes()
    assert {pickle.loads(pickle.dumps(calibration))} == {calibration}


def test_reordering_the_keys_of_a_file_does_not_move_its_weights(tmp_path):
    document = json.loads(FITTED.read_bytes(), object_pairs_hook=lambda pairs: dict(pairs[::-1]))
    (tmp_path / "file").write_text(json.dumps(document))
    assert Calibration.load(tmp_path / "file") == Calibration.load(FITTED)


def test_version_1_applies_to_any_question_in_silence():
    found = applied(Calibration.load(FIRST), Noul("Late?"))
    assert attrs.astuple(found, recurse=False) == (((2.0, 4.0),), 1.25, 0.875, None, None)


def test_calibrates_file_warns_of_another_question_and_still_applies():
    calibration = Calibration.load(SHARED)
    assert applied(calibration, TEAM).warning is applied(calibration, REVERSED).warning is None
    other = applied(calibration, Choice("Which team?", ["billing", "sales"]))
    assert "does not cover it" in other.warning
    assert (other.threshold, other.reason) == (0.875, None)


def test_a_stored_head_computes_what_the_docs_say():
    calibration = Calibration.load(FITTED)
    found = applied(calibration, TEAM)
    # The weights are (1, 0, 0, 2) and (0, 3, -1, 0).
    assert found.readings == ((0.5 * 2 + 1 + (1 + 8), 0.5 * 4 - 1 + (6 - 3)),)
    assert (found.temperature, found.threshold, found.reason) == (1.0, 0.75, None)
    assert (needs_hidden(calibration, TEAM), needs_hidden(calibration, REVERSED)) == (True, False)
    with pytest.raises(FormatError, match="not of this model's size"):
        applied(calibration, TEAM, hidden=np.ones((2, 3)))


def test_an_order_free_head_follows_its_options():
    calibration = attrs.evolve(Calibration.load(FITTED), order_free=True)
    assert applied(calibration, REVERSED, (4.0, 2.0), HIDDEN[::-1]).readings == ((4.0, 11.0),)


@pytest.mark.parametrize(
    ("question", "reason"),
    [
        (REVERSED, "in another order"),
        (Choice("Which team?", ["billing", "shipping"]), "other options or descriptions"),
        (Noul("Late?"), "other questions: ['team']"),
    ],
)
def test_under_a_fit_another_question_keeps_its_scores_and_gets_a_reason(question, reason):
    found = applied(Calibration.load(FITTED), question)
    assert reason in found.reason
    assert (found.readings, found.temperature) == (((2.0, 4.0),), 7.0)


def test_numpy_values_and_local_types_are_converted(tmp_path):
    local = Enum("Local", {"billing": "billing", "shipping": "shipping"})
    calibration = attrs.evolve(
        Calibration.load(FIRST),
        temperature=np.float32(1.5),
        coverage=np.int64(1),
        order_free=np.True_,
        questions=[Choice("Which team?", local)],
    )
    calibration.save(tmp_path / "file")
    assert Calibration.load(tmp_path / "file") == pickle.loads(pickle.dumps(calibration))


@pytest.mark.parametrize(("file", "threshold"), [(FIRST, None), (FITTED, 0.5)])
def test_a_threshold_is_either_shared_or_each_questions_own(file, threshold):
    with pytest.raises(InputError, match="threshold"):
        attrs.evolve(Calibration.load(file), threshold=threshold)


def test_a_fit_sums_up_its_questions_in_numbers(tmp_path):
    document = json.loads(FITTED.read_bytes())
    team = document["fitted"]["team"]
    document["fitted"] |= {
        "looser": team | {"threshold": 0.5, "coverage": 0.9, "labels": 200},
        "uncertified": team | {"threshold": None, "coverage": 0.0, "labels": 100},
    }
    (tmp_path / "file").write_text(json.dumps(document | {"max_error": None}))
    found = Calibration.load(tmp_path / "file")
    assert (found.temperature, found.threshold, found.max_error) == (1, 0.5, 1)
    assert found.coverage == pytest.approx((240 + 180) / 700)
    assert found.to_dict() == document | {"max_error": None}
    (tmp_path / "file").write_text(json.dumps(document | {"threshold": 0.9}))
    with pytest.raises(FormatError, match="its own temperature, threshold"):
        Calibration.load(tmp_path / "file")


@pytest.mark.parametrize(
    "change",
    [
        {"weights": "not base64"},
        {"weights": "AAAA"},
        {"weights": "AADAfwAAwH8="},  # two NaNs
        {"weights": ""},
        {"form": "bias"},
        {"options": ["billing", "billing"]},
        {"options": ["billing", "sales"]},
        {"bias": [1.0]},
        {"bias": [1.0, "2"]},
        {"threshold": -0.1},
        {"labels": 0},
        {"question": {"t": "choice"}},
        {"treshold": 0.5},
    ],
    ids=str,
)
def test_a_damaged_fit_is_refused_by_name(change, tmp_path):
    document = json.loads(FITTED.read_bytes())
    document["fitted"]["team"] |= change
    (tmp_path / "bad.json").write_text(json.dumps(document))
    with pytest.raises(FormatError, match=r"bad\.json"):
        Calibration.load(tmp_path / "bad.json")


@given(
    st.sampled_from([FIRST, FITTED]), st.integers(0, 1100), st.integers(0, 8), st.binary(max_size=4)
)
def test_any_edit_gives_a_calibration_or_a_format_error(tmp_path, file, start, length, inserted):
    data = file.read_bytes()
    start %= len(data)
    (tmp_path / "edited").write_bytes(data[:start] + inserted + data[start + length :])
    try:
        assert bool(Calibration.load(tmp_path / "edited").fitted) == (file == FITTED)
    except FormatError as error:
        assert "edited" in str(error)
