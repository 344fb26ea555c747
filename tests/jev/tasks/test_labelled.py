"""Reading labelled rows. No model takes part."""

import dataclasses
from enum import Enum, IntEnum
from typing import Annotated, Literal

import numpy as np
import pytest

from jevstyle import Choice, InputError, Noul, Score
from jevstyle._tasks.labelled import read_labelled

TEAM = Choice("Which team?", ["billing", "shipping"])
URGENT = Noul("Is this urgent?")
LEVEL = Score("How urgent?", ["low", "medium", "high"])
Team = Enum("Team", {"BILLING": "billing", "SHIPPING": "shipping"})
Stars = IntEnum("Stars", {"POOR": 1, "FAIR": 2, "GOOD": 3})


def read(table, questions=None, columns=None):
    return read_labelled(table, questions, columns).rows


def rights(rows):
    return [[label.right for label in row.labels] for row in rows]


def column(question, labels):
    return read([{"state": "x", "q": label} for label in labels], {"q": question})


@pytest.mark.parametrize("kind", ["csv", "pandas", "polars", "pyarrow", "dicts"])
def test_every_kind_of_table_gives_the_same_rows(kind, tmp_path):
    table = [
        {"ticket": "t1", "subject": "Hi", "body": "Late", "queue": "shipping", "urgent": 1.0},
        {"ticket": "t2", "subject": "Yo", "body": "Bill", "queue": "Billing ", "urgent": None},
    ]
    if kind == "csv":
        pytest.importorskip("pandas").DataFrame(table).to_csv(tmp_path / "rows.csv")
        table = tmp_path / "rows.csv"
    elif kind != "dicts":
        module = pytest.importorskip(kind)
        table = module.Table.from_pylist(table) if kind == "pyarrow" else module.DataFrame(table)
    columns = {"state": ["subject", "body"], "team": "queue", "id": "ticket", "error": "fault"}
    rows = read(table, {"team": TEAM, "urgent": "Is this urgent?"}, columns)
    assert rights(rows) == [["shipping", "true"], ["billing"]]
    assert (rows[0].id, rows[0].state) == ("t1", {"subject": "Hi", "body": "Late"})


@pytest.mark.parametrize(
    "question",
    [
        TEAM.to_dict(),
        {"type": "choice", "instructions": "Which team?", "criteria": dict.fromkeys(TEAM.names)},
    ],
)
def test_a_question_may_have_any_form_in_both_layouts(question):
    (in_row,) = read([{"state": "x", "questions": {"q": question | {"label": "billing"}}}])
    assert in_row.labels == column(question, ["billing"])[0].labels
    assert in_row.labels == column(TEAM, ["billing"])[0].labels


@pytest.mark.parametrize(
    ("question", "labels", "position"),
    [
        (URGENT, [np.True_, np.int8(1), 1.0, "1.0", "Yes"], 1),
        (LEVEL, [1.0, "1.0", np.float32(1), "Medium"], 1),
        (Choice("?", Team), [Team.SHIPPING, "SHIPPING", np.str_("shipping")], 1),
        (Score("?", Stars), [Stars.FAIR, 2, "2.0", "fair"], 1),
        (Choice("?", ["some", "none"]), ["none"], 1),
    ],
)
def test_the_codings_of_a_label(question, labels, position):
    found = [row.labels[0] for row in column(question, labels)]
    assert {label.options.index(label.right) for label in found} == {position}


@pytest.mark.parametrize(
    ("question", "good", "bad", "cause"),
    [
        (URGENT, 0, 0.9, "round a probability"),
        (URGENT, 0, 3, "must be 0 or 1"),
        (LEVEL, 0, 1.5, "between two levels"),
        (TEAM, "billing", 1, "a number, not an option's name"),
        (TEAM, "billing", ["billing"], "must name one option"),
    ],
)
def test_an_ambiguous_label_is_named_and_left_out(question, good, bad, cause):
    kept, refused = column(question, [good, bad])
    assert (len(kept.labels), refused.labels) == (1, ())
    assert cause in refused.errors[0]


