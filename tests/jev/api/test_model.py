"""The interface that both public classes share, and the arguments that existing scripts pass."""

import asyncio
import math
from concurrent.futures import ThreadPoolExecutor

import pytest

import jevstyle
from jevstyle import Calibration, Choice, InputError, Noul, Score
from tests.jev.tiny import JEV, STATE, TOKENIZER, VECTORS, StubBackend, open_tiny, stubbed
from tests.support import modules_loaded_by

QUESTIONS = [Choice("Which?", ["a", "b"]), Score("How?", ["low", "high"]), Noul("Is it?")]


@pytest.fixture(scope="module")
def model():
    return open_tiny("torch")


@pytest.mark.slow
def test_importing_loads_no_backend():
    loaded = modules_loaded_by("import jevstyle, jevstyle._cli.decide")
    assert not loaded & {"torch", "mlx", "transformers", "huggingface_hub"}


def test_score_many_equals_decide(model):
    together = model.decide_many(STATE, (each.to_dict() for each in QUESTIONS))
    assert model.last_timing["questions"] == 3
    for question, decision in zip(QUESTIONS, together, strict=True):
        assert decision.scores == pytest.approx(model.decide(STATE, question).scores, abs=2e-5)
    assert model.score_many(STATE, []) == []


@pytest.mark.parametrize("bad", [" ", Noul("7" * 26_000)])
def test_every_question_is_checked_before_any_is_scored(bad):
    stub = StubBackend()
    with pytest.raises(InputError):
        stubbed(stub).score_many(STATE, [*QUESTIONS, bad])
    assert stub.blocks_read == stub.heads_scored == []


@pytest.mark.parametrize("one", ["Why?", {"t": "noul", "ins": "Why?"}, Noul("Why?")])
def test_one_question_is_not_a_list(model, one):
    with pytest.raises(InputError, match="questions must be a list"):
        model.score_many(STATE, one)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"state": {"x": math.nan}}, r"the state\.x is nan"),
        ({"state": b"bytes"}, "the state is of type bytes"),
        ({"state": "cut off \ud83d"}, "the state has a lone surrogate"),
        ({"state": {"text": "cut off \ud83d"}}, "lone surrogate"),
        ({"temperature": True}, "temperature must be a number"),
        ({"temperature": math.nan}, "temperature must be finite"),
        ({"max_len": 25_601}, "max_len must be from 0 to 25600"),
        ({"category": 5}, "category must be a string"),
        ({"order_free": "no"}, "order_free must be True or False"),
        ({"images": ["receipt.png"]}, "text only"),
    ],
)
def test_bad_arguments_are_named(model, arguments, message):
    with pytest.raises(InputError, match=message):
        model.decide(**{"state": "s", "question": "q", **arguments})


def test_category_and_head_max_mean_nothing_to_the_2b(model):
    assert model.decide(STATE, "q", None, None, "theme_x", None, 1) == model.decide(STATE, "q")


def test_a_call_overrides_the_temperature_and_only_lowers_the_budget():
    model = open_tiny("torch", temperature=2, max_len=50)
    assert [model.decide("s", "q", temperature=t).temperature for t in (None, 3)] == [2, 3]
    with pytest.raises(jevstyle.InputBudgetError, match="the limit is 50"):
        model.decide(STATE, "q", max_len=25_600)


def piece(**changes):
    encode, names = TOKENIZER.encode, ["refund", "retry", "wait"]
    return {
        "prefix": encode("State:\n") + encode(STATE) + encode("\n\n"),
        "head": encode("Question [choice]: Which action?\nOptions:\n"),
        "opts": list(map(encode, names)),
        "names": names,
        "qtype": "choice",
    } | changes


@pytest.mark.parametrize("backend", ["torch", "mlx"])
def test_score_pieces(backend):
    expected = list(VECTORS["cases"][0]["result"]["scores"].values())
    assert open_tiny(backend).score_pieces([piece()] * 2) == [pytest.approx(expected, abs=2e-4)] * 2


