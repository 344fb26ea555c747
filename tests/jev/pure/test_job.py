"""The budget, the rotations and the assembly of a decision, without a model."""

import json
import pickle

import numpy as np
import pytest

from jevstyle import Choice, InputBudgetError, InputError, NonFiniteScoreError, Noul
from jevstyle._pure.job import assemble, gather, make_job, make_jobs
from jevstyle._pure.prompts import Activations
from jevstyle._pure.protocols.jev_style import JevStyle
from jevstyle._pure.questions.forms import as_question
from jevstyle._pure.settings import Settings
from tests.jev.tiny import AS_V1, JEV, STATE, TOKENIZER, VECTORS, FakeFiles, assert_same_result

READOUT = json.loads((JEV / "torch/readout_config.json").read_bytes())
ACTION = Choice("Which action?", ["refund", "retry", "wait"])  # with STATE, 58 tokens


def settings_of(readout=READOUT, **options):
    tokenizer = (JEV / "torch/tokenizer.json").read_bytes()
    protocol = JevStyle(FakeFiles({"readout_config.json": readout, "tokenizer.json": tokenizer}))
    settings = Settings(protocol=protocol, model_name="tiny", context_length=protocol.max_len)
    return settings.override(**options)


def job_of(state, questions, max_tokens=None, **options):
    return make_job(settings_of(**options), state, questions, max_tokens)


def giving(scores):
    """Activations whose yes-minus-no scores, and whose hidden states, are these."""
    return Activations(np.array(scores, float)[:, None], np.array([[1.0], [0.0]]), None)


@pytest.mark.parametrize("case", VECTORS["cases"], ids=lambda case: case["name"])
def test_the_original_scores_give_the_original_result(case):
    given = case["input"]
    question = as_question(given["question"], given.get("options"), given.get("qtype"))
    job = job_of(given["state"], [question], temperature=given.get("temperature"))
    scores = gather(job.rendered[0], [giving([*case["result"]["scores"].values()])])
    decision = assemble(job, job.rendered[0], scores, "none")
    assert_same_result(decision, case["result"], tolerance=1e-14)
    assert job.tokens == case["result"]["input_tokens"]


def test_the_budget_is_exact_and_its_error_has_the_counts():
    assert job_of(STATE, [ACTION], max_len=58).tokens == 58
    with pytest.raises(InputBudgetError) as caught:
        job_of(STATE, [ACTION], max_len=57)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.limit, error.tokens) == (57, 58)
    assert (error.state_tokens, error.question_tokens, str(error)) == (26, 32, str(caught.value))


def test_counts_that_were_not_made_are_none():
    with pytest.raises(InputBudgetError) as caught:
        job_of("word " * 100_000, [ACTION])
    assert (caught.value.limit, caught.value.tokens) == (25_600, None)
    with pytest.raises(InputBudgetError) as caught:
        job_of(STATE, [ACTION], readout=READOUT | AS_V1, head_max=5)
    assert (caught.value.limit, caught.value.state_tokens) == (5, None)
    assert caught.value.question_tokens == caught.value.tokens > 5


def test_a_total_counts_the_state_once_and_stops_at_the_first_question_over_it():
    assert job_of(STATE, [ACTION] * 2, order_free=True).tokens == 26 + 2 * 3 * 32
    never_reached = Choice("?", range(10_000))
    with pytest.raises(InputBudgetError, match="need 122 tokens in all; the limit is 90"):
        job_of(STATE, [ACTION] * 3 + [never_reached], max_tokens=90)


def test_scores_and_hidden_states_return_from_their_rotations():
    (rendered,) = job_of("", [Choice("?", ["c", "a", "b"])], order_free=True).rendered
    shown = ["abc", "bca", "cab"]
    for each, names in zip(rendered.renderings, shown, strict=True):
        text = TOKENIZER.decode(each.prompts[0].suffix[0].tokens)
        assert text.endswith("".join(f"- {name} ->\n" for name in names))
    scores = [[ord(name) + turn for name in names] for turn, names in enumerate(shown)]
    found = gather(rendered, map(giving, scores))
    assert found.readings == ((99, 97, 98), (100, 98, 99), (101, 99, 100))
    assert found.hidden.tolist() == [[100], [98], [99]]
    with pytest.raises(NonFiniteScoreError):
        gather(rendered, [giving([0, 0, np.nan])] * 3)


@pytest.mark.parametrize("bad", [None, np.nan, b"x", "7" * 26_000], ids=type)
def test_an_error_names_the_state_at_fault(bad):
    with pytest.raises(InputError, match=r"^states\[1\]: ") as caught:
        make_jobs(settings_of(), ["fine", bad], [Noul("?")])
    assert not isinstance(bad, str) or caught.value.tokens > caught.value.limit


def test_a_misspelt_category_is_refused_where_categories_have_temperatures():
    assert settings_of(READOUT | AS_V1, category="theme_routing").category == "theme_routing"
    assert settings_of(category="typed_oficial").category == "typed_oficial"
    with pytest.raises(InputError, match="typed_official"):
        settings_of(READOUT | AS_V1, category="typed_oficial")
