import datetime
from enum import IntEnum
from typing import Annotated, Literal

import attrs
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import jevstyle
from jevstyle import Choice, InputError, Score, annotate
from jevstyle._api.engine import DecisionEngine
from jevstyle._api.model import engine_of
from jevstyle.testing import scripted
from tests.jev.tiny import JEV
from tests.support import DATA

pytestmark = pytest.mark.filterwarnings("ignore:.*rows failed")

QUESTIONS = {
    "team": Choice("Which team?", ["billing", "shipping"]),
    "late": "Is it late?",
    "mood": {"type": "score", "instructions": "How calm?", "criteria": ["angry", "calm"]},
}
NEW = [f"{name}_{part}" for name in QUESTIONS for part in ("answer", "probability")] + ["error"]
TICKETS = {
    "n": [3, 1, 2],
    "day": [datetime.date(2024, 1, day) for day in (1, 2, 3)],
    "body": ["Charged twice.", None, "Where is it?"],
}
BODY = {"state": "body"}


@pytest.fixture(scope="module")
def model():
    return jevstyle.load(JEV / "torch", device="cpu", max_len=400)


def asked_alone(model, state):
    team, late, mood = (model.decide(state, question) for question in QUESTIONS.values())
    cells = [
        *(team.answer, team.top_probability),
        *(late.answer == "true", late.top_probability),
        *(["angry", "calm"][int(mood.answer)], mood.top_probability),
        None,
    ]
    return pytest.approx(dict(zip(NEW, cells, strict=True)), abs=1e-5)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_table_comes_back_as_its_own_kind_with_the_answers(model, make):
    table = make(TICKETS)
    with pytest.warns(UserWarning, match="1 of 3 rows failed"):
        found = annotate(model, table, QUESTIONS, columns=BODY)
    assert type(found) is type(table)
    before, after = pa.table(table), pa.table(found)
    assert after.column_names == [*TICKETS, *NEW]
    assert after.select(list(TICKETS)).equals(before)
    first, bad, last = after.select(NEW).to_pylist()
    assert first == asked_alone(model, "Charged twice.")
    assert last == asked_alone(model, "Where is it?")
    assert bad.pop("error") == "InputError: row 1: the row has no 'state' in 'body'"
    assert set(bad.values()) == {None}


def test_pandas_keeps_its_index_and_odd_column_names(model):
    table = pd.DataFrame({0: [1, 2], "state": ["a", "b"]}, index=["z", "z"])
    found = annotate(model, table, QUESTIONS)
    pd.testing.assert_frame_equal(found[[0, "state"]], table)
    assert found.iloc[1]["team_probability"] == pytest.approx(
        model.decide("b", QUESTIONS["team"]).top_probability, abs=1e-5
    )


def test_an_empty_or_lazy_table(model):
    empty = annotate(model, pl.DataFrame(TICKETS).clear().lazy(), QUESTIONS, columns=BODY)
    assert (empty.shape, empty.schema["late_answer"]) == ((0, 10), pl.Boolean)


def test_several_columns_are_an_object_of_those_that_are_filled(model, tmp_path):
    (file := tmp_path / "t.csv").write_text("Body,day,subject\nb,2024-01-02, \nc,2024-01-03,s\n")
    frame = pd.DataFrame({"Body": ["b", "c"], "day": TICKETS["day"][1:], "subject": [None, "s"]})
    columns = {"state": ["subject", "Body", "day"], "team": "queue"}
    from_file = annotate(model, file, QUESTIONS, columns=columns)
    from_frame = pa.table(annotate(model, frame, QUESTIONS, columns=columns)).to_pylist()
    states = [
        {"Body": "b", "day": "2024-01-02"},
        {"subject": "s", "Body": "c", "day": "2024-01-03"},
    ]
    for row, state in zip(from_file + from_frame, states * 2, strict=True):
        assert {name: row[name] for name in NEW} == asked_alone(model, state)
    assert from_file[0]["subject"] == " "


