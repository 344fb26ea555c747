"""Seeing what goes wrong, and using saved predictions without the model."""

import json
import pickle

import attrs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jevstyle
from jevstyle import Choice, Evaluation
from jevstyle._cli import main
from jevstyle._files.predictions import load_run
from tests.jev.scripted import TICKETS, scores_in_state, scripted, write_rows
from tests.support import DATA

SAVED = DATA / "formats" / "jevstyle-predictions-v1.json"
NEWEST = SAVED.with_name("jevstyle-predictions-v2.json")
QUESTIONS = {"q": Choice("?", ["a", "b", "c"])}


@pytest.fixture(scope="module")
def rows():
    generator = np.random.default_rng(0)
    scores = generator.normal(0, 4, (120, 3)).round(2)
    labels = (scores + generator.gumbel(size=scores.shape)).argmax(axis=1)
    return [
        {"state": dict(zip("abc", row, strict=True)), "q": "abc"[label] if index % 20 else "z"}
        for index, (row, label) in enumerate(zip(scores.tolist(), labels, strict=True))
    ]


def evaluated(rows, judge=scores_in_state, **options):
    with pytest.warns(UserWarning, match="not among its options"):
        return jevstyle.evaluate(scripted(judge, **options), rows, questions=QUESTIONS)


@pytest.fixture(scope="module")
def found(rows):
    return evaluated(rows)


def test_the_table_is_scikit_learns_and_other_labels_count_as_wrong(rows, found):
    oracle = pytest.importorskip("sklearn.metrics")
    labels, answers = [r["q"] for r in rows], [max(r["state"], key=r["state"].get) for r in rows]
    ours = found.questions["q"]
    table = oracle.confusion_matrix(labels, answers)[:, :3].tolist()
    precision, recall, *_ = oracle.precision_recall_fscore_support(
        labels, answers, labels=list("abc")
    )
    assert [list(row.values()) for row in ours.confusion.values()] == table
    assert list(ours.precision.values()) == pytest.approx(precision)
    assert list(ours.recall.values()) == pytest.approx(recall)
    assert ours.accuracy.value == pytest.approx(oracle.accuracy_score(labels, answers))
    assert ours.outside_options == 6
    printed = [line.split() for line in str(found).splitlines()]
    assert ["a", *map(str, table[0]), f"{recall[0]:.3f}", f"{precision[0]:.3f}"] in printed


def test_mistakes_and_coverage_follow_the_probabilities(rows, found):
    def sureness(row):
        weights = np.exp(np.array(list(row["state"].values())) / found.predictions[0]._temperature)
        return weights.max() / weights.sum()

    ranked = sorted(range(120), key=lambda index: -sureness(rows[index]))
    wrong = [max(rows[i]["state"], key=rows[i]["state"].get) != rows[i]["q"] for i in ranked]
    assert [each.id for each in found.mistakes] == np.array(ranked)[wrong].tolist()
    for rate, coverage in found.overall.coverage_at.items():
        within = [n for n in range(1, 121) if sum(wrong[:n]) / n <= rate]
        assert coverage == max(within, default=0) / 120


@pytest.mark.slow
def test_the_promise_counts_tickets_for_teams_that_are_no_option():
    rows = [json.loads(line) for line in TICKETS.read_text().splitlines()]
    table = [{"state": row["state"], "team": row["questions"]["team"]["label"]} for row in rows]
    team = Choice("Which team?", ["billing", "shipping", "technical"])
    with pytest.warns(UserWarning, match="count as wrong"):
        run = jevstyle.evaluate(jevstyle.load("demo"), table, questions={"team": team})
        with pytest.raises(jevstyle.InputError, match="too few labels|no threshold"):
            run.calibrate(max_error=0.05)
        careful = jevstyle.load("demo", calibration=run.calibrate(max_error=0.15))
        reported = jevstyle.evaluate(careful, table[:300], questions={"team": team}).overall
    decisions = [(careful.decide(row["state"], team), row["team"]) for row in table[:300]]
    truth = np.mean([each.answer != label for each, label in decisions if not each.abstained])
    assert 0 < reported.accepted_error.value == pytest.approx(truth, abs=0.01)


