"""How a request becomes the model's input, and a decision the protocol's answer."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jevstyle import Choice, Noul, Score
from jevstyle._pure.questions.forms import as_question
from jevstyle._pure.questions.types import level_labels
from jevstyle._tasks.systemone import Refusal, choice_confidence, parse_query, score_confidence

LEVELS = [
    "low",
    {"label": "mid", "description": "soon"},
    {"label": "high", "description": None},
    {"label": "top", "examples": [1, 2]},
    ["a", "b"],
]


def parsed(question):
    return parse_query({"state": "", "questions": {"q": question}}).asked[0]


def test_the_published_confidences():
    assert choice_confidence([0.7, 0.2, 0.1]) == pytest.approx(0.55)
    assert choice_confidence([1.0]) == 1
    assert score_confidence([0.1, 0.2, 0.7]) == pytest.approx(0.4)
    assert score_confidence([0.5, 0.0, 0.5]) == 0


def test_instructions_are_compact_and_descriptions_are_not():
    structure = {"é": [1, 2]}
    asked = parsed({"type": "choice", "instructions": structure, "criteria": {"a": structure}})
    assert asked.question == Choice('{"é":[1,2]}', {"a": '{"é": [1, 2]}'})


def test_levels_and_their_legend():
    asked = parsed({"type": "score", "instructions": "?", "criteria": LEVELS})
    texts = ["low", "mid: soon", "high", '{"label": "top", "examples": [1, 2]}', '["a", "b"]']
    assert asked.question == Score("?", texts)
    assert level_labels(asked.question) == ("low", "mid", "high", "top", '["a","b"]')


def test_criteria_may_stand_without_instructions():
    asked = parsed({"type": "noul", "criteria": {"true": "late"}})
    assert asked.question == Noul("Which outcome holds?", true="late")


texts = st.sampled_from(["", " ", "a", "é", "label", "description", "true", "false"])
values = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 1) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)
questions = st.fixed_dictionaries(
    {"type": st.sampled_from(["choice", "score", "noul", "box", None, []])},
    optional={"instructions": values, "criteria": values, "other": values},
)


@given(values, questions | values)
def test_any_request_is_a_query_or_a_refusal(state, question):
    try:
        query = parse_query({"state": state or "", "questions": {"q": question}})
    except Refusal as refusal:
        assert refusal.question == (None if refusal.code == "invalid_request" else "q")
    else:
        assert query.asked[0].question.qtype == question["type"]


@given(
    st.sampled_from(["choice", "score", "noul"]),
    st.just("?") | values,
    st.dictionaries(texts, values, max_size=2) | st.lists(values, min_size=2, max_size=3),
)
def test_what_the_authors_server_takes_is_read_the_same_way(qtype, instructions, criteria):
    theirs = pytest.importorskip("jev_style.schema")
    question = {"type": qtype, "instructions": instructions, "criteria": criteria}
    try:
        expected = theirs.parse_question("q", question)
    except theirs.ApiError:
        return
    asked = parsed(question)
    assert asked.question == as_question(expected.internal)
    legend = level_labels(asked.question) if qtype == "score" else ()
    assert legend == tuple(expected.legend.values())
