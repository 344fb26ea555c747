import datetime
import decimal
import enum
import itertools
import pickle
from enum import Enum
from typing import Literal

import attrs
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jevstyle import Choice, Noul, QuestionError, Score
from jevstyle._pure.questions.forms import as_question
from jevstyle._pure.questions.order import orders
from jevstyle._pure.questions.types import MAX_OPTIONS


class Team(enum.StrEnum):
    BILLING = "billing"


@pytest.mark.parametrize(
    ("question", "texts"),
    [
        (Choice("q", {1: None, 2: "two"}), ("1", "2: two")),
        (Choice("q", (Team.BILLING, "x")), ("billing", "x")),
        (Choice("q", {"a": {"é": [1, None]}}), ('a: {"é": [1, null]}',)),
        (Choice("q", {"a": datetime.date(2026, 1, 2)}), ('a: "2026-01-02"',)),
        (
            Score("q", [{"max": decimal.Decimal("1.5")}, ""]),
            ('level 0: {"max": "1.5"}', "level 1: "),
        ),
        (Noul("q", false=0, true=""), ("false: 0", "true: yes, the statement holds")),
    ],
)
def test_option_texts(question, texts):
    assert question.texts == texts


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("q", {1: "x", "1": "y", "b": None}), "'1' appears twice"),
        (("q", ["\u00e9", "e\u0301"]), "appears twice"),
        (("q", {"a", "b"}), "non-empty list"),
        (("q", [{"name": "a"}]), "cannot name an option"),
        (("q", [10**5000]), "cannot name an option"),
        (("q", range(MAX_OPTIONS + 1)), "10,001 options; at most 10,000"),
        (("q", {"a": object()}), "description of 'a' .* no text form"),
        (("q", {"a": b"x"}), "no text form"),
        (("q", {"a": float("nan")}), "description of 'a' must be text or JSON"),
        (("q", {"a": ["\ud83d"]}), "lone surrogate"),
        (("q\ud83d",), "lone surrogate"),
        (("q", {True: "A", False: "B"}, "noul"), "unknown key True; did you mean 'true'"),
        (("q", {"True": "A", "yes": "B"}, "noul"), "unknown key 'True'"),
        (("q", {"true": "A", "false": "B"}), "qtype 'noul' or 'choice'"),
        (("q", "good", "score"), "list of 2 to 10 levels"),
        (("q", {"low": "bad", "high": "great"}, "score"), "list of 2 to 10 levels"),
        (("q", 5, "score"), "list of 2 to 10 levels"),
        (({"t": "noul", "ins": "q"}, ["a", "b"], "choice"), "drop options and qtype"),
        ((Noul("q"), None, "noul"), "drop options and qtype"),
        (
            ({"t": "noul", "ins": "q", "criteria": {}},),
            "unknown key 'criteria'; did you mean 'crit'",
        ),
    ],
)
def test_a_doubtful_question_is_refused(arguments, message):
    with pytest.raises(QuestionError, match=message):
        as_question(*arguments)


def test_a_choice_between_true_and_false_can_be_asked_for():
    assert as_question("q", {"true": "A", "false": "B"}, "choice").names == ("true", "false")


def test_a_question_is_a_value():
    options = {"a": ["x"], "b": None}
    question = Choice("q", options)
    options["a"].append("y")
    assert question == Choice("q", {"a": '["x"]', "b": ""}) != Choice("q", ["b", "a"])
    assert {question, pickle.loads(pickle.dumps(question))} == {question}
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        question.instructions = "other"


WORDS = st.sampled_from(["t", "ins", "crit", "choice", "score", "noul", "true", "false", " "])
TEXTS = WORDS | st.text(st.characters(), max_size=4)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=6,
)
WIRE_FORMS = st.fixed_dictionaries({"t": WORDS | VALUES, "ins": TEXTS | VALUES, "crit": VALUES})


@given(st.tuples(WIRE_FORMS) | st.tuples(TEXTS | VALUES, VALUES, st.none() | WORDS | VALUES))
def test_anything_is_refused_or_survives_its_wire_form(arguments):
    try:
        question = as_question(*arguments)
    except QuestionError:
        return
    assert as_question(question.to_dict()) == question
    assert len(set(question.names)) == len(question.texts) > 0


def test_members_of_an_enum_are_named_by_their_values():
    team = Enum("Team", {"BILLING": "billing", "SALES": "sales"}, type=str)
    assert Choice("Which team?", list(team)).names == ("billing", "sales")


Desk = Enum("Desk", {"FRONT": "front desk", "BACK_OFFICE": 2})
Stars = enum.IntEnum("Stars", {"GOOD": 5, "BAD": 1})


@pytest.mark.parametrize(
    ("kind", "options", "texts", "values"),
    [
        (Choice, Desk, ("front desk", "back_office"), tuple(Desk)),
        (Choice, list(Desk), ("front desk", "back_office"), tuple(Desk)),
        (Choice, {Desk.FRONT: "in"}, ("front desk: in",), (Desk.FRONT,)),
        (Choice, Stars, ("5: good", "1: bad"), (Stars.GOOD, Stars.BAD)),
        (Choice, Literal["a", 1], ("a", "1"), ("a", 1)),
        (Choice, pd.Series(["b", "a", "b"]).unique(), ("b", "a"), ("b", "a")),
        (Choice, np.float32([0.1, 2]), ("0.1", "2.0"), (0.1, 2.0)),
        (Choice, {"a": 1}.keys(), ("a",), ("a",)),
        (Choice, {"a": np.arange(2000)}, (f"a: {list(range(2000))}",), ("a",)),
        (Score, Stars, ("level 0: bad", "level 1: good"), (Stars.BAD, Stars.GOOD)),
        (Score, np.arange(1, 3), ("level 0: 1", "level 1: 2"), (1, 2)),
    ],
)
def test_options_in_python_s_own_types(kind, options, texts, values):
    question = kind("q", options)
    assert (question.texts, repr(question.values)) == (texts, repr(values))


@pytest.mark.parametrize("kind", [Choice, Score])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["a", float("nan")], "missing value"),
        (pd.Series(["a", None]).unique(), "missing value"),
        (pd.array([1, None]), "missing value"),
        (pl.Series(["a", None]), "missing value"),
        (pd.DataFrame({"team": ["a"], "n": [1]}), "one of its columns"),
        (pd.Series(["a", "b", "a"]).value_counts(), "named rows"),
        (itertools.count(), "at most 10,000|2 to 10"),
    ],
)
def test_options_that_would_be_something_else_are_refused(kind, options, message):
    with pytest.raises(QuestionError, match=message):
        kind("q", options)


@pytest.mark.parametrize(
    ("given", "firsts"), [("lbjdhfgeicka", "acegik"), ("ibgdefcha", "abdegh"), ("cadb", "abcd")]
)
def test_order_free_rotations_are_evenly_spaced(given, firsts):
    found = orders(Choice("Which?", list(given)), order_free=True)
    shown = ["".join(given[place] for place in order) for order in found]
    assert "".join(each[0] for each in shown) == firsts
    assert all(len(each) == len(given) and each in "".join(sorted(given)) * 2 for each in shown)
