"""Batches, explanations, counts, and decisions under what `fit` learned."""

import math

import numpy as np
import pandas as pd
import pytest

import jevstyle
from jevstyle import Calibration, Choice, Estimate, FittedQuestion, InputError, Noul, Score
from jevstyle._api.model import engine_of
from jevstyle.testing import scripted
from tests.jev.tiny import STATE, VECTORS, StubBackend, assert_same_result, open_tiny, stubbed

ACTION = Choice("Which action?", ["refund", "retry", "wait"])
QUESTIONS = {"action": ACTION, "how": Score("How?", ["low", "high"]), "is": Noul("Is it?")}


@pytest.fixture(scope="module")
def model():
    return open_tiny("torch")


@pytest.fixture(scope="module")
def demo():
    return jevstyle.load("demo")


@pytest.mark.parametrize("backend", ["torch", pytest.param("mlx", marks=pytest.mark.slow)])
def test_a_batch_equals_each_state_alone(backend):
    model = open_tiny(backend, state_cache_bytes=0)
    states, options = [STATE, "", {"a": [1]}, STATE], {"order_free": True, "temperature": 2}
    rows = model.decide_batch(pd.Series(states), QUESTIONS, **options)
    for state, row in zip(states, rows, strict=True):
        alone = model.score_many(state, QUESTIONS.values(), **options)
        for name, decision in zip(QUESTIONS, alone, strict=True):
            assert row[name].scores == pytest.approx(decision.scores, abs=2e-5)
            assert (row[name].input_tokens, row[name].temperature) == (decision.input_tokens, 2)


def test_a_batch_gives_the_original_result(model):
    rows = model.decide_batch(["other", STATE], QUESTIONS)
    assert_same_result(rows[1]["action"], VECTORS["cases"][0]["result"])
    assert model.decide_batch([], QUESTIONS) == []


@pytest.mark.parametrize("states", ["one text", {"text": "x"}, pd.DataFrame({"text": ["x"]})])
def test_states_are_not_mistaken_for_their_letters_or_keys(model, states):
    with pytest.raises(InputError, match="states must be a list"):
        model.decide_batch(states, QUESTIONS)


def test_one_job_s_error_is_its_alone():
    model = stubbed(StubBackend(lambda index, count: math.nan if count == 3 else index))
    bad, good = engine_of(model).answer(
        [engine_of(model).prepare("s", [each]) for each in (ACTION, "Is it?")]
    )
    assert isinstance(bad, jevstyle.NonFiniteScoreError)
    assert good[0].value is True


@pytest.mark.slow
def test_the_count_is_what_the_budget_is_held_to(model):
    assert model.count_tokens(STATE, ACTION) == VECTORS["cases"][0]["result"]["input_tokens"]
    with pytest.raises(jevstyle.InputBudgetError) as caught:
        model.decide("7" * 26_000, "Which?", ["a", "b"])
    assert model.count_tokens("7" * 26_000, "Which?", ["a", "b"]) == caught.value.tokens
    assert model.count_tokens("7" * 300_000, "Which?", ["a", "b"]) == caught.value.tokens + 274_000


@pytest.mark.parametrize("place", range(3))
@pytest.mark.parametrize(
    "join", [" ".join, "\n".join, lambda lines: dict(zip("abc", lines, strict=True))]
)
def test_the_demo_s_deciding_part_comes_first(demo, join, place):
    lines = ["Good morning.", "Thank you."]
    lines.insert(place, "My parcel is late.")
    why = demo.explain(join(lines), "Which team?", ["billing", "shipping", "technical"])
    assert (why.decision.value, why.parts[0].text) == ("shipping", "My parcel is late.")


def test_effects_are_falls_in_log_odds_found_in_one_batch():
    odds = {"rm\nls\nsorry": 4, "ls\nsorry": 1 / 4, "rm\nsorry": 4, "rm\nls": 8}
    model = scripted({"Harm?": lambda state: {True: odds[state] / (1 + odds[state])}})
    why = model.explain("rm\nls\nsorry", "Harm?")
    assert [part.effect for part in why.parts] == pytest.approx(np.log([16, 1, 1 / 2]))
    assert model.last_timing["questions"] == 4
    assert str(why).splitlines() == [
        "true (0.800)",
        "  +2.77  line 1  rm  (without it: false)",
        "  +0.00  line 2  ls",
        "  -0.69  line 3  sorry",
    ]


def test_a_certain_answer_can_be_explained():
    model = scripted({"Harm?": lambda state: "rm" in state, "Only?": "a"})
    log = [f"ls {number}" for number in range(1000)]
    log[617] = "rm"
    assert model.explain(log, "Harm?", max_parts=10).parts[0].where == "[600] to [699]"
    assert model.explain("a. b", "Only?", ["a"]).parts[0].effect == 0


def calibrated(model, **fields):
    promise = {"order_free": False, "max_error": 0.05, "confidence": 0.95}
    build = Calibration._of_fit if "fitted" in fields else Calibration
    calibration = build(model_identity=model.identity, **promise, **fields)
    return open_tiny("torch", calibration=calibration)


def fitted(question, **fields):
    report = dict.fromkeys(["before", "after", "gain"], Estimate(0.5, 0.4, 0.6))
    usual = {"form": "bias", "scale": 1.0, "temperature": 2.0, "weights": b"", "labels": 100}
    return FittedQuestion(question=question, coverage=0.5, **report, **usual | fields)


def test_what_was_fitted_changes_answers_question_by_question(model):
    (((_, hidden),),) = engine_of(model).answer_with_hidden(
        [engine_of(model).prepare(STATE, [ACTION])]
    )
    weights = np.random.default_rng(0).normal(size=(3, hidden.size)).astype("<f4")
    entries = {
        "action": fitted(
            ACTION, form="head", bias=(0.0,) * 3, weights=weights.tobytes(), threshold=0
        ),
        "is": fitted(Noul("Is it?"), scale=0.0, bias=(0.0, 2.0), threshold=0.8),
    }
    action, how, noul = calibrated(model, fitted=entries).score_many(STATE, QUESTIONS.values())
    original = list(VECTORS["cases"][0]["result"]["scores"].values())
    wanted = original + weights @ hidden.ravel()
    assert list(action.scores.values()) == pytest.approx(wanted, abs=1e-3)
    assert (noul.value, noul.top_probability) == (True, pytest.approx(1 / (1 + math.exp(-1))))
    assert [each["abstained"] for each in (action, how, noul)] == [False, True, True]
    assert "fitted on other questions" in how["abstain_reason"]
    assert "abstain_reason" not in noul
    plain = model.decide(STATE, QUESTIONS["how"])
    assert how.probabilities == pytest.approx(plain.probabilities, abs=1e-5)
