import json

import numpy as np
import pytest

import jevstyle
from jevstyle._cli import main
from tests.jev.scripted import (
    TICKETS,
    calibration_for,
    labelled,
    scores_in_state,
    scripted,
    write_rows,
)
from tests.support import DATA

GOOD = labelled({"a": 2, "b": 0}, "a")


@pytest.fixture(scope="module")
def model():
    return scripted(scores_in_state, temperature=1.0)


@pytest.fixture(scope="module")
def sample():
    generator = np.random.default_rng(0)
    scores = generator.normal(0, 2, (150, 3)).round(2)
    labels = (scores / 2 + generator.gumbel(size=scores.shape)).argmax(axis=1)
    rows = [
        labelled(dict(zip("abc", row, strict=True)), "abc"[label], "abc")
        for row, label in zip(scores.tolist(), labels, strict=True)
    ]
    return rows, labels, np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True)


def test_the_figures_are_scikit_learns(model, sample):
    metrics = pytest.importorskip("sklearn.metrics")
    from sklearn.calibration import calibration_curve

    rows, labels, probabilities = sample
    found = jevstyle.evaluate(model, rows).overall
    answers, top = probabilities.argmax(axis=1), probabilities.max(axis=1)
    right, claimed = calibration_curve(answers == labels, top, n_bins=15, strategy="uniform")
    counts = np.histogram(top, 15, (0, 1))[0]
    expected = {
        "accuracy": metrics.accuracy_score(labels, answers),
        "brier": metrics.brier_score_loss(labels, probabilities),
        "log_loss": metrics.log_loss(labels, probabilities),
        "ece": np.average(abs(right - claimed), weights=counts[counts > 0]),
    }
    for name, value in expected.items():
        estimate = getattr(found, name)
        assert estimate.value == pytest.approx(value)
        assert estimate.low < value < estimate.high
    normal_width = 2 * 1.96 * np.std(answers == labels) / len(rows) ** 0.5
    assert found.accuracy.high - found.accuracy.low == pytest.approx(normal_width, rel=0.15)
    assert (found.answers, found.flip_rate, found.coverage) == (150, None, None)


def test_repeating_states_does_not_narrow_the_intervals(model, sample):
    once, thrice = (jevstyle.evaluate(model, sample[0][:40] * n).overall for n in (1, 3))
    assert thrice.accuracy.to_dict() == pytest.approx(once.accuracy.to_dict())


def test_a_flawless_sample_does_not_claim_certainty(model):
    stats = pytest.importorskip("scipy.stats")
    rows = [labelled({"a": 1 + i, "b": 0}, "a") for i in range(20)]
    found = jevstyle.evaluate(model, rows * 2, flips=True).overall
    exact = stats.binomtest(20, 20).proportion_ci().low
    assert (found.accuracy.low, found.flip_rate.high) == pytest.approx((exact, 1 - exact))


@pytest.mark.slow
def test_the_ece_of_a_calibrated_model_may_be_zero_and_that_of_another_may_not(model, sample):
    honest = scripted(scores_in_state, temperature=2.0)
    assert jevstyle.evaluate(honest, sample[0]).overall.ece.low == 0
    brash = scripted(scores_in_state, temperature=0.2)
    assert jevstyle.evaluate(brash, sample[0]).overall.ece.low > 0.1


def test_a_calibrated_model_is_measured_on_what_it_accepts(model, sample):
    rows, labels, probabilities = sample
    careful = scripted(scores_in_state, calibration=calibration_for(model, threshold=0.8))
    found = jevstyle.evaluate(careful, rows).overall
    accepted = probabilities.max(axis=1) >= 0.8
    assert found.coverage.value == pytest.approx(accepted.mean())
    wrong = probabilities.argmax(axis=1) != labels
    assert found.accepted_error.value == pytest.approx(wrong[accepted].mean())


@pytest.mark.slow
@pytest.mark.parametrize(("order_free", "rate"), [(False, 1.0), (True, 0.0)])
def test_a_liking_for_the_last_slot_shows_as_flips(order_free, rate):
    model = scripted(
        lambda _, options: list(map(float, range(len(options)))), order_free=order_free
    )
    row = labelled("My parcel is late and I was billed twice", "c", "abc")
    row["questions"]["scale"] = {"type": "score", "criteria": ["x", "y"], "label": 0}
    found = jevstyle.evaluate(model, [row], flips=True)
    assert found.overall.flip_rate.value == rate
    assert found.questions["scale"].flip_rate is None


NOUL = {"type": "noul", "instructions": "?"}
STARS = {"type": "score", "criteria": ["1", "2", "3"]}
NAMED = {"type": "score", "criteria": [{"label": "low", "description": "calm"}, "high"]}
DIGITS = {"type": "choice", "criteria": {"7": None, "0": None}}


@pytest.mark.parametrize(
    ("question", "position", "labels"),
    [
        (NOUL, 1, [True, 1, 1.0, "TRUE", "Yes", "y", "t", "1"]),
        (NOUL, 0, [False, 0, 0.0, "False", "NO", "n", "f", "0"]),
        (STARS, 0, [1, "1"]),
        (STARS, 2, [3]),
        (NAMED, 0, ["low", "low: calm", 0]),
        (NAMED, 1, ["high", 1, "1"]),
        (DIGITS, 1, [0, "0"]),
    ],
)
def test_the_spellings_of_a_label(question, position, labels):
    model = scripted(lambda _, options: [float(i == position) for i in range(len(options))])
    rows = [{"state": "", "questions": {"q": question | {"label": label}}} for label in labels]
    found = jevstyle.evaluate(model, rows).overall
    assert (found.answers, found.accuracy.value) == (len(labels), 1.0)


