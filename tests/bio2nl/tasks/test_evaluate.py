"""`evaluate`, against scikit-learn and sums done by hand."""

import json

import attrs
import numpy as np
import pytest

from bio2nl_runtime import InputError, Pair, Study, evaluate, read_pairs
from bio2nl_runtime._tasks.baselines import cross_fitted_predictions, overlap
from tests.bio2nl.support import HELD_OUT, run
from tests.support import DATA

PAIRS = list(read_pairs(HELD_OUT))[:120]
LABELS = np.array([pair.label for pair in PAIRS])


def noisy(strength, seed=0):
    return np.round(strength * (LABELS - 0.5) + np.random.default_rng(seed).normal(size=120), 1)


def test_scores_equal_scikit_learn():
    metrics = pytest.importorskip("sklearn.metrics")
    margins = noisy(1)
    report = evaluate(PAIRS, {"mine": margins})
    scores = report.models["mine"]
    assert scores.accuracy.value == pytest.approx(metrics.accuracy_score(LABELS, margins > 0))
    balanced = metrics.balanced_accuracy_score(LABELS, margins > 0)
    assert scores.balanced_accuracy.value == pytest.approx(balanced)
    assert scores.auroc.value == pytest.approx(metrics.roc_auc_score(LABELS, margins))
    assert scores.mcc.value == pytest.approx(metrics.matthews_corrcoef(LABELS, margins > 0))
    counts = [[cell.value for cell in row] for row in scores.confusion]
    assert counts == metrics.confusion_matrix(LABELS, margins > 0).tolist()
    assert all(cell.low < cell.value < cell.high for row in scores.confusion for cell in row)

    accuracy = scores.accuracy
    normal = 2 * 1.96 * np.sqrt(accuracy.value * (1 - accuracy.value) / 120)
    assert accuracy.high - accuracy.low == pytest.approx(normal, rel=0.15)
    majority = report.baselines["majority class"]
    assert majority.accuracy.value == pytest.approx(max(LABELS.mean(), 1 - LABELS.mean()))
    assert (majority.balanced_accuracy.value, majority.auroc.value, report.mixes) == (0.5, 0.5, {})


@pytest.mark.slow
def test_mixes_average_within_a_pretraining_seed_first(tmp_path):
    right, wrong = LABELS - 0.5, 0.5 - LABELS
    margins = {"A-pt0-ft0": right, "A-pt0-ft1": wrong, "A-pt1-ft0": right, "B-pt0-ft0": wrong}
    report = evaluate(PAIRS, margins)
    a, b = report.mixes["A"], report.mixes["B"]
    assert (a.seeds, a.mean["auroc"], a.sd["auroc"]) == (2, 0.75, pytest.approx(0.5 / 2**0.5))
    assert (b.seeds, b.mean["accuracy"], b.sd) == (1, 0, None)
    assert (a.fine_tuning_sd["auroc"], b.fine_tuning_sd) == (pytest.approx(0.5**0.5), None)
    assert "A, 2 seeds" in str(report)

    pytest.importorskip("matplotlib")
    report.plot(tmp_path / "roc.svg")
    assert all(text in (tmp_path / "roc.svg").read_text() for text in ("A: 0.750", "3-mer overlap"))


@pytest.mark.slow
def test_repeating_a_query_does_not_narrow_the_interval():
    once = evaluate(PAIRS, {"mine": noisy(1)}).models["mine"].auroc
    repeated = evaluate(PAIRS * 5, {"mine": np.tile(noisy(1), 5)}).models["mine"].auroc
    assert attrs.astuple(repeated) == pytest.approx(attrs.astuple(once))


def test_one_query_still_has_an_interval():
    pairs = [attrs.evolve(pair, sentence1="MKV") for pair in PAIRS]
    auroc = evaluate(pairs, {"mine": noisy(1)}).models["mine"].auroc
    assert auroc.high - auroc.low > 0.1


