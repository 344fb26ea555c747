"""The readout, without weights."""

import json
import math
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jevstyle import Decision, InputError, NonFiniteScoreError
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
