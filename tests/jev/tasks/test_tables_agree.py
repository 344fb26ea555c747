"""One table, with one `columns`, is the same states to `annotate` and to `evaluate`."""

import pytest

import jevstyle
from _pinrun.rows.records import read_table
from jevstyle._tasks.rows import decide_records, row_schema
from jevstyle.testing import scripted


@pytest.mark.parametrize(
    ("text", "state", "states"),
    [
        ("#,body,late\n1,One,yes\n#2,# Two,no\n", "body", ["One", "# Two"]),
        ("# of it\tlate\nOne\tyes\n", "# of it", ["One"]),
        ("a;b;late\n1;;yes\n;007;no\n", ["a", "b"], ['{"a": 1}', '{"b": "007"}']),
        ('{"a": 1, "b": null, "late": true}\n', ["b", "a"], ['{"a": 1}']),
    ],
)
@pytest.mark.parametrize("task", [jevstyle.annotate, jevstyle.evaluate])
def test_the_states_of_a_file(task, text, state, states, tmp_path):
    seen = []
    model = scripted(lambda state, _: seen.append(state))
    (file := tmp_path / "table").write_text(text)
    task(model, file, questions={"late": "Is it late?"}, columns={"state": state})
    assert seen == states


def test_a_missing_state_is_an_error_and_an_empty_one_is_not():
    rows = [{"question": "Is it late?", "state": state} for state in (None, float("nan"), "")]
    answers = decide_records(scripted(lambda *_: None), list(read_table(rows, row_schema())))
    assert ["'state' is missing" in row.get("error", "") for row in answers] == [True, True, False]


@pytest.mark.filterwarnings("ignore:.*is not used")
@pytest.mark.parametrize(
    ("more", "fault"),
    [
        ({"choices": ["a", "b"]}, "no 'options'"),
        ({"Image Path": "a.png"}, "no 'images'"),
        ({"labels": ["a", "b"], "options": ["a", "b"]}, None),
        ({"labels": ["a", "b"], "qtype": "noul"}, None),
        ({"choices": None}, None),
    ],
)
def test_options_and_images_under_another_name_are_not_left_out(more, fault):
    records = list(read_table([{"question": "Which?", "state": "x", **more}], row_schema()))
    (row,) = decide_records(scripted(lambda *_: None), records)
    assert fault in row["error"] if fault else "error" not in row
