"""The readout, without weights."""

import enum
import json
import math
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jevstyle import Choice, Decision, InputError, NonFiniteScoreError, Noul, Score
from tests.jev.tiny import VECTORS


def decision(*readings, temperature=1.0, **fields):
    fields.setdefault("names", tuple(map(str, range(len(readings[0])))))
    counts = {"state_tokens": 3, "head_tokens": 5, "blocks": 2, "catalogue_overflow": False}
    return Decision(
        readings=readings, temperature=temperature, model="m", backend="b", **counts, **fields
    )


@pytest.mark.parametrize("case", VECTORS["cases"], ids=lambda case: case["name"])
def test_the_original_scores_give_the_original_readout(case):
    result = case["result"]
    names, scores = zip(*result["scores"].items(), strict=True)
    ours = decision(scores, names=names, temperature=result["temperature"])
    assert ours.answer == result["answer"]
    for key in ("probabilities", "top_probability", "entropy_concentration"):
        assert ours[key] == pytest.approx(result[key], abs=1e-14)


@given(
    st.sampled_from([2, 200]).flatmap(
        lambda n: st.lists(st.sampled_from([-1e4, 0.0, 1e4]), min_size=n, max_size=n)
    ),
    st.sampled_from([1e-3, 1.0, 1e3]),
)
def test_extreme_scores_and_temperatures_give_a_distribution(scores, temperature):
    result = decision(tuple(scores), temperature=temperature)
    assert math.fsum(result.probabilities.values()) == pytest.approx(1, abs=1e-12)
    assert result.answer == str(scores.index(max(scores)))
    assert 0 <= result.entropy_concentration <= 1


@pytest.mark.parametrize("score", [math.nan, math.inf, -math.inf])
def test_no_decision_has_a_non_finite_score(score):
    with pytest.raises(NonFiniteScoreError):
        decision((1.0, 2.0), (1.0, score))


def test_no_decision_lacks_a_score():
    with pytest.raises(InputError, match="one score for each"):
        decision((1.0,), names=("a", "b"))


def test_it_reads_like_the_original_dictionary():
    result = decision((1.0, 2.0))
    assert dict(result) == result.to_dict() == json.loads(json.dumps(result.to_dict()))
    assert result["answer"] == result.answer == "1"
    assert result.get("abstained") is result.get("to_dict") is None
    assert pickle.loads(pickle.dumps(result)) == result
    result.probabilities.clear()
    assert len(result.probabilities) == 2


def test_disagreement_between_readings():
    third = math.log(3)
    result = decision((third, 0.0), (third, 0.0), (0.0, third), (third, 0.0), order_free=True)
    assert result.scores == pytest.approx({"0": third * 3 / 4, "1": third / 4})
    assert (result["order_flips"], result["order_spread"]) == pytest.approx((0.25, 0.5))


@pytest.mark.parametrize(("threshold", "abstained"), [(0.5, False), (0.51, True), (math.nan, True)])
def test_it_abstains_under_the_threshold(threshold, abstained):
    assert decision((0.0, 0.0), threshold=threshold)["abstained"] is abstained


Stars = enum.IntEnum("Stars", {"BAD": 1, "GOOD": 5})
QUARTERS = (0.0, math.log(3))


@pytest.mark.parametrize(
    ("question", "values"),
    [
        (Noul("?"), [False, True]),
        (Choice("?", Stars), [Stars.BAD, Stars.GOOD]),
        (Choice("?", ["false", "true"]), ["false", "true"]),
        (Score("?", ["low", "high"]), ["low", "high"]),
    ],
)
def test_the_value_is_the_option_as_it_was_given(question, values):
    made = [decision(s, names=question.names, question=question) for s in [(1, 0), (0, 1)]]
    assert repr([each.value for each in pickle.loads(pickle.dumps(made))]) == repr(values)


@pytest.mark.parametrize(
    ("levels", "expected"),
    [(["low", "high"], 0.75), (Stars, 4), ([10, 20], 17.5), ([7, "x"], 0.75)],
)
def test_the_expected_level(levels, expected):
    assert decision(QUARTERS, question=Score("?", levels)).expected == pytest.approx(expected)


def test_only_a_score_has_an_expected_level():
    with pytest.raises(AttributeError, match="only a Score"):
        _ = decision(QUARTERS, question=Choice("?", [0, 1])).expected


def test_a_decision_that_was_stored_without_its_question_has_a_value():
    names = [("false", "true"), ("0", "1"), ("a", "b")]
    assert repr([decision(QUARTERS, names=each).value for each in names]) == "[True, 1, 'b']"
    assert decision(QUARTERS).expected == pytest.approx(0.75)


def test_a_reason_makes_a_sure_decision_abstain():
    result = decision((0.0, 1e4), threshold=1.0, abstain_reason="why")
    assert (result.top_probability, result["abstained"], result["abstain_reason"]) == (
        1,
        True,
        "why",
    )