def test_dicts_keep_their_own_objects_and_bad_ones_fail_alone(model, monkeypatch):
    sizes, answer = [], DecisionEngine.answer
    monkeypatch.setattr(DecisionEngine, "answer", lambda m, b: sizes.append(len(b)) or answer(m, b))
    token = object()
    rows = [{"state": "a", "own": token}, "text", {"state": "7" * 500}, {"state": " "}]
    found = annotate(model, iter([*rows, {"state": 7}]), QUESTIONS)
    assert found[0]["own"] is token and list(rows[0]) == ["state", "own"]
    kinds = [row["error"] and row["error"].partition(":")[0] for row in found]
    assert kinds == [None, "InputError", "InputBudgetError", "InputError", None]
    assert sizes == [2]


def test_a_state_that_contains_itself_fails_alone(model):
    state = {}
    state.update(left=state, right=state)
    bad, good = annotate(model, [{"state": state}, {"state": "s"}], QUESTIONS)
    assert bad["error"] and good["error"] is None


def test_a_level_shows_as_its_text(model):
    mood = IntEnum("Mood", {"ANGRY": 1, "CALM": 5})
    described = [{"label": name, "description": "so"} for name in ("low", "high")]
    questions = {"a": Score("How?", mood), "b": {"type": "score", "criteria": described}}
    (row,) = annotate(model, [{"state": "s"}], questions)
    assert row["a_answer"].lower() in ("angry", "calm") and row["b_answer"] in ("low", "high")


def test_a_calibration_adds_who_abstained(model):
    stored = jevstyle.Calibration.load(DATA / "formats/jevstyle-journal-v1-calibrated.json")
    states = [{"state": "Charged twice."}, {"state": "Where is it?"}]
    sure = [row["late_probability"] for row in annotate(model, states, {"late": "Is it late?"})]
    temperature = model.decide("s", "Is it late?").temperature
    calibration = attrs.evolve(stored, temperature=temperature, threshold=sum(sure) / 2)
    careful = jevstyle.load(JEV / "torch", device="cpu", calibration=calibration)
    rows = annotate(careful, states, {"late": "Is it late?"})
    assert [row["late_abstained"] for row in rows] == [p == min(sure) for p in sure]


def test_a_column_called_error_is_never_replaced(model):
    log = [{"error": "disk full"}]
    with pytest.raises(InputError, match="already has a column 'error'"):
        annotate(model, log, QUESTIONS, columns={"state": "error"})
    (row,) = annotate(model, log, QUESTIONS, columns={"state": "error", "error": "problem"})
    assert (row["error"], row["problem"]) == ("disk full", None)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (pd.DataFrame(TICKETS), {}, "say which column is 'state'"),
        (pd.DataFrame(TICKETS), {"columns": {"state": ["body", "dya"]}}, "did you mean 'day'"),
        (pd.DataFrame(TICKETS), {"columns": {"body": "state"}}, "the field comes first"),
        (pd.DataFrame(TICKETS), {"columns": {"body": ["state"]}}, "the field comes first"),
        (pd.DataFrame({"state": ["s"], "team_answer": ["x"]}), {}, "column 'team_answer'"),
        (pd.DataFrame([["a", "b"]], columns=["state", "state"]), {}, "names of their own"),
        ([{"body": "s"}], {}, "say which column is 'state'"),
        (["text"], {}, "must be a JSON object"),
        (TICKETS, {}, "must be a path, a data frame or an iterable of rows"),
        ([{"state": "s"}], {"questions": {"long": "7" * 500}}, "question 'long'"),
    ],
)
def test_what_is_wrong_with_every_row_is_raised(model, table, options, message):
    with pytest.raises(InputError, match=message):
        annotate(model, table, **{"questions": QUESTIONS} | options)


@attrs.frozen
class Triage:
    team: Annotated[Literal["billing", "shipping"], "Which team?"]
    stars: Annotated[IntEnum("Stars", {"FEW": 1, "MANY": 5}), "How many?"]
    late: Annotated[bool, "Late?"]
    topics: Annotated[set[Literal["a", "b", "c"]], "About {}?"]


