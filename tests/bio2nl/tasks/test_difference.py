"""Paired differences, against scikit-learn, SciPy and simulation."""

import json
import math
import pickle
import statistics

import numpy as np
import pytest

from bio2nl_runtime import InputError, Text, evaluate
from bio2nl_runtime._tasks.difference import difference
from bio2nl_runtime._tasks.scores import Sample
from tests.bio2nl.support import HELD_OUT, run
from tests.support import DATA

COUNT = 80
LABELS = np.arange(COUNT) % 2
TEXTS = [Text(str(number), label=label) for number, label in enumerate(LABELS)]
NOISE = np.random.default_rng(0).normal(size=(6, COUNT))
NAMES = ["A-pt0-ft0", "A-pt0-ft1", "A-pt1-ft0", "B-pt1-ft0", "B-pt0-ft0", "C-pt1-ft0"]
MARGINS = {
    name: strength * (LABELS - 0.5) + NOISE[0] + noise / 5
    for name, strength, noise in zip(NAMES, [1, 2, 1.2, 0.5, 0.4, 1], NOISE, strict=True)
}


@pytest.fixture(scope="module")
def report():
    return evaluate(TEXTS, MARGINS)


@pytest.mark.parametrize("metric", ["auroc", "accuracy", "balanced_accuracy", "mcc"])
def test_mixes_are_compared_within_each_seed(report, metric):
    metrics = pytest.importorskip("sklearn.metrics")
    names = {"auroc": "roc_auc_score", "mcc": "matthews_corrcoef"}
    score = getattr(metrics, names.get(metric, f"{metric}_score"))
    a00, a01, a10, b10, b00, _ = (
        score(LABELS, values if metric == "auroc" else values > 0) for values in MARGINS.values()
    )
    gaps = {0: (a00 + a01) / 2 - b00, 1: a10 - b10}
    found = report.difference("A", "B", metric=metric)
    assert found.by_seed == pytest.approx(gaps)
    assert found.value == pytest.approx(statistics.fmean(gaps.values()))
    assert found.sd == pytest.approx(statistics.stdev(gaps.values()))
    assert found.low < found.over_pairs.low < found.value < found.over_pairs.high < found.high
    assert (found.over_seeds.low, found.varied) == (found.low, "pretraining")


def test_pairing_cancels_the_shared_noise(report):
    found = report.difference("A-pt0-ft0", "C-pt1-ft0")
    alone = report.models["A-pt0-ft0"].auroc
    assert found.high - found.low < (alone.high - alone.low) / 2
    assert (found.by_seed, found.sd, found.over_seeds) == ({}, None, None)


def test_sides_that_do_not_match(report):
    with pytest.warns(UserWarning, match=r"seeds \[0\]; they are left out"):
        assert list(report.difference("A", "C", metric="accuracy").by_seed) == [1]
    assert list(report.difference("B", "majority class", metric="accuracy").by_seed) == [0, 1]
    with pytest.raises(InputError, match="no mix or model 'a'; did you mean 'A'"):
        report.difference("a", "B")


@pytest.mark.parametrize("others", [range(4), range(10, 13), [0]], ids=["same", "other", "one"])
def test_after_one_pretraining_the_interval_is_over_fine_tuning_seeds(others):
    stats, metrics = pytest.importorskip("scipy.stats"), pytest.importorskip("sklearn.metrics")
    generator = np.random.default_rng(0)
    names = [*(f"A_seed{seed}" for seed in range(4)), *(f"B_seed{seed}" for seed in others)]
    margins = {name: generator.normal(0.5) * LABELS + NOISE[0] for name in names}
    aurocs = [metrics.roc_auc_score(LABELS, values) for values in margins.values()]
    a, b = aurocs[:4], aurocs[4:]
    test = stats.ttest_rel(a, b) if len(b) == 4 else stats.ttest_ind(a, b, equal_var=len(b) == 1)
    low, high = test.confidence_interval()
    found = evaluate(TEXTS, margins).difference("A", "B")
    assert found.value == pytest.approx((low + high) / 2)
    both = math.hypot(found.value - low, found.value - found.over_pairs.low)
    assert (found.low, found.varied) == (pytest.approx(found.value - both), "fine-tuning")
    assert f"{found.value:+.3f} [{found.low:+.3f}, {found.high:+.3f}] over pairs and" in str(found)
    with pytest.raises(TypeError, match=r"\.low"):
        bool(found)


