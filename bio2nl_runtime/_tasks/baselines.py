"""What a classifier has to beat."""

import numpy as np

from _pinrun.stats.metrics import Floats, Integers, cumulative_hits


def majority_predictions(labels: Integers) -> Integers:
    return np.full_like(labels, labels.mean() > 0.5)


def overlap(first: str, second: str) -> float:
    """The Jaccard index of the two texts' sets of three consecutive characters."""
    a, b = ({text[i : i + 3] for i in range(len(text) - 2)} for text in (first, second))
    return len(a & b) / len(a | b) if a or b else 0.0


def cross_fitted_predictions(scores: Floats, labels: Integers) -> Integers:
    """Labels from a threshold on the scores, with no pair's own label used to choose it.

    The pairs of each label are dealt into two halves, and each half takes the other's threshold.
    """
    half = np.empty_like(labels)
    half[np.argsort(labels, kind="stable")] = np.arange(len(labels)) % 2
    thresholds = np.array([_best_threshold(scores[half != i], labels[half != i]) for i in (0, 1)])
    return (scores > thresholds[half]).astype(np.int64)


def _best_threshold(scores: Floats, labels: Integers) -> float:
    """Midway between the two scores that part the labels with the best balanced accuracy."""
    values, taken, positives = cumulative_hits(labels, scores)
    negatives = taken - positives
    best = int(np.argmax(positives * negatives[-1] - negatives * positives[-1]))
    return float(values[best : best + 2].mean())