@pytest.mark.slow
def test_groups_of_the_users_choice():
    once = evaluate(PAIRS, {"mine": noisy(1)}).models["mine"].auroc
    variants = [attrs.evolve(p, sentence1=p.sentence1 + end) for end in "AC" for p in PAIRS]
    families = np.tile(np.arange(120), 2)
    twice = evaluate(variants, {"mine": np.tile(noisy(1), 2)}, groups=families).models["mine"].auroc
    assert attrs.astuple(twice) == pytest.approx(attrs.astuple(once))
    with pytest.warns(UserWarning, match="there are 4 groups"):
        evaluate(PAIRS[:20], {}, groups=list("abcd") * 5)


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ("family", "groups must be a list"),
        (range(119), "119 members"),
        ([0] * 120, "one group"),
        ([*range(119), np.nan], r"groups\[119\] is nan"),
    ],
)
def test_wrong_groups(groups, message):
    with pytest.raises(InputError, match=message):
        evaluate(PAIRS, {}, groups=groups)


@pytest.mark.slow
def test_the_command_refuses_labels_of_1_and_minus_1_until_told(tmp_path, capsys):
    rows = [f"{p.sentence1},{p.sentence2},{p.label or -1}" for p in PAIRS[:20]]
    (tmp_path / "pairs.csv").write_text("\n".join(["sentence1,sentence2,label", *rows]))
    command = ["evaluate", "--model-id", "demo-EP-pt0-ft0", "--pairs", tmp_path / "pairs.csv"]
    status, _, err = run(capsys, *command)
    assert (status, "could mean no or unknown" in err) == (1, True)
    status, out, _ = run(capsys, *command, "--label=-1=0", "--label=1=1")
    assert (status, out[:8]) == (0, "20 pairs")


def test_overlap():
    assert (overlap("ABCDE", "BCDEF"), overlap("AAAAA", "AAA"), overlap("A", "A")) == (0.5, 1, 0)


def test_the_overlap_threshold_is_not_fitted_to_its_own_pairs():
    labels, generator = np.arange(20) % 2, np.random.default_rng(0)
    on_noise = [cross_fitted_predictions(generator.random(20), labels) for _ in range(300)]
    assert np.mean(on_noise == labels) == pytest.approx(0.5, abs=0.03)
    assert (cross_fitted_predictions(labels + generator.random(20) / 2, labels) == labels).all()


@pytest.mark.parametrize(
    ("pairs", "margins", "message"),
    [
        ([*PAIRS[:2], ("a", "b")], {}, r"pairs\[2\] has no label"),
        ([Pair("a", "b", label=1)], {}, "no pair has label 0"),
        (PAIRS, noisy(1), "margins must map"),
        (PAIRS, {"mine": noisy(1)[1:]}, "120 finite numbers"),
        (PAIRS, {"mine": [np.nan] * 120}, "120 finite numbers"),
        (PAIRS, {"mine": ["1"] * 120}, "120 finite numbers"),
    ],
)
def test_wrong_input(pairs, margins, message):
    with pytest.raises(InputError, match=message):
        evaluate(pairs, margins)


@pytest.mark.slow
def test_the_command_leaves_bad_rows_out_and_says_so(tmp_path, capsys):
    lines = HELD_OUT.read_text().splitlines()[:41]
    (tmp_path / "pairs.csv").write_text("\n".join([*lines, "x,MKV,MKI,", "y,MKV,,1"]))
    files = ["--pairs", tmp_path / "pairs.csv", "--out", tmp_path / "report.json"]
    status, out, err = run(capsys, "evaluate", "--model-id", "demo-EP-*", *files)
    report = evaluate(PAIRS[:40], Study.from_pretrained("demo-EP-*").margins(PAIRS[:40]))
    assert (status, out) == (1, f"{report}\n")
    assert "line 42: the row has no label" in err
    assert "2 of 42 rows failed" in err
    written = json.loads((tmp_path / "report.json").read_text())
    assert written == report.to_dict()
    first_version = json.loads((DATA / "formats/bio2nl-evaluation-v1.json").read_text())
    assert written["mixes"]["demo-EP"].pop("fine_tuning_sd") is None
    for scores in [*written["models"].values(), *written["baselines"].values()]:
        del scores["mcc"]
    for figures in ("mean", "sd"):
        del written["mixes"]["demo-EP"][figures]["mcc"]
    assert outline(written) == outline(first_version)