def test_what_release_267632e_pickled():
    stored = pickle.loads((DATA / "pickles/bio2nl-seeds-267632e.pickle").read_bytes())
    report, then = stored["evaluation"], stored["difference"]
    assert str(report) == stored["printed"][0]
    now = report.difference("A", "B")
    assert str(then) == str(now)
    assert now.over_seeds.to_dict() == pytest.approx(then.over_seeds.to_dict(), abs=1e-5)
    assert now.over_pairs.to_dict() == pytest.approx(then.over_pairs.to_dict())
    assert (stored["pair"].hit, stored["layout"].pool_at_end) == (None, False)


@pytest.mark.slow
def test_the_command(tmp_path, capsys):
    header, *rows = HELD_OUT.read_text().splitlines()[:42]
    families = [f"{row},{'NA' if i == 40 else i // 2}" for i, row in enumerate(rows)]
    (tmp_path / "pairs.csv").write_text("\n".join([f"{header},family", *families]))
    words = ["--pairs", tmp_path / "pairs.csv", "--groups", "family", "--out", tmp_path / "out"]
    words += ["--model-id", "demo-*-pt0-ft0", "--contrast", "demo-EP", "demo-EE"]
    status, out, err = run(capsys, "evaluate", *words)
    assert (status, "line 42: the row has no 'family'" in err) == (1, True)
    written = json.loads((tmp_path / "out").read_text())
    [found] = written["differences"]
    ep, ee = (mix["mean"]["auroc"] for mix in written["mixes"].values())
    assert found["value"] == found["by_seed"]["0"] == pytest.approx(ep - ee)
    assert out.splitlines()[-1].startswith(f"demo-EP - demo-EE, AUROC: {ep - ee:+.3f} [")


def simulate(generator, metric, first, second, *, grouped=True, means=(1.0, 0.6)):
    """Whether the whole interval, and that over pairs alone, hold the truth for new models.

    `first` and `second` are each mix's seeds, and the test set has 60 families of 4 pairs. A margin
    is normal with variance 1, most of it shared in a family, so the truth is known.
    """
    families = np.repeat(np.arange(60), 4)
    labels = families % 2
    shared, answers = generator.normal(size=60)[families], {}
    for mix, seeds, mean in zip("AB", (first, second), means, strict=True):
        of_mix = generator.normal(size=60)[families]
        for seed in seeds:
            noise = 0.9 * shared + 0.1 * of_mix + math.sqrt(0.18) * generator.normal(size=240)
            margins = generator.normal(mean, 0.6) * (labels - 0.5) + noise
            answers[f"{mix}-{seed}"] = margins, (margins > 0).astype(int)
    groups = families if grouped else np.arange(240)
    found = difference(
        Sample(labels=labels, groups=groups, seed=0, answers=answers), "A", "B", metric, 0.95
    )
    a, b = (
        statistics.NormalDist(0, math.sqrt((2 if metric == "auroc" else 4) + 0.36)).cdf(m)
        for m in means
    )
    return [interval.low < a - b < interval.high for interval in (found, found.over_pairs)]


def tuned(count, start=0):
    return [f"pt0-ft{start + seed}" for seed in range(count)]


PRETRAINED = [f"pt{seed}-ft0" for seed in range(3)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "second"),
    [(PRETRAINED, PRETRAINED), (tuned(20), tuned(20)), (tuned(12), tuned(4, start=50))],
    ids=["3 pretraining seeds", "20 fine-tuning seeds", "unpaired"],
)
def test_the_interval_covers_where_that_over_pairs_does_not(first, second):
    generator = np.random.default_rng(0)
    studies = [simulate(generator, "accuracy", first, second, means=(1, 1)) for _ in range(100)]
    whole, pairs_alone = np.mean(studies, 0)
    assert whole >= 0.9 > 0.7 > pairs_alone