@pytest.mark.parametrize(
    ("question", "labels", "cause"),
    [
        (URGENT, [1, -1, 1], "1 and -1 and no 0"),
        (LEVEL, [1, 2, 3], "may count from 1"),
        (URGENT, [-1, -1], "nothing was scored.* read as missing"),
        (TEAM, ["sales"], "nothing was scored.* not among its options"),
        *(
            (TEAM, ["billing", word], "or that it fits no option")
            for word in ("none", "N/A ", "NA")
        ),
        (URGENT, ["yes", "n/a"], "or that it fits no option"),
    ],
)
def test_a_column_that_is_wrong_as_a_whole_is_refused(question, labels, cause):
    with pytest.raises(InputError, match=cause):
        column(question, labels)


@pytest.mark.parametrize("question", [Score("?", Stars), Score("?", ["1", "2", "3"])])
def test_positions_beside_levels_that_are_numbers_are_refused(question):
    column(question, [1, 2, 3])
    column(Score("?", [10, 20, 30]), [0, 1, 2])
    with pytest.raises(InputError, match="label 0 can only be a position from 0, but 1 is"):
        column(question, [0, "1", 2.0])


def test_odd_labels_are_counted_in_one_warning_each():
    with pytest.warns(UserWarning) as warned:
        rows = column(TEAM, ["billing", "biling", "sales", "sales", "#N/A", None, np.nan, ""])
    assert rights(rows) == [["billing"], ["biling"], ["sales"], ["sales"], [], [], [], []]
    outside, missing, blank = (str(warning.message) for warning in warned)
    assert "3 label(s)" in outside and "is 'biling' meant as 'billing'?" in outside
    assert missing.endswith("left out: '#N/A' (1)")
    assert blank.startswith("4 row(s) have no label")


def test_a_word_that_is_neither_yes_nor_no_counts_as_wrong():
    with pytest.warns(UserWarning, match="count as wrong: 'maybe'"):
        assert rights(column(URGENT, ["yes", "maybe"])) == [["true"], ["maybe"]]


def test_a_class_gives_the_questions_and_one_cell_all_of_a_fields_tags():
    @dataclasses.dataclass
    class Triage:
        team: Annotated[Team, "Which team?"]
        topics: Annotated[set[Literal["late", "rude"]], "What about?"]

    cells = ["rude; late", "none", "", "lost"]
    rows = read([{"state": "x", "team": "billing", "topics": cell} for cell in cells], Triage)
    assert [label.name for label in rows[0].labels] == ["team", "topics.late", "topics.rude"]
    assert [each[1:] for each in rights(rows)] == [["true"] * 2, ["false"] * 2, [], []]
    assert "the tag 'lost' is unknown" in rows[3].errors[0]


@pytest.mark.parametrize("are_requests", [False, True])
def test_rows_are_grouped_only_by_a_column_that_is_named(are_requests):
    label = {"questions": {"q": URGENT.to_dict() | {"label": 1}}} if are_requests else {"q": 1}
    table = [{"state": "x", "group": who} | label for who in (7, "7.0", "Ann", "ann ", None, None)]
    questions = None if are_requests else {"q": URGENT}

    def groups(columns):
        return [row.labels[0].group for row in read(table, questions, columns)]

    assert groups({"group": "group"}) == [0, 0, 1, 1, 2, 3]
    assert are_requests or groups(None) == list(range(6))


def test_a_null_question_does_not_cost_its_row_the_others():
    urgent = URGENT.to_dict() | {"label": True}
    rows = read(
        [
            {"state": "x", "questions": {"team": None, "urgent": urgent}},
            {"state": "x", "questions": {"team": np.nan, "urgent": urgent | {"label": np.nan}}},
            {"state": None, "questions": {"urgent": urgent}},
        ]
    )
    assert rights(rows) == [["true"], [], []]
    assert "no 'state'" in rows[2].errors[0]


def test_a_table_that_does_not_fit_says_which_option_mends_it(tmp_path):
    (file := tmp_path / "rows.csv").write_text("state,queue\nLate,shipping\n")
    with pytest.raises(InputError, match="give --questions FILE"):
        read(file)
    with pytest.raises(InputError, match="--column team=HEADER"):
        read(file, {"team": TEAM})
    with pytest.warns(UserWarning, match="no row has a label for the question 'urgent'"):
        assert rights(read(file, {"queue": TEAM, "urgent": URGENT})) == [["shipping"]]
