"""Classification metrics and their bootstrap intervals. One that is undefined is NaN."""

import math
from collections.abc import Callable, Iterator
from typing import TypeAlias

import attrs
import numpy as np
from numpy.typing import ArrayLike, NDArray

from _pinrun.checks import require_float, require_int
from _pinrun.strict_json import Json

Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.int64]


@attrs.frozen
class Estimate:
    """A figure measured on a sample, with the ends of its confidence interval."""

    value: float
    low: float
    high: float

    def __attrs_post_init__(self) -> None:
        require_float("value", self.value)
        require_float("high", self.high, minimum=require_float("low", self.low))

    def __str__(self) -> str:
        return f"{self.value:.3f} [{self.low:.3f}, {self.high:.3f}]"

    def to_dict(self) -> dict[str, Json]:
        """The three fields, ready for JSON."""
        return {"value": self.value, "low": self.low, "high": self.high}


def bootstrap(
    statistic: Callable[[Integers], float],
    groups: ArrayLike,
    *,
    confidence: float = 0.95,
    seed: int = 0,
    resamples: int = 1000,
) -> Estimate | None:
    """The percentile interval of `statistic(indices)`, or `None` where it is undefined.

    `groups` names each item's group. Items of one group, such as the questions on one state, are
    not independent, so they are drawn together; pass `range(n)` for independent items. One seed
    gives the same draws for every statistic, which pairs the intervals of several models.
    """
    require_float("confidence", confidence, above=0, below=1)
    require_int("seed", seed)
    everything = np.arange(np.size(groups), dtype=np.int64)
    if not len(everything) or math.isnan(value := statistic(everything)):
        return None
    blocks = resample_counts(groups, seed=seed, resamples=resamples)
    draws = [statistic(np.repeat(everything, counts)) for block in blocks for counts in block]
    return percentile_interval(value, draws, confidence)


