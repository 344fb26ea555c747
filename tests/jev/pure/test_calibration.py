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
from jevstyle._pure.calibration.calibration import apply_calibration, journal_form, needs_hidden
from jevstyle._pure.calibration.monitoring import drift_notice
from tests.support import DATA

FIRST, SHARED, FITTED, NEWEST = (
    DATA / "formats" / f"jevstyle-calibration-{version}.json"
    for version in ("v1", "v2", "v2-fitted", "v3")
)
TEAM = Choice("Which team?", {"billing": None, "shipping": "parcels"})
REVERSED = Choice("Which team?", {"shipping": "parcels", "billing": None})
HIDDEN = np.array([[1.0, 2.0], [3.0, 4.0]])


def applied(calibration, question, scores=(2.0, 4.0), hidden=HIDDEN):
    return apply_calibration(calibration, question, (scores,), temperature=7.0, hidden=hidden)


@pytest.mark.parametrize("file", [SHARED, FITTED, NEWEST], ids=lambda file: file.stem)
def test_each_version_opens_and_is_written_back_unchanged(file, tmp_path):
    calibration = Calibration.load(file)
    calibration.save(tmp_path / "copy.json")
    assert (tmp_path / "copy.json").read_bytes() == file.read_bytes()
    assert {pickle.loads(pickle.dumps(calibration))} == {calibration}


def test_reordering_the_keys_of_a_file_does_not_move_its_weights(tmp_path):
    document = json.loads(FITTED.read_bytes(), object_pairs_hook=lambda pairs: dict(pairs[::-1]))
    (tmp_path / "file").write_text(json.dumps(document))
    assert Calibration.load(tmp_path / "file") == Calibration.load(FITTED)


def test_version_1_applies_to_any_question_and_is_written_as_a_later_one(tmp_path):
    calibration = Calibration.load(FIRST)
    found = applied(calibration, Noul("Late?"))
    assert (found.temperature, found.threshold, found.reason) == (1.25, 0.875, None)
    calibration.save(tmp_path / "copy.json")
    assert Calibration.load(tmp_path / "copy.json") == calibration
    assert calibration.to_dict()["version"] == 2
    assert json.dumps(journal_form(calibration), indent=2) == FIRST.read_text().strip()


def test_a_stored_threshold_abstains_on_questions_that_its_file_does_not_list():
    calibration = Calibration.load(SHARED)
    assert applied(calibration, TEAM).reason is applied(calibration, REVERSED).reason is None
    assert "other questions" in applied(calibration, Choice("Which team?", ["a", "b"])).reason


def test_a_stored_fit_without_a_budget_claims_no_acceptance(tmp_path):
    document = json.loads(FITTED.read_bytes()) | {"max_error": None}
    document["fitted"]["team"] |= {"threshold": 0.0, "coverage": 1.0}
    (tmp_path / "file").write_text(json.dumps(document))
    calibration = Calibration.load(tmp_path / "file")
    assert (calibration.certified, applied(calibration, TEAM).threshold) == (False, None)
    assert Calibration.load(FITTED).certified


def test_version_3_computes_what_the_docs_say():
    calibration = Calibration.load(NEWEST)
    assert applied(calibration, TEAM).readings == ((2.0, 4.0),)  # shipping is protected
    found = applied(calibration, TEAM, (4.0, 2.0))
    assert found.readings == ((0.5 * 4 + 1, 0.5 * 2 - 1),)
    assert found.threshold == pytest.approx(0.5 * (1 + 4 / (1 + np.exp(3))))


@pytest.mark.parametrize("file", [FIRST, SHARED, FITTED, NEWEST], ids=lambda file: file.stem)
def test_drift_is_told_only_when_it_is_clear(file):
    calibration = Calibration.load(file)

    def notice(share, rows, question=TEAM):
        return drift_notice(calibration, "team", question, int(share * rows), rows)

    assert "30% of the answers were accepted, against" in notice(0.3, 500)
    assert notice(0.3, 10) is notice(1, 500) is notice(0, 0) is None
    assert notice(calibration.coverage - 0.03, 10**6) is None  # the labels are a sample too
    assert (notice(0, 500, Noul("Late?")) is None) == (file != FIRST)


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
        {"protected": ["sales"]},
        {"max_miss": {"billing": 0.1}},
        {"max_miss": {"billing": 0.1}, "miss_weights": {"billing": -1}},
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
    st.sampled_from([FIRST, FITTED, NEWEST]),
    st.integers(0, 2000),
    st.integers(0, 8),
    st.binary(max_size=4),
)
def test_any_edit_gives_a_calibration_or_a_format_error(tmp_path, file, start, length, inserted):
    data = file.read_bytes()
    start %= len(data)
    (tmp_path / "edited").write_bytes(data[:start] + inserted + data[start + length :])
    try:
        assert bool(Calibration.load(tmp_path / "edited").fitted) == (file != FIRST)
    except FormatError as error:
        assert "edited" in str(error)