def test_a_class_with_every_probability():
    script = {"Which team?": {"billing": 0.7}, "How many?": {5: 0.75}, "Late?": {True: 0.1}}
    script |= {"About a?": {True: 0.9}, "About b?": {True: 0.2}, "About c?": True}
    (row,) = annotate(scripted(script), [{"state": "s"}], Triage, probabilities=True)
    expected = {
        "state": "s",
        **{
            "team_answer": "billing",
            "team_probability": 0.7,
            "team_p_billing": 0.7,
            "team_p_shipping": 0.3,
        },
        **{
            "stars_answer": "many",
            "stars_probability": 0.75,
            "stars_p_few": 0.25,
            "stars_p_many": 0.75,
        },
        "stars_expected": 4,
        **{"late_answer": False, "late_probability": 0.9, "late_p_false": 0.9, "late_p_true": 0.1},
        **{"topics_answer": "a, c", "topics_probability": 0.72},
        **{"topics_p_a": 0.9, "topics_p_b": 0.2, "topics_p_c": 1},
        "error": None,
    }
    assert row == pytest.approx(expected) and list(row) == list(expected)
    (row,) = annotate(scripted(script, threshold=0.85), [{"state": "s"}], Triage)
    assert (row["late_abstained"], row["topics_abstained"]) == (False, True)


def test_two_questions_cannot_share_a_column(model):
    questions = {"a": Choice("Which?", ["b_answer", "c"]), "a_p_b": "Late?"}
    with pytest.raises(InputError, match="two questions need the column 'a_p_b_answer'"):
        annotate(model, [{"state": "s"}], questions, probabilities=True)


def test_equal_states_are_asked_once_however_far_apart():
    asked = []
    model = scripted({"Even?": lambda state: asked.append(state) or int(state) % 2 == 0})
    rows = [{"n": n, "state": str(n % 100)} for n in range(300)]
    found = annotate(model, rows, {"even": "Even?"})
    assert [row["even_answer"] for row in found] == [n % 2 == 0 for n in range(300)]
    assert sorted(asked, key=int) == list(map(str, range(100)))


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_sample_is_the_same_rows_of_any_table(make):
    model = scripted({"Even?": lambda state: int(state[1:]) % 2 == 0})
    table = {"n": list(range(200)), "state": [f"n{n}" if n % 5 else "" for n in range(200)]}
    rows = pa.table(table).to_pylist()
    few, more, other = (
        [row["n"] for row in annotate(model, rows, {"even": "Even?"}, sample=size, seed=seed)]
        for size, seed in [(20, 0), (999, 0), (20, 1)]
    )
    assert few == more[:20] != other and min(few) < 50 and max(few) > 150
    assert sorted(more) == [n for n in range(200) if n % 5]
    found = pa.table(annotate(model, make(table), {"even": "Even?"}, sample=20))
    assert found["n"].to_pylist() == few
    assert found["even_answer"].to_pylist() == [n % 2 == 0 for n in few]


@pytest.mark.parametrize("options", [{"sample": 0}, {"sample": 0.5}, {"probabilities": "no"}])
def test_a_wrong_option_is_named(model, options):
    with pytest.raises(InputError, match=next(iter(options))):
        annotate(model, [{"state": "s"}], QUESTIONS, **options)


def test_it_says_when_far_fewer_rows_are_accepted_than_were_certified():
    rows = [{"state": f"ticket {n}", "late": n % 2} for n in range(400)]
    script = {"Late?": lambda state: {True: 0.6} if "new" in state else int(state[7:]) % 2 == 1}
    stored = jevstyle.calibrate(scripted(script), rows, questions={"late": "Late?"}, max_error=0.05)
    model = scripted(script, threshold=0.9)
    engine = engine_of(model)
    engine.settings = attrs.evolve(engine.settings, calibration=stored)
    assert not any(row["late_abstained"] for row in annotate(model, rows, {"late": "Late?"}))
    later = rows[:100] + [{"state": f"new {n}"} for n in range(100)]
    with pytest.warns(UserWarning, match="'late': 50% of the answers were accepted"):
        annotate(model, later, {"late": "Late?"})


def test_nothing_claims_acceptance_after_a_fit_without_a_budget(model):
    rows = [{"state": f"ticket {n}", "late": n % 2} for n in range(12)]
    fitted = jevstyle.fit(model, rows, questions={"late": "Is it late?"})
    careful = jevstyle.load(JEV / "torch", device="cpu", max_len=400, calibration=fitted)
    with pytest.warns(UserWarning, match="'other' abstains on every row"):
        (row,) = annotate(careful, rows[:1], {"late": "Is it late?", "other": "Is it red?"})
    assert "late_abstained" not in row and row["other_abstained"] is True
