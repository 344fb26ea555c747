"""Paired differences, against scikit-learn, SciPy and simulation."""

import json
import math
import statistics

import numpy as np
import pytest

from bio2nl_runtime import InputError, Text, evaluate
from bio2nl_runtime._tasks.difference import Sample, difference, student_t
from tests.bio2nl.support import HELD_OUT, run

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


@pytest.mark.parametrize("metric", ["auroc", "accuracy", "balanced_accuracy"])
@pytest.mark.slow
def test_mixes_are_compared_within_each_seed(report, metric):
    metrics = pytest.importorskip("sklearn.metrics")
    score = getattr(metrics, f"{metric.replace('auroc', 'roc_auc')}_score")
    a00, a01, a10, b10, b00, _ = (
        score(LABELS, values if metric == "auroc" else values > 0) for values in MARGINS.values()
    )
    gaps = {0: (a00 + a01) / 2 - b00, 1: a10 - b10}
    found = report.difference("A", "B", metric=metric)
    assert found.by_seed == pytest.approx(gaps)
    assert found.value == pytest.approx(statistics.fmean(gaps.values()))
    assert found.sd == pytest.approx(statistics.stdev(gaps.values()))
    assert found.over_seeds.low < found.low < found.value < found.high < found.over_seeds.high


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


@pytest.mark.parametrize("degrees", [1, 2, 5, 99])
@pytest.mark.parametrize("confidence", [0.5, 0.95, 0.99])
def test_student_t(confidence, degrees):
    expected = pytest.importorskip("scipy.stats").t.ppf((1 + confidence) / 2, degrees)
    assert student_t(confidence, degrees) == pytest.approx(expected, rel=1e-5)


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


def simulate(generator, metric, *, grouped=True):
    """Whether each interval holds its truth, in a study of 3 seeds on 60 families of 4 pairs.

    A margin is normal with variance 1, most of it shared in a family, so the truths are known.
    """
    families = np.repeat(np.arange(60), 4)
    labels = families % 2

    def truth(strength, spread=0.0):
        scale = math.sqrt((2 if metric == "auroc" else 4) + spread**2)
        return statistics.NormalDist().cdf(strength / scale)

    shared = generator.normal(size=60)[families]
    answers, gaps = {}, []
    for mix, sign, mean in [("A", 1, 1.0), ("B", -1, 0.6)]:
        of_mix = generator.normal(size=60)[families]
        for seed, strength in enumerate(generator.normal(mean, 0.3, size=3)):
            noise = 0.6 * shared + 0.64 * of_mix + 0.48 * generator.normal(size=240)
            margins = strength * (labels - 0.5) + noise
            answers[f"{mix}-pt{seed}-ft0"] = margins, (margins > 0).astype(int)
            gaps.append(sign * truth(strength) / 3)
    groups = families if grouped else np.arange(240)
    sample = Sample(labels=labels, groups=groups, seed=0, answers=answers)
    found = difference(sample, "A", "B", metric, 0.95)
    anew = truth(1.0, 0.3) - truth(0.6, 0.3)
    return found.low < sum(gaps) < found.high, found.over_seeds.low < anew < found.over_seeds.high


@pytest.mark.slow
def test_the_intervals_cover():
    generator = np.random.default_rng(0)
    over_pairs, over_seeds = np.mean([simulate(generator, "accuracy") for _ in range(150)], 0)
    assert 0.9 <= over_pairs < 1
    assert over_seeds >= 0.92
    assert np.mean([simulate(generator, "accuracy", grouped=False)[0] for _ in range(80)]) < 0.88
