"""Classification metrics and their bootstrap intervals. One that is undefined is NaN."""

import math
from collections.abc import Callable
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
    tail = (1 - require_float("confidence", confidence, above=0, below=1)) / 2
    generator = np.random.default_rng(require_int("seed", seed))
    names, group_of = np.unique(np.asarray(groups), return_inverse=True)
    everything = np.arange(len(group_of), dtype=np.int64)
    if not len(names) or math.isnan(value := statistic(everything)):
        return None

    def draw() -> Integers:
        times = np.bincount(generator.integers(len(names), size=len(names)), minlength=len(names))
        return np.repeat(everything, times[group_of])

    low, high = np.nanquantile([statistic(draw()) for _ in range(resamples)], [tail, 1 - tail])
    return Estimate(float(value), float(low), float(high))


def share(outcomes: ArrayLike, groups: ArrayLike, *, confidence: float, seed: int) -> Estimate:
    """The share of true outcomes, such as an accuracy, in a sample that is not empty."""
    hits = np.asarray(outcomes, np.bool_)
    found = bootstrap(lambda i: float(hits[i].mean()), groups, confidence=confidence, seed=seed)
    assert found is not None
    if 0 < found.value < 1:
        return found
    unseen = _unseen_share(groups, confidence)
    return Estimate(1.0, 1 - unseen, 1.0) if found.value else Estimate(0.0, 0.0, unseen)


def _unseen_share(groups: ArrayLike, confidence: float) -> float:
    """The exact bound on the share of what never occurred, where resampling claims certainty."""
    return float(1 - ((1 - confidence) / 2) ** (1 / len(np.unique(np.asarray(groups)))))


def difference(
    first: Callable[[Integers], float],
    second: Callable[[Integers], float],
    groups: ArrayLike,
    *,
    confidence: float,
    seed: int,
) -> Estimate | None:
    """`first` minus `second`, two statistics of the same items, or `None` where undefined.

    Both see the same draws, so the noise that they share cancels.
    """
    return bootstrap(lambda i: first(i) - second(i), groups, confidence=confidence, seed=seed)


def share_difference(
    first: ArrayLike, second: ArrayLike, groups: ArrayLike, *, confidence: float, seed: int
) -> Estimate:
    """The paired difference of two shares, such as two models' accuracies on the same items."""
    gaps = np.asarray(first, np.float64) - np.asarray(second, np.float64)
    found = bootstrap(lambda i: float(gaps[i].mean()), groups, confidence=confidence, seed=seed)
    assert found is not None
    # No draw can show a loss, or a win, that the sample lacks, though a larger one might have it.
    unseen = _unseen_share(groups, confidence)
    low, high = found.low, found.high
    if not (gaps < 0).any():
        low = min(low, found.value - unseen * (1 + found.value))
    if not (gaps > 0).any():
        high = max(high, found.value + unseen * (1 - found.value))
    return Estimate(found.value, low, high)


def confusion_matrix(labels: ArrayLike, predicted: ArrayLike, classes: int = 2) -> Integers:
    """Counts, with a row for each true class and a column for each predicted one."""
    cells = np.asarray(labels, np.int64) * classes + np.asarray(predicted, np.int64)
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes)


def balanced_accuracy(labels: ArrayLike, predicted: ArrayLike, classes: int = 2) -> float:
    """The mean recall of the classes, all of which must occur."""
    counts = confusion_matrix(labels, predicted, classes)
    totals = counts.sum(axis=1)
    return float(np.mean(counts.diagonal() / totals)) if totals.all() else math.nan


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
