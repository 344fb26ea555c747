"""The original runtime's answers and refusals, through the public classes of both backends."""

import builtins
from functools import cache

import pytest

import jevstyle
from tests.jev.tiny import VECTORS, StubBackend, assert_same_result, open_tiny, stubbed

TOLERANCE = VECTORS["tolerance"]
model_for = cache(open_tiny)


def cases(*, longest_quick):
    return [
        pytest.param(
            case,
            id=case["name"],
            marks=[pytest.mark.slow] if len(case["ids"]) > longest_quick else [],
        )
        for case in VECTORS["cases"]
    ]


@pytest.mark.parametrize("case", cases(longest_quick=25_600))
def test_torch(case):
    decision = model_for("torch").decide(**case["input"])
    assert_same_result(decision.to_dict(), case["result"])
    assert (decision.model, decision.backend) == ("tiny-random-a", "torch")


@pytest.mark.parametrize("case", cases(longest_quick=60))
def test_mlx(case):
    decision = model_for("mlx").decide(**case["input"])
    assert_same_result(decision.to_dict(), case["result"])
    assert (decision.model, decision.backend) == ("tiny-random-a", "mlx")


@pytest.mark.parametrize("case", cases(longest_quick=50))
def test_mlx_8bit(case):
    scores = model_for("mlx", precision="8bit").decide(**case["input"]).scores
    tolerance = TOLERANCE["8bit_float32_scores_abs"]
    assert list(scores.values()) == pytest.approx(case["scores_8bit_float32"], abs=tolerance)


@pytest.mark.parametrize("case", cases(longest_quick=50))
def test_mlx_native(case):
    model = model_for("mlx", compute_dtype="release")
    scores = model.decide(**case["input"]).scores
    tolerance = TOLERANCE["bf16_native_scores_abs"]
    assert model.dtype == "bfloat16"
    assert list(scores.values()) == pytest.approx(case["scores_bf16_native"], abs=tolerance)


@pytest.mark.parametrize("backend", ["torch", "mlx"])
@pytest.mark.parametrize("case", VECTORS["errors"], ids=lambda case: case["name"])
def test_refusals(case, backend):
    name = (
        "InputError" if case["error"] == "TypeError" else case["error"]
    )  # it leaked; ours is named
    with pytest.raises(getattr(jevstyle, name, None) or getattr(builtins, name)) as raised:
        model_for(backend).decide(**case["input"])
    assert isinstance(raised.value, jevstyle.PinrunError)


def test_the_budget_is_exact():
    budget, stub = VECTORS["budget"], StubBackend()
    accepted, model = budget["accepted"], stubbed(stub)
    with pytest.raises(jevstyle.InputBudgetError, match="25,601 tokens .* the limit is 25,600"):
        model.decide("7" * budget["refused"]["repeat"], budget["question"])
    assert not stub.blocks_read

    decision = model.decide("7" * accepted["repeat"], budget["question"])
    (head,) = stub.heads_scored
    assert decision.input_tokens == accepted["input_tokens"]
    assert [decision.state_tokens + slot for slot in head.slots] == accepted["slots"]
    lengths = stub.blocks_read + [len(block) for block in head.blocks]
    assert lengths == [stop - start for start, stop in accepted["blocks"]]