@pytest.mark.parametrize(
    ("pieces", "message"),
    [
        ([piece(head=[700])], r"pieces\[0\].head must be from 0 to 639, not 700"),
        ([piece(prefix=[-1])], "from 0 to 639"),
        ([piece(opts=["text", "for", "ids"])], "must be a list"),
        ([piece(names=["a"])], "one name for each"),
        ([piece(), piece(prefix=[1])], "another prefix"),
        ([{"prefix": [1]}], "must be a mapping with"),
        ([piece(prefix=[1] * 25_600)], "the limit is 25,600"),
    ],
)
def test_bad_pieces(model, pieces, message):
    with pytest.raises(InputError, match=message):
        model.score_pieces(pieces)


def test_pieces_can_be_held_to_a_lower_budget(model):
    with pytest.raises(jevstyle.InputBudgetError, match="needs 58 tokens.*the limit is 57"):
        model.score_pieces([piece()], max_len=57)


def test_a_non_finite_score_is_never_returned():
    model = stubbed(StubBackend(lambda index, count: math.nan))
    for call in (lambda: model.decide("s", "q"), lambda: model.score_pieces([piece()])):
        with pytest.raises(FloatingPointError):
            call()


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["torch", "mlx"])
def test_threads_and_asyncio_get_the_serial_answers(backend):
    model = open_tiny(backend, state_cache_bytes=200_000)  # too small for all: eviction races too
    states = [f"s{index % 4}" for index in range(8)]

    def ask(state):
        return model.decide(state, "q", ["a", "b"])

    async def gathered():
        return await asyncio.gather(*(asyncio.to_thread(ask, state) for state in states[:4]))

    serial = [ask(state) for state in states[:4]]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(ask, states)) == serial * 2
    assert asyncio.run(gathered()) == serial


@pytest.mark.parametrize("backend", ["torch", "mlx"])
def test_a_closed_model_says_so(backend):
    with open_tiny(backend) as model:
        assert (model.backend, model.dtype) == (backend, "float32")
    model.close()
    with pytest.raises(jevstyle.UnavailableError, match="closed"):
        model.decide("s", "q")


def test_threads_are_set_only_on_request(monkeypatch):
    asked = []
    monkeypatch.setattr("torch.set_num_threads", asked.append)
    open_tiny("torch", category="x")
    open_tiny("torch", threads=3)
    assert asked == [3]


@pytest.mark.parametrize(
    "option",
    [
        {"dtype": "float16"},
        {"state_cache_bytes": -1},
    ],
    ids=str,
)
def test_bad_options_are_refused_by_name(option):
    with pytest.raises(InputError, match=next(iter(option))):
        open_tiny("torch", **option)


def calibration(model, **changes):
    fields = {"temperature": 2.0, "threshold": 0.7, "order_free": False}
    promise = {"max_error": 0.05, "confidence": 0.95, "coverage": 0.5}
    return Calibration(**{"model_identity": model.identity} | fields | promise | changes)


def test_a_calibration_sets_the_temperature_and_abstains(model, tmp_path):
    calibration(model).save(tmp_path / "fit.json")
    calibrated = jevstyle.load(JEV / "torch", calibration=tmp_path / "fit.json")
    sure, unsure = calibrated.score_many(STATE, [Choice("Which?", ["a"]), "The payment failed."])
    assert (sure["abstained"], unsure["abstained"], unsure.temperature) == (False, True, 2)
    assert not model.decide(STATE, "The payment failed.").abstained


def test_a_calibration_is_refused_where_its_promise_would_not_hold(model):
    fit = calibration(model)
    calibrated = open_tiny("torch", calibration=fit)
    for attempt in [
        lambda: open_tiny("torch", calibration=calibration(model, model_identity="other")),
        lambda: open_tiny("torch", calibration=fit, order_free=True),
        lambda: open_tiny("torch", calibration=fit, temperature=1.0),
        lambda: calibrated.decide("s", "q", temperature=1.0),
        lambda: calibrated.decide("s", "q", order_free=True),
    ]:
        with pytest.raises(InputError, match="calibration"):
            attempt()