@pytest.mark.parametrize("file", [SAVED, NEWEST], ids=lambda file: file.stem)
def test_each_version_opens_and_is_written_back_whole(file, tmp_path):
    loaded = Evaluation.load(file)
    assert (loaded.overall.accuracy.value, len(loaded.errors)) == (1 / 3, 1)
    assert [each.to_dict()["label"] for each in loaded.mistakes] == ["sales", "shipping"]
    pickle.loads(pickle.dumps(loaded)).save(tmp_path / "copy")
    assert load_run(tmp_path / "copy") == load_run(file)
    assert loaded.budget_held is (None if file == SAVED else False)


def test_a_released_pickle_prints_and_says_that_it_has_no_predictions(tmp_path):
    values = pickle.loads((DATA / "pickles/jevstyle-a063435.pickle").read_bytes())["values"]
    old = next(value for value in values.values() if isinstance(value, Evaluation))
    assert str(old.overall.accuracy) in str(old)
    with pytest.raises(jevstyle.InputError, match="without its predictions"):
        old.save(tmp_path / "run")


@given(st.integers(0, 1700), st.integers(0, 8), st.binary(max_size=4))
def test_any_edit_gives_predictions_or_a_format_error(tmp_path, start, length, inserted):
    data = NEWEST.read_bytes()
    (tmp_path / "edited").write_bytes(data[:start] + inserted + data[start + length :])
    try:
        assert all(each.top_probability <= 1 for each in load_run(tmp_path / "edited").predictions)
    except jevstyle.FormatError as error:
        assert "edited" in str(error)


@pytest.mark.slow
def test_saved_predictions_give_what_the_model_would(rows, found, tmp_path):
    found.save(file := tmp_path / "run.json")
    with pytest.warns(UserWarning, match="not among its options"):
        model = scripted(scores_in_state)
        calibration = jevstyle.calibrate(model, rows, questions=QUESTIONS, max_error=0.35)
    assert Evaluation.load(file).calibrate(max_error=0.35) == calibration
    strict = attrs.evolve(calibration, threshold=0.8, fitted={})
    again = Evaluation.load(file, calibration=strict)
    assert again == evaluated(rows, calibration=strict)
    assert 0 < again.overall.coverage.value < 1


def test_a_head_cannot_be_applied_without_the_model():
    with pytest.raises(jevstyle.InputError, match="evaluate it with the model"):
        Evaluation.load(SAVED, calibration=DATA / "formats/jevstyle-calibration-v2-fitted.json")


def test_two_runs_are_paired_by_state_whatever_their_order(rows, found):
    always_a = evaluated(rows[:19:-1], lambda *_: [1.0, 0.0, 0.0])
    ours = [each for each in found.predictions if each.id >= 20]
    comparison = found.compare(always_a)
    assert (comparison.answers, comparison.unmatched) == (100, 20)
    assert comparison.agreement.value == np.mean([each.answer == "a" for each in ours])
    assert comparison.wins == sum(each.correct and each.label != "a" for each in ours)
    assert comparison.losses == sum(not each.correct and each.label == "a" for each in ours)
    assert 0 < comparison.difference.low < (comparison.wins - comparison.losses) / 100


def test_a_row_that_took_the_place_of_another_is_not_paired_with_it():
    model = scripted(scores_in_state)
    rows = [{"state": {"a": n % 2, "b": 0.5, "c": -n}, "q": "a"} for n in range(6)]
    one, other = (jevstyle.evaluate(model, r, questions=QUESTIONS) for r in (rows[:5], rows[1:]))
    comparison = one.compare(other)
    assert (comparison.answers, comparison.unmatched, comparison.agreement.value) == (4, 2, 1)


def test_the_start_of_a_state_does_not_pass_for_the_state():
    model, state = scripted(lambda *_: [1.0, 0.0, 0.0]), "word " * 50
    found = jevstyle.evaluate(model, [{"state": state, "q": "a"}], questions=QUESTIONS)
    (prediction,) = found.predictions
    assert prediction.excerpt == prediction.to_dict()["excerpt"] == state[:200]
    assert "state" not in prediction.to_dict()


def test_other_states_are_paired_by_row_only_if_their_labels_agree(rows, found):
    wider = [row | {"state": row["state"] | {"more": 0}} for row in rows[:21]]
    other = evaluated(wider)
    with pytest.warns(UserWarning, match="paired by id"):
        assert found.compare(other).agreement.value == 1
    with pytest.raises(jevstyle.InputError, match="no answer in common"):
        found.compare(evaluated(wider[1:]))


