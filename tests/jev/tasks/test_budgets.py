"""The budget as users meet it. A state has the answer that the model gives, and how surely."""

import json
from enum import IntEnum

import pytest

import jevstyle
from jevstyle import Choice, InputError, Noul, Score
from jevstyle._cli import main
from jevstyle.testing import scripted
from tests.jev.scripted import labelled

RISK = Choice("How risky?", ["safe", "dangerous"])
OTHER = Choice("How risky, really?", ["safe", "dangerous"])
QUESTIONS = {"risk": RISK}


def judge(state, question):
    answer, sure, *_ = state.split()
    names = question.names
    said = answer if answer in names else names[0]
    return {name: float(sure) if name == said else 1 - float(sure) for name in names}


@pytest.fixture(scope="module")
def model():
    return scripted(judge)


def rows(count, answer="safe", label=None, sure=0.9, **more):
    return [
        {"state": f"{answer} {sure} {n}", "risk": label or answer, **more} for n in range(count)
    ]


def both(count, **more):
    return rows(count // 2, **more) + rows(count // 2, "dangerous", **more)


def again(run, calibration, folder):
    run.save(folder / "run.json")
    return jevstyle.Evaluation.load(folder / "run.json", calibration=calibration)


@pytest.mark.parametrize("task", [jevstyle.calibrate, jevstyle.fit])
def test_a_form_letter_that_the_model_gets_wrong_is_not_certified_away(model, task):
    letters = [{"state": "safe 0.9 Dear Sir", "risk": "other"}] * 60
    assert task(model, both(140), questions=QUESTIONS, max_error=0.1).coverage == 1
    with pytest.raises(InputError, match="no threshold keeps"), pytest.warns(UserWarning):
        task(model, both(140) + letters, questions=QUESTIONS, max_error=0.1)


@pytest.mark.parametrize("task", [jevstyle.calibrate, jevstyle.fit])
def test_copies_and_groups_are_not_more_labels(model, task):
    copies = [row | {"state": row["state"] + "!" * n} for row in both(12) for n in range(30)]
    with pytest.raises(InputError, match="too few labels: 12 labelled states"):
        task(model, copies, questions=QUESTIONS, max_error=0.1)
    table = [row | {"who": n % 10} for n, row in enumerate(both(300))]
    with pytest.raises(InputError, match="too few labels: 10 groups of up to 30 rows"):
        task(model, table, questions=QUESTIONS, columns={"group": "who"}, max_error=0.1)


def test_the_report_counts_a_form_letter_at_its_real_frequency(model):
    letters = [{"state": "safe 0.6 Dear Sir", "risk": "dangerous"}] * 60
    found = jevstyle.calibrate(model, both(140) + letters, questions=QUESTIONS, max_error=0.1)
    assert [found.coverage, found.fitted["risk"].after.value] == pytest.approx([0.7] * 2, abs=0.05)


def test_groups_widen_intervals_and_are_kept_with_the_predictions(model, tmp_path):
    table = rows(40, who="Ann") + rows(40, "dangerous", "safe", who="Bob")
    run = jevstyle.evaluate(model, table, questions=QUESTIONS, columns={"group": "who"})
    assert run.overall.accuracy.to_dict() == {"value": 0.5, "low": 0, "high": 1}
    assert run.overall.majority == 1 and "commonest label would do better" in str(run)
    with pytest.raises(InputError, match="2 groups"):
        again(run, None, tmp_path).calibrate(max_error=0.2)


def test_each_question_is_certified_by_itself_and_others_abstain(model, tmp_path):
    table = [row | {"hard": RISK.names[n % 2]} for n, row in enumerate(both(100))]
    run = jevstyle.evaluate(model, table, questions=QUESTIONS | {"hard": OTHER})
    with pytest.warns(UserWarning, match="'hard': no threshold .* always abstain"):
        calibration = run.calibrate(max_error=0.4)
    with pytest.warns(UserWarning, match="'hard' abstains on every row"):
        found = again(run, calibration, tmp_path).questions
    assert (found["risk"].coverage.value, found["hard"].coverage.value) == (1, 0)
    assert calibration.questions == (RISK, OTHER)

    unseen = jevstyle.evaluate(model, [{"state": "x 0.99", "q": "no"}], questions={"q": "Late?"})
    with pytest.warns(UserWarning, match="abstains on every row: .* other questions"):
        assert again(unseen, calibration, tmp_path).predictions[0].abstained
    pooled = run.calibrate(max_error=0.6, pooled=True)
    assert again(unseen, pooled, tmp_path).predictions[0].abstained is False


def test_questions_that_all_differ_need_pooled(model):
    table = [labelled(f"a 0.9 {n}", "a", ["a", f"b{n}"]) for n in range(40)]
    with pytest.raises(InputError, match="pooled=True"):
        jevstyle.calibrate(model, table, max_error=0.2)
    assert jevstyle.calibrate(model, table, max_error=0.2, pooled=True).coverage == 1


@pytest.mark.parametrize("in_one_row", [True, False])
def test_pooled_answers_about_one_state_are_not_independent(model, in_one_row):
    table = [labelled(f"a 0.9 {n // 10}", "a", ["a", f"b{n}"]) for n in range(100)]
    if in_one_row:
        asked = [row["questions"]["q"] for row in table]
        table = [
            row | {"questions": dict(zip("abcdefghij", asked, strict=False))} for row in table[::10]
        ]
    with pytest.raises(InputError, match="too few labels: 10 "):
        jevstyle.calibrate(model, table, max_error=0.2, pooled=True)


@pytest.mark.parametrize("task", [jevstyle.calibrate, jevstyle.fit])
def test_two_questions_of_one_wording_are_refused(model, task):
    with pytest.raises(InputError, match="'risk' and 'again' have the same wording"):
        task(model, both(40, again="safe"), questions=QUESTIONS | {"again": RISK}, max_error=0.5)


def test_one_question_under_two_names_is_learned_once_and_found_under_both(model):
    table = [labelled(f"a 0.9 {n}", "a") for n in range(4)]
    table[0]["questions"] = {"other": table[0]["questions"]["q"]}
    fitted = jevstyle.fit(model, table).fitted
    assert {name: each.labels for name, each in fitted.items()} == {"other": 4, "q": 4}


@pytest.mark.parametrize("label", [-1, "#N/A", ["safe", "dangerous"]])
def test_a_budget_is_not_certified_over_labels_that_were_left_out(model, label, tmp_path):
    table = both(40) + rows(1, label=label)
    with pytest.warns(UserWarning):
        run = jevstyle.evaluate(model, table, questions=QUESTIONS)
        with pytest.raises(InputError, match="1 label.* could not be read"):
            jevstyle.fit(model, table, questions=QUESTIONS, max_error=0.5)
    with pytest.raises(InputError, match="could not be read"):
        again(run, None, tmp_path).calibrate(max_error=0.5)


@pytest.fixture(scope="module")
def commands(model):
    """Half of the dangerous ones pass for safe, if less surely than the safe ones do."""
    table = rows(240, sure=0.99) + rows(20, "dangerous") + rows(20, "safe", "dangerous", 0.7)
    return jevstyle.evaluate(model, table, questions=QUESTIONS)


def test_max_miss_holds_together_with_max_error(commands, tmp_path):
    def let_through(**budget):
        found = again(commands, commands.calibrate(**budget), tmp_path)
        assert found.overall.coverage.value > 0.8 and found.budget_held
        return sum(not (each.abstained or each.correct) for each in found.predictions)

    assert let_through(max_error=0.2) == 20
    assert let_through(max_error=0.2, max_miss={"risk": {"dangerous": 0.2}}) == 0
    assert let_through(max_miss={"risk": {"dangerous": 0.2}}) == 0


def test_the_report_shows_recall_the_baseline_and_each_bound(commands):
    found = commands.calibrate(max_error=0.2, max_miss={"risk": {"dangerous": 0.2}})
    fitted, report = found.fitted["risk"], " ".join(str(found).split())
    assert fitted.recall_after == {"safe": 1, "dangerous": pytest.approx(0.5, abs=0.1)}
    assert fitted.majority == pytest.approx(240 / 280, abs=0.03)
    assert f"majority {fitted.majority:.3f}" in report and "before after safe 1.000 1.000" in report
    assert "at most 20% of the rows of dangerous" in report


Stars = IntEnum("Stars", {"POOR": 1, "GOOD": 2})


@pytest.mark.parametrize(
    ("question", "label", "max_miss", "cause"),
    [
        (RISK, "safe", {"risk": {"Dangerous": 0.01}}, "too few labels of 'dangerous': 0 "),
        (Noul("?"), "yes", {"risk": {True: 0.01}}, "too few labels of 'true': 3 "),
        (Score("?", Stars), 1, {"risk": {Stars.POOR: 0.01}}, "too few labels of 'poor': 3 "),
        (Choice("?", Stars), 1, {"risk": {Stars.POOR: 0.01}}, "too few labels of '1': 3 "),
        ({"type": "tags", "criteria": {"x": None}}, "x", {"risk": {"x": 0.01}}, "of 'true': 3 "),
        (Score("?", Stars), 1, {"risk": {1: 0.01}}, "1 is no option of 'risk'"),
        (RISK, "safe", {"risk": {"dangerus": 0.01}}, "did you mean 'dangerous'"),
        (RISK, "safe", {"risc": {"dangerous": 0.01}}, "did you mean 'risk'"),
        (RISK, "safe", {"dangerous": 0.01}, "must map a question's name"),
        (RISK, "safe", {"risk": {"dangerous": 1}}, "< 1"),
    ],
)
def test_max_miss_is_checked_before_a_row_is_scored(question, label, max_miss, cause):
    unused = scripted(lambda *_: pytest.fail("a row was scored"))
    with pytest.raises(InputError, match=cause):
        jevstyle.fit(unused, rows(3, label=label), questions={"risk": question}, max_miss=max_miss)


@pytest.mark.parametrize(
    ("wrong", "held", "status", "words"),
    [(2, True, 0, "held on"), (10, None, 0, "may be chance"), (25, False, 4, "is broken")],
)
def test_evaluate_says_whether_the_budget_held(
    model, commands, wrong, held, status, words, tmp_path, capsys
):
    table = rows(40 - wrong) + rows(wrong, "dangerous", "safe")
    later = jevstyle.evaluate(model, table, questions=QUESTIONS)
    assert later.budget_held is None and "budget" not in str(later)
    found = again(later, commands.calibrate(max_error=0.2), tmp_path)
    assert found.budget_held is held
    found.save(tmp_path / "gated.json")
    assert (
        main(["evaluate", str(tmp_path / "gated.json"), "--out", str(tmp_path / "out")]) == status
    )
    printed = capsys.readouterr().out
    assert words in printed and f"risk: {wrong} of 40 accepted answers are wrong" in printed
    assert json.loads((tmp_path / "out").read_text())["budget_held"] is held


def test_evaluate_sees_misses_that_the_error_rate_hides(model, commands, tmp_path):
    later = jevstyle.evaluate(
        model, rows(50) + rows(5, label="dangerous", sure=0.999), questions=QUESTIONS
    )
    calibration = commands.calibrate(max_error=0.2, max_miss={"risk": {"dangerous": 0.2}})
    found = again(later, calibration, tmp_path)
    assert found.budget_held is False
    assert "5 of 5 rows of dangerous are accepted as another option" in str(found)


def test_the_flags_are_the_options(commands, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    commands.save("run")
    for flags, budget in [
        ("--max-miss risk=dangerous:0.2", {"max_miss": {"risk": {"dangerous": 0.2}}}),
        ("--max-error 0.2 --pooled", {"max_error": 0.2, "pooled": True}),
    ]:
        assert main(["calibrate", "run", "--out", "file", *flags.split()]) == 0
        assert jevstyle.Calibration.load("file") == commands.calibrate(**budget)
    assert main(["calibrate", "run", "--out", "file"]) == 2
    with pytest.raises(InputError, match="needs a budget"):
        commands.calibrate()


@pytest.mark.slow
def test_a_sample_workbook_goes_straight_to_fit_even_half_filled_in(tmp_path, monkeypatch):
    openpyxl = pytest.importorskip("openpyxl")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rows.csv").write_text("body\n" + "".join(f"Ticket {n}\n" for n in range(30)))
    asked = {"risk": RISK.to_dict(), "about": {"type": "tags", "criteria": {"a": None, "b": None}}}
    (tmp_path / "asked").write_text(json.dumps(asked))
    flags = ["--questions", "asked", "--column", "state=body", "--model", "demo"]
    assert main(["annotate", "rows.csv", *flags, "--sample", "20", "--out", "sample.xlsx"]) == 0
    book = openpyxl.load_workbook("sample.xlsx")
    header, *sampled = book.active.iter_rows()
    names = [cell.value for cell in header]
    for row in sampled[:10]:
        row[names.index("risk")].value, row[names.index("about")].value = "safe", "b, a"
    book.save("sample.xlsx")
    assert main(["fit", "sample.xlsx", *flags, "--sheet", book.active.title, "--out", "file"]) == 0
    fitted = jevstyle.Calibration.load("file").fitted
    assert {x: fitted[x].labels for x in fitted} == {"risk": 10, "about.a": 10, "about.b": 10}