def resample_counts(groups: ArrayLike, *, seed: int, resamples: int = 1000) -> Iterator[Integers]:
    """How often each item is drawn: a row for each resample, a few megabytes of rows at a time."""
    generator = np.random.default_rng(require_int("seed", seed))
    names, group_of = np.unique(np.asarray(groups), return_inverse=True)
    size, rows = len(names), max(1, (1 << 18) // len(group_of))
    for start in range(0, resamples, rows):
        drawn = (generator.integers(size, size=size) for _ in range(min(rows, resamples - start)))
        yield np.array([np.bincount(one, minlength=size) for one in drawn]).take(group_of, axis=1)


def percentile_interval(value: float, draws: ArrayLike, confidence: float) -> Estimate:
    tail = (1 - require_float("confidence", confidence, above=0, below=1)) / 2
    low, high = np.nanquantile(np.asarray(draws, np.float64), [tail, 1 - tail])
    return Estimate(float(value), float(low), float(high))


def _mean(values: Floats, groups: ArrayLike, confidence: float, seed: int) -> Estimate:
    draws = [counts @ values / counts.sum(1) for counts in resample_counts(groups, seed=seed)]
    return percentile_interval(values.mean(), np.concatenate(draws), confidence)


def share(outcomes: ArrayLike, groups: ArrayLike, *, confidence: float, seed: int) -> Estimate:
    """The share of true outcomes, such as an accuracy, in a sample that is not empty."""
    hits = np.asarray(outcomes, np.bool_).astype(np.float64)
    return bounded_share(_mean(hits, groups, confidence, seed), groups, confidence)


def bounded_share(found: Estimate, groups: ArrayLike, confidence: float) -> Estimate:
    """A share of 0 or 1 gets the exact binomial interval, where resampling claims certainty."""
    if 0 < found.value < 1:
        return found
    unseen = _unseen_share(groups, confidence)
    return Estimate(1.0, 1 - unseen, 1.0) if found.value else Estimate(0.0, 0.0, unseen)


def _unseen_share(groups: ArrayLike, confidence: float) -> float:
    """The exact bound on the share of what never occurred."""
    return float(1 - ((1 - confidence) / 2) ** (1 / len(np.unique(np.asarray(groups)))))


def share_difference(
    first: ArrayLike, second: ArrayLike, groups: ArrayLike, *, confidence: float, seed: int
) -> Estimate:
    """The paired difference of two shares, such as two models' accuracies on the same items."""
    gaps = np.asarray(first, np.float64) - np.asarray(second, np.float64)
    return bounded_difference(_mean(gaps, groups, confidence, seed), gaps, groups, confidence)


def bounded_difference(
    found: Estimate, gaps: Floats, groups: ArrayLike, confidence: float
) -> Estimate:
    """No resample can show a loss, or a win, that the sample lacks, though a larger one might."""
    unseen = _unseen_share(groups, confidence)
    low, high = found.low, found.high
    if not (gaps < 0).any():
        low = min(low, found.value - unseen * (1 + found.value))
    if not (gaps > 0).any():
        high = max(high, found.value + unseen * (1 - found.value))
    return Estimate(found.value, low, high)


def margin_of_mean(values: ArrayLike, confidence: float) -> float:
    """Half the width of Student's interval for the mean of two values or more."""
    x = np.asarray(values, np.float64)
    return _student_t(confidence, len(x) - 1) * math.sqrt(x.var(ddof=1) / len(x))


def margin_of_difference(first: Floats, second: Floats, confidence: float) -> float:
    """The same of Welch's, for unpaired means. A lone value is taken to vary as the others do."""
    few, many = sorted([first, second], key=len)
    if len(few) == 1:
        return margin_of_mean(many, confidence) * math.sqrt(len(many) + 1)
    a, b = (float(x.var(ddof=1)) / len(x) for x in (few, many))
    if not a + b:
        return 0.0
    degrees = (a + b) ** 2 / (a**2 / (len(few) - 1) + b**2 / (len(many) - 1))
    return _student_t(confidence, degrees) * math.sqrt(a + b)


def _student_t(confidence: float, degrees: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(degrees, (1 + confidence) / 2))


def cumulative_hits(hits: ArrayLike, scores: ArrayLike) -> tuple[Floats, Integers, Integers]:
    """For each distinct score, descending: the score, the items at or above it, and their hits."""
    values = np.asarray(scores, np.float64)
    order = np.argsort(-values)
    ends = np.flatnonzero(np.append(np.diff(values[order]) != 0, True))
    return values[order][ends], ends + 1, np.cumsum(np.asarray(hits, np.int64)[order])[ends]


def coverage_at(correct: ArrayLike, confidence: ArrayLike, error: float) -> float:
    """The largest share of the items, surest first, of which at most `error` are wrong."""
    _, taken, right = cumulative_hits(correct, confidence)
    return float(taken[(taken - right) / taken <= error].max(initial=0) / taken[-1])


def roc_curve(labels: ArrayLike, scores: ArrayLike) -> tuple[Floats, Floats]:
    """False and true positive rates, from (0, 0) to (1, 1). Tied scores make one step."""
    _, taken, positives = cumulative_hits(labels, scores)
    negatives = taken - positives
    with np.errstate(invalid="ignore"):
        return np.append(0, negatives) / negatives[-1], np.append(0, positives) / positives[-1]


def auroc(labels: ArrayLike, scores: ArrayLike) -> float:
    false_positives, true_positives = roc_curve(labels, scores)
    return float(np.trapezoid(true_positives, false_positives))


def resampled_auroc(labels: Integers, scores: Floats, counts: Integers) -> Floats:
    """`auroc` for each row of `resample_counts`, with one sort for them all."""
    order = np.argsort(-scores)
    ends = np.flatnonzero(np.append(np.diff(scores[order]) != 0, True))
    drawn = counts.take(order, axis=1)
    rates = []
    for label in (1, 0):
        taken = np.zeros((len(counts), len(ends) + 1))
        taken[:, 1:] = np.cumsum(drawn * (labels[order] == label), axis=1).take(ends, axis=1)
        with np.errstate(invalid="ignore"):
            rates.append(taken / taken[:, -1:])
    return np.asarray(np.trapezoid(rates[0], rates[1]), np.float64)


def brier(labels: ArrayLike, probabilities: ArrayLike) -> float:
    """The squared error summed over classes, 0 to 2. Pad rows of fewer classes with zeros."""
    errors = np.array(probabilities, np.float64)
    errors[np.arange(len(errors)), np.asarray(labels, np.int64)] -= 1
    return float(np.mean(np.sum(errors**2, axis=1)))


def log_loss(labels: ArrayLike, probabilities: ArrayLike) -> float:
    """The mean of -ln p of the true class, with p no smaller than 1e-12."""
    table = np.asarray(probabilities, np.float64)
    of_label = table[np.arange(len(table)), np.asarray(labels, np.int64)]
    return float(-np.mean(np.log(np.maximum(of_label, 1e-12))))


def reliability(
    correct: ArrayLike, confidence: ArrayLike, bins: int = 15
) -> tuple[Floats, Floats, Integers]:
    """Mean confidence, accuracy and count of each equal-width bin that is not empty."""
    claimed = np.asarray(confidence, np.float64)
    bin_of = np.minimum((claimed * bins).astype(np.int64), bins - 1)
    counts = np.bincount(bin_of)
    filled = counts > 0

    def means(values: ArrayLike) -> Floats:
        sums = np.bincount(bin_of, np.asarray(values, np.float64))
        return np.asarray(sums[filled] / counts[filled], np.float64)

    return means(claimed), means(correct), counts[filled]


def expected_calibration_error(correct: ArrayLike, confidence: ArrayLike, bins: int = 15) -> float:
    claimed, achieved, counts = reliability(correct, confidence, bins)
    return float(np.average(np.abs(claimed - achieved), weights=counts))