def outline(value):
    """The structure of a report, with its strings but not its numbers."""
    if isinstance(value, dict):
        return {key: outline(member) for key, member in value.items()}
    if isinstance(value, list):
        return list(map(outline, value))
    return value if isinstance(value, str) else type(value)


@pytest.mark.parametrize(
    ("scale", "threshold"),
    [(lambda p: p, 0.5), (lambda p: 100 * p, 50), (np.log, np.log(0.5))],
    ids=["probabilities", "percentages", "logarithms"],
)
def test_scores_that_are_not_log_odds_need_their_threshold(scale, threshold):
    margins = noisy(2) + 0.01
    scores = {"mine": scale(1 / (1 + np.exp(-margins)))}
    with pytest.raises(InputError, match=r"threshold=0\.5 for probabilities"):
        evaluate(PAIRS, scores)
    found = evaluate(PAIRS, scores, threshold=threshold).models["mine"]
    assert found.accuracy.value == np.mean((margins > 0) == LABELS)


def test_our_own_margins_are_not_taken_for_probabilities():
    study = Study.from_pretrained("demo-EE-pt0-ft0")
    [margins] = study.margins(PAIRS).values()
    unsure = [pair for pair, margin in zip(PAIRS, margins, strict=True) if 0 < margin < 1]
    assert evaluate(unsure, study.margins(unsure)).pairs == len(unsure) > 20
    assert evaluate(PAIRS, {"labels": LABELS}).models["labels"].accuracy.value == 1


def test_a_direction_is_fixed_on_other_pairs_and_shown_beside_the_raw_figure():
    metrics = pytest.importorskip("sklearn.metrics")
    test, other = slice(0, 80), slice(80, None)
    margins = {"a_seed1": -noisy(2), "a_seed2": noisy(2, seed=1), "luck": noisy(2, seed=2)}
    margins["luck"][test] *= -1  # right on the validation pairs, and so not to be swapped
    validation = PAIRS[other], {name: values[other] for name, values in margins.items()}
    tested = {name: values[test] for name, values in margins.items()}
    report = evaluate(PAIRS[test], tested, validation=validation)
    assert report.directions == {"a_seed1": -1, "a_seed2": 1, "luck": 1}
    assert report.models == evaluate(PAIRS[test], tested).models
    raw, oriented = report.models["a_seed1"], report.oriented.models["a_seed1"]
    right = metrics.accuracy_score(LABELS[test], tested["a_seed1"] <= 0)
    assert oriented.accuracy.value == pytest.approx(right) == pytest.approx(1 - raw.accuracy.value)
    assert oriented.auroc.value == pytest.approx(1 - raw.auroc.value)
    assert report.oriented.models["luck"].accuracy.value < 0.5
    assert report.oriented.mixes["a"].mean["mcc"] > 0.5 > report.mixes["a"].mean["mcc"]
    assert f"{raw.accuracy}  {oriented.accuracy} swapped" in str(report)
    assert "a, 2 fine-tuning seeds" in str(report)

    with pytest.raises(InputError, match="80 of the 80 pairs are validation pairs too"):
        evaluate(PAIRS[test], tested, validation=(PAIRS, margins))
    with pytest.raises(InputError, match="no margins for a_seed1"):
        evaluate(PAIRS[test], tested, validation=(PAIRS[other], {}))


def test_the_command_takes_validation_pairs(tmp_path, capsys):
    for name, pairs in {"test": PAIRS[:30], "other": PAIRS[30:50]}.items():
        rows = (json.dumps(pair.to_dict() | {"label": 1 - pair.label}) for pair in pairs)
        (tmp_path / name).write_text("\n".join(rows))
    words = ["--model-id", "demo-EP-pt0-ft0", "--contrast", "demo-EP", "majority class"]
    words += ["--pairs", tmp_path / "test", "--validation", tmp_path / "other", "--out", "-"]
    report = json.loads(run(capsys, "evaluate", *words)[1])
    assert report["directions"] == {"demo-EP-pt0-ft0": -1}
    [raw], [oriented] = report["differences"], report["oriented_differences"]
    assert oriented["value"] == pytest.approx(-raw["value"]) == pytest.approx(0.45, abs=0.05)
