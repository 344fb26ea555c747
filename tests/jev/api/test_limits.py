"""Oversized input is refused for what it costs to look at it: counted in characters tokenized."""

import pytest

from _pinrun.tokenizer import Tokenizer
from jevstyle import InputBudgetError, InputError
from jevstyle._pure.budget import refuse_if_hopeless
from tests.jev.tiny import TOKENIZER, StubBackend, stubbed


@pytest.fixture(scope="module")
def model():
    return stubbed(StubBackend())


@pytest.fixture
def tokenized(model, monkeypatch):
    lengths, encode = [], Tokenizer.encode

    def counting(self, text):
        lengths.append(len(text))
        return encode(self, text)

    monkeypatch.setattr(Tokenizer, "encode", counting)
    return lengths


def cyclic():
    state = []
    state.append(state)
    return state


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        lambda: "word " * 20_000_000,
        lambda: "word " * 1_000_000,
        lambda: {"log": ["word " * 200] * 100_000},
        lambda: [0] * 10_000_000,
        lambda: [[[0] * 1000] * 1000] * 1000,
        cyclic,
    ],
)
def test_a_huge_state_is_not_tokenized(model, tokenized, make):
    with pytest.raises(InputBudgetError, match="the state .* 4,194,304 characters"):
        model.decide(make(), "q")
    assert tokenized == []


@pytest.mark.parametrize(
    "arguments",
    [
        ("word " * 800_000, "q"),
        ("s", "word " * 800_000),
        ("s", "q", {str(index): "word " * 100 for index in range(5000)}),
        ("s", "q", {"a": "word " * 2_000_000}),
    ],
    ids=["state", "question", "many options", "one option"],
)
def test_a_long_text_is_tokenized_only_until_it_cannot_fit(model, tokenized, arguments):
    with pytest.raises(InputBudgetError, match="Nothing was truncated"):
        model.decide(*arguments)
    assert sum(tokenized) < 150_000


def test_a_long_text_that_fits_exactly_is_not_refused():
    word = max((TOKENIZER.decode([index]) for index in range(588)), key=len)
    text = word * 20_000
    assert len(TOKENIZER.encode(text)) == 20_000 < len(text) / 8
    refuse_if_hopeless("it", text, TOKENIZER, 20_000)
    with pytest.raises(InputBudgetError):
        refuse_if_hopeless("it", text, TOKENIZER, 15_000)


@pytest.mark.slow
def test_deep_nesting_is_named(model):
    state = []
    for _ in range(2000):
        state = [state]
    with pytest.raises(InputError, match="nested more than 128"):
        model.decide(state, "q")
    with pytest.raises(InputError, match="description of 'a'"):
        for _ in range(200_000):
            state = [state]
        model.decide("s", "q", {"a": state})
