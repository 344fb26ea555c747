"""`fit` on the demo, whose tickets go to desks that it has never heard of."""

import csv
import json

import pytest

import jevstyle
from jevstyle import Choice
from jevstyle._cli import main
from tests.jev.scripted import TICKETS, labelled
from tests.support import DATA

DESK = Choice("Which desk?", ["north", "south", "west"])
DESK_OF = dict.fromkeys(["billing", "technical"], "north")
DESK_OF |= dict.fromkeys(["shipping", "account"], "south")
QUESTIONS = {"desk": DESK}


@pytest.fixture(scope="module")
def table():
    return [
        {
            "state": row["state"],
            "desk": DESK_OF.get(row["questions"]["team"]["label"], "west"),
            "urgent": row["questions"]["urgent"]["label"],
        }
        for row in map(json.loads, TICKETS.read_text().splitlines())
    ]


@pytest.fixture(scope="module")
def calibration(table):
    return jevstyle.fit(jevstyle.load("demo"), table[:100], questions=QUESTIONS)


def accuracy(model, rows):
    answers = model.decide_batch([row["state"] for row in rows], QUESTIONS)
    right = [each["desk"].answer == row["desk"] for each, row in zip(answers, rows, strict=True)]
    return sum(right) / len(rows)


def test_a_hundred_labels_teach_new_desks(calibration, table):
    assert calibration.fitted["desk"].gain.low > 0.2
    assert "desk: learned a head from 100 labels" in str(calibration)
    assert accuracy(jevstyle.load("demo", calibration=calibration), table[-60:]) > 0.6


def test_its_question_is_known_in_any_form_and_others_abstain(calibration):
    model, state = jevstyle.load("demo", calibration=calibration), "I was charged twice."
    request = {"type": "choice", "instructions": "Which desk?", "criteria": DESK.options}
    first, *others = model.score_many(state, [DESK, DESK.to_dict(), request])
    assert [each.to_dict() for each in others] == [first.to_dict()] * 2
    assert "abstained" not in first and not calibration.certified  # it was given no budget
    other = model.decide(state, "Is this urgent?")
    assert other.abstained and "other questions" in other.abstain_reason
    unfitted = jevstyle.load("demo").decide(state, "Is this urgent?")
    assert other.probabilities == pytest.approx(unfitted.probabilities)


def test_a_table_of_a_question_that_was_not_fitted_says_why_it_abstains(calibration, table):
    model, rows = jevstyle.load("demo", calibration=calibration), table[:2]
    turned = {"desk": Choice("Which desk?", DESK.names[::-1])}
    for task in (jevstyle.annotate, jevstyle.evaluate):
        with pytest.warns(UserWarning, match="'desk' abstains on every row: .* another order"):
            task(model, rows, questions=turned)


def test_changed_scores_are_not_taken_for_the_models_own(calibration, table):
    model, rows = jevstyle.load("demo", calibration=calibration), table[:3]
    for attempt in (
        lambda: jevstyle.fit(model, rows, questions=QUESTIONS),
        lambda: jevstyle.calibrate(model, rows, questions=QUESTIONS, max_error=0.5),
        lambda: jevstyle.evaluate(model, rows, questions=QUESTIONS).calibrate(max_error=0.5),
    ):
        with pytest.raises(jevstyle.InputError, match="the model's own scores"):
            attempt()
    with pytest.raises(jevstyle.InputError, match="flips cannot be measured"):
        jevstyle.evaluate(model, rows, questions=QUESTIONS, flips=True)


def test_what_cannot_work_is_refused_before_a_row_is_scored(table):
    with jevstyle.load("demo") as closed:
        pass
    with pytest.raises(jevstyle.InputError, match="too few labels: 30 .* at least 234"):
        jevstyle.fit(closed, table[:30], questions=QUESTIONS, max_error=0.05)
    with pytest.raises(jevstyle.InputError, match="300 different ones"):
        jevstyle.fit(closed, [labelled("x", "a", ["a", str(n)]) for n in range(300)])


def test_one_name_for_two_questions_gives_two_entries():
    rows = [labelled("x", "a", "ab"), labelled("y", "a", "abc"), labelled("z", "a", "ab")]
    fitted = jevstyle.fit(jevstyle.load("demo"), rows).fitted
    assert {name: each.labels for name, each in fitted.items()} == {"q": 2, "q (2)": 1}


@pytest.mark.slow
def test_an_order_free_model_learns_from_rows_in_any_order(table):
    orders = [DESK.names, DESK.names[1:] + DESK.names[:1]]
    rows = [labelled(row["state"], row["desk"], orders[i % 2]) for i, row in enumerate(table[:150])]
    calibration = jevstyle.fit(jevstyle.load("demo", order_free=True), rows)
    assert calibration.fitted["q"].labels == 150
    assert calibration.fitted["q"].gain.low > 0.1
    model = jevstyle.load("demo", order_free=True, calibration=calibration)
    one, other = (model.decide("My parcel is late.", "?", order) for order in orders)
    assert one.probabilities == pytest.approx(other.probabilities, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["bfloat16", "int8"])
def test_it_learns_in_any_dtype(dtype, table):
    found = jevstyle.fit(jevstyle.load("demo", dtype=dtype), table[:150], questions=QUESTIONS)
    assert accuracy(jevstyle.load("demo", dtype=dtype, calibration=found), table[-100:]) > 0.6


@pytest.mark.slow
def test_both_backends_learn_the_same():
    pytest.importorskip("mlx")
    rows = [labelled(f"{'yes' if n % 2 else 'no'} {n}", "ab"[n % 2]) for n in range(40)]
    found = []
    for backend in ("torch", "mlx"):
        folder, options = DATA / "jev" / backend, {"backend": backend, "dtype": "float32"}
        calibration = jevstyle.fit(jevstyle.load(folder, **options), rows)
        assert calibration.fitted["q"].form == "head"
        model = jevstyle.load(folder, calibration=calibration, **options)
        found.append([model.decide(state, "?", ["a", "b"]).answer for state in ("no 77", "yes 77")])
    assert found == [["a", "b"]] * 2


@pytest.mark.slow
def test_the_command_gives_each_question_its_own_threshold(table, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with (tmp_path / "rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["body", "desk", "urgent"], *map(dict.values, table[:200])])
    questions = {"desk": DESK.to_dict(), "urgent": "Is this urgent?"}
    (tmp_path / "questions").write_text(json.dumps(questions))
    words = "fit rows.csv --questions questions --column state=body --model demo --out file"
    assert main([*words.split(), "--max-error", "0.1"]) == 0
    printed = capsys.readouterr()
    assert "question 'desk': " in printed.err and "at most 10% are wrong" in printed.out
    model = jevstyle.load("demo", calibration="file")
    desk, urgent = model.score_many("It is an emergency.", questions.values())
    assert "no threshold could be certified" in desk.abstain_reason
    assert (urgent.value, urgent.abstained) == (True, False)