def test_each_bad_row_is_named_and_the_rest_go_on(model, tmp_path):
    half = labelled({"a": 2, "b": 0}, ["a"])
    half["questions"]["other"] = GOOD["questions"]["q"]
    bad = {
        "not JSON": "{oops",
        "lone surrogate": json.dumps(labelled("cut off \ud83d", "a")),
        "Nothing was truncated": json.dumps(labelled("7" * 30_000, "a")),
        "not finite": json.dumps(labelled('{"a": NaN, "b": 0}', "a")),
        "question 'q': a label must name one option": json.dumps(half),
        "no question has a 'label'": json.dumps(labelled("", None)),
        "did you mean 'label'": json.dumps(GOOD).replace("label", "lable"),
        "did you mean 'questions'": json.dumps(GOOD).replace("questions", "question"),
        "'questions' must map": '{"state": "", "questions": []}',
    }
    lines = ["# a comment", json.dumps(GOOD), "", *bad.values(), json.dumps(GOOD)]
    (tmp_path / "rows").write_bytes("\r\n".join(lines).encode("utf-16"))
    with pytest.warns(UserWarning) as warned:
        found = jevstyle.evaluate(model, tmp_path / "rows")
    assert found.overall.answers == 3
    assert [str(warning.message) for warning in warned] == list(found.errors)
    for number, (cause, error) in enumerate(zip(bad, found.errors, strict=True), 4):
        assert f"line {number}: " in error
        assert cause in error


def test_many_bad_rows_end_in_a_count(model):
    with pytest.warns(UserWarning) as warned:
        found = jevstyle.evaluate(model, [GOOD, *[labelled("", None)] * 30])
    assert (len(found.errors), len(warned)) == (30, 11)
    assert str(warned[-1].message).startswith("30 rows")


def test_a_table_holds_its_questions_as_json(model, tmp_path):
    cells = (json.dumps(GOOD[name]).replace('"', '""') for name in ("state", "questions"))
    (tmp_path / "rows.csv").write_text('State;Questions\n"{}";"{}"\n'.format(*cells))
    assert jevstyle.evaluate(model, tmp_path / "rows.csv") == jevstyle.evaluate(model, [GOOD])


@pytest.mark.parametrize(
    "options",
    [{"labels": GOOD}, {"labels": 3}, {"model": "demo"}, {"confidence": 95}, {"flips": 1}],
)
def test_wrong_arguments(model, options):
    subject = next(iter(options)).replace("labels", "the table")
    with pytest.raises(jevstyle.InputError, match=f"^{subject} must be"):
        jevstyle.evaluate(**{"model": model, "labels": [GOOD]} | options)


def test_progress_is_shown_only_on_request(model, tmp_path, capsys):
    file = write_rows(tmp_path / "rows", [GOOD] * 3)
    jevstyle.evaluate(model, file)
    assert capsys.readouterr() == ("", "")
    jevstyle.evaluate(model, file, progress=True)
    assert "3/3" in capsys.readouterr().err


@pytest.mark.slow
def test_the_command_finds_the_demo_far_above_chance(tmp_path, capsys):
    pytest.importorskip("matplotlib")
    rows = write_rows(tmp_path / "rows", map(json.loads, TICKETS.read_text().splitlines()[:80]))
    out, picture = tmp_path / "out.json", tmp_path / "picture.svg"
    flags = ["--model", "demo", "--flips", "--out", str(out), "--plot", str(picture)]
    assert main(["evaluate", str(rows), *flags]) == 0
    found = json.loads(out.read_text())["questions"]
    assert found["team"]["accuracy"]["low"] > 0.7
    assert found["urgent"]["accuracy"]["low"] > 0.75
    assert found["team"]["flip_rate"]["value"] < 0.2
    assert "team: 80 answers\n  accuracy" in capsys.readouterr().out
    assert "Risk and coverage" in picture.read_text()


def test_the_report_keeps_every_field_of_version_1(model):
    first_version = json.loads((DATA / "formats/jevstyle-evaluation-v1.json").read_bytes())
    report = jevstyle.evaluate(model, [GOOD, labelled({"a": 2, "b": 0}, "b")], flips=True).to_dict()
    assert (report["format"], report["version"]) == ("jevstyle-evaluation", 1)
    assert first_version.keys() <= report.keys()
    assert first_version["overall"].keys() <= report["overall"].keys()


def test_the_command_exits_with_2_if_nothing_was_scored(tmp_path, capsys):
    rows = write_rows(tmp_path / "rows", [labelled("", None)])
    assert main(["evaluate", str(rows), "--model", "demo"]) == 2
    assert "nothing was scored" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["absent"], "cannot read absent"),
        (["rows", "--out", "rows"], "is also an input"),
        (["rows", "--out", "."], "is a folder"),
        (["rows", "--out", "absent/out"], "cannot write"),
        (["rows", "--plot", "picture.bmp"], "suffix"),
        (["rows", "--confidence", "95"], "--confidence must be"),
    ],
)
def test_the_command_refuses_before_it_opens_a_model(flags, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_rows(tmp_path / "rows", [GOOD])
    assert main(["evaluate", *flags]) == 1
    assert cause in capsys.readouterr().err
