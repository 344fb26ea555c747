import math

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics as oracle
from sklearn.calibration import calibration_curve

from _pinrun.errors import InputError
from _pinrun.stats import metrics
from _pinrun.stats.plots import figure


@pytest.mark.parametrize("seed", range(5))
def test_binary_metrics_match_scikit_learn(seed):
    generator = np.random.default_rng(seed)
    labels = generator.random(200) < 0.3
    scores = (labels + generator.normal(size=200)).round(1)  # rounded, for ties
    assert metrics.auroc(labels, scores) == pytest.approx(oracle.roc_auc_score(labels, scores))
    wanted = oracle.roc_curve(labels, scores, drop_intermediate=False)[:2]
    np.testing.assert_allclose(metrics.roc_curve(labels, scores), wanted)


def test_probability_metrics_match_scikit_learn():
    generator = np.random.default_rng(0)
    table, labels = generator.dirichlet([1, 1, 1], 300), generator.integers(3, size=300)
    assert metrics.log_loss(labels, table) == pytest.approx(oracle.log_loss(labels, table))
    assert metrics.brier(labels, table) == pytest.approx(oracle.brier_score_loss(labels, table))
    correct, confidence = table.argmax(1) == labels, table.max(1)
    claimed, achieved, _ = metrics.reliability(correct, confidence)
    np.testing.assert_allclose(
        (achieved, claimed), calibration_curve(correct, confidence, n_bins=15, strategy="uniform")
    )


def test_calibration_error_by_hand():
    found = metrics.expected_calibration_error([1, 1, 0, 1], [1.0, 0.96, 0.5, 0.5])
    assert found == pytest.approx(0.5 * 0.02 + 0.5 * 0)


def test_one_class_has_no_auroc():
    assert math.isnan(metrics.auroc([1, 1], [0.1, 0.2]))
    assert metrics.bootstrap(lambda rows: math.nan, range(2)) is None


def test_the_interval_of_a_mean_is_the_normal_one_and_copies_do_not_narrow_it():
    values = np.random.default_rng(0).normal(size=400)
    estimate = metrics.bootstrap(lambda rows: values[rows].mean(), range(400))
    assert estimate.value == values.mean()
    assert estimate.high - estimate.low == pytest.approx(2 * 1.96 * values.std() / 20, rel=0.1)
    copies = np.repeat(values, 5)
    grouped = metrics.bootstrap(lambda rows: copies[rows].mean(), np.repeat(range(400), 5))
    assert grouped.to_dict() == pytest.approx(estimate.to_dict())


@pytest.mark.parametrize("right", [0, 30])
def test_a_flawless_sample_gets_the_exact_interval(right):
    found = metrics.share([right] * 30, range(30), confidence=0.95, seed=0)
    assert (found.low, found.high) == pytest.approx(binomtest(right, 30).proportion_ci())


@pytest.mark.slow
def test_a_figure_is_saved_in_the_format_of_its_suffix(tmp_path):
    with figure(tmp_path / "a.png", 2) as (left, _):
        left.plot([0, 1])
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(InputError, match="'.png'"), figure(tmp_path / "a.txt"):
        pass


def test_a_paired_difference_is_scipys():
    stats = pytest.importorskip("scipy.stats")
    generator = np.random.default_rng(0)
    first = generator.normal(0, 5, 300)
    second = first + generator.normal(0.2, 1, 300)
    found = metrics.share_difference(first, second, range(300), confidence=0.95, seed=0)
    expected = stats.ttest_rel(first, second).confidence_interval()
    assert (found.low, found.high) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("count", [2, 5, 20])
def test_margins_of_error_are_scipys(count):
    stats = pytest.importorskip("scipy.stats")
    first, second = np.random.default_rng(0).normal(size=count), np.arange(7.0)
    for margin, test in [
        (metrics.margin_of_mean(first, 0.9), stats.ttest_1samp(first, 0)),
        (
            metrics.margin_of_difference(first, second, 0.9),
            stats.ttest_ind(first, second, equal_var=False),
        ),
        (metrics.margin_of_difference(first, second[:1], 0.9), stats.ttest_ind(first, second[:1])),
    ]:
        low, high = test.confidence_interval(0.9)
        assert margin == pytest.approx((high - low) / 2)


def test_the_auroc_of_a_resample_is_scikit_learns():
    labels, scores = np.arange(50) % 2, np.random.default_rng(0).normal(size=50).round(1)
    [counts] = metrics.resample_counts(range(50), seed=0, resamples=3)
    expected = [oracle.roc_auc_score(labels, scores, sample_weight=row) for row in counts]
    assert metrics.resampled_auroc(labels, scores, counts) == pytest.approx(expected)


def test_copies_in_a_group_do_not_narrow_a_difference():
    first, second = np.random.default_rng(0).random((2, 50)) < 0.7
    once, thrice = (
        metrics.share_difference(
            first.repeat(n), second.repeat(n), np.arange(50).repeat(n), confidence=0.95, seed=0
        )
        for n in (1, 3)
    )
    assert thrice.to_dict() == pytest.approx(once.to_dict())


def test_a_few_wins_and_no_loss_are_not_a_certain_gain():
    def gain(wins):
        before = np.arange(20) >= wins
        return metrics.share_difference([True] * 20, before, range(20), confidence=0.95, seed=0)

    assert gain(0).low == -gain(0).high == pytest.approx(0.025 ** (1 / 20) - 1)
    assert gain(3).low < 0 < gain(10).low