@pytest.mark.slow
def test_many_options_are_listed_and_drawn_with_their_names_as_they_are(tmp_path):
    pytest.importorskip("matplotlib")
    names = [f"${n}^ to ${n + 1}" for n in range(20)]
    model = scripted(lambda _, options: [float(option == names[0]) for option in options])
    rows = [{"state": "x", "q": name} for name in names]
    found = jevstyle.evaluate(model, rows, questions={"q": Choice("?", names)})
    assert "$5^ to $6 1 0.000 - $0^ to $1 (1)" in " ".join(str(found).split())
    found.plot(tmp_path / "picture.svg")
    assert (tmp_path / "picture.svg").read_text().count("$5^ to $6") == 2


@pytest.mark.slow
def test_the_commands_save_compare_and_calibrate(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_rows(tmp_path / "rows", map(json.loads, TICKETS.read_text().splitlines()[:30]))
    assert main(["evaluate", "rows", "--model", "demo", "--predictions", "run"]) == 0
    with_model = capsys.readouterr().out
    assert main(["evaluate", "run", "--compare", "run", "--out", "figures"]) == 0
    assert capsys.readouterr().out.startswith(with_model)
    comparison = json.loads((tmp_path / "figures").read_text())["comparison"]
    assert comparison["overall"]["agreement"]["value"] == 1
    assert [each["answers"] for each in comparison["questions"].values()] == [30, 30]
    assert main(["calibrate", "run", "--max-error", "0.6", "--out", "file"]) == 0
    assert len(jevstyle.Calibration.load("file").questions) == 2


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("evaluate rows --questions other --out other", "also an input"),
        ("evaluate rows --calibration other --predictions other", "also an input"),
        ("evaluate rows --compare other --out other", "also an input"),
        ("evaluate rows --out new.png --plot new.png", "named twice"),
        ("evaluate rows --predictions -", "needs a file"),
        ("evaluate rows", "name a model"),
        ("evaluate other --flips", "name a model"),
        ("calibrate rows --max-error 0.1 --out rows", "also an input"),
        ("fit rows --questions other --out other", "also an input"),
        ("fit rows --out absent/file", "cannot write"),
        ("fit rows --out new --max-miss q=a:0.1 --max-miss q=a:0.2", "two shares"),
        ("calibrate rows --out new --max-miss q=a:0.1 --pooled", "cannot be pooled"),
    ],
)
def test_the_commands_refuse_before_the_work(words, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rows").write_text("state,q\n")
    (tmp_path / "other").write_bytes(SAVED.read_bytes())
    assert main(words.split()) == 1
    assert cause in capsys.readouterr().err
    assert (tmp_path / "other").read_bytes() == SAVED.read_bytes()


@pytest.mark.parametrize("content", [b"", b"some prose\n", b"a,b\n1,2\n", b"[]", b"\x00\xff\x01"])
def test_evaluate_exits_with_2_for_a_file_without_labelled_rows(content, tmp_path):
    (tmp_path / "rows").write_bytes(content)
    assert main(["evaluate", str(tmp_path / "rows"), "--model", "demo"]) == 2


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("rows --questions asked --column state=bdy", "did you mean 'body'"),
        ("rows --questions asked --column body=state", "is not a field"),
        ("rows --column q=body", "is no field"),
        ("rows --questions rows", "rows"),
        ("saved", "holds predictions, not rows"),
    ],
)
def test_evaluate_exits_with_2_as_annotate_does(words, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rows").write_text("body,q\ntext,yes\n")
    (tmp_path / "asked").write_text('{"q": "Is it?"}')
    (tmp_path / "saved").write_bytes(SAVED.read_bytes())
    assert main(["evaluate", *words.split(), "--model", "demo"]) == 2
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize(
    "words",
    [
        *("--manifest-sha256 00", "--verify", "--no-split-options", "--device cpu", "--offline"),
        *("--quoting csv", "--column state=body", "--threads 1", "--temperature 0", "--flips"),
    ],
)
def test_saved_predictions_refuse_a_flag_that_would_do_nothing(words, capsys):
    assert main(["evaluate", str(SAVED), *words.split()]) == 1
    assert f"{words.split()[0]} does not apply" in capsys.readouterr().err
