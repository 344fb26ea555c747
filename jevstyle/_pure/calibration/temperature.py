"""Temperature scaling."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from _pinrun.stats.metrics import Floats, Integers
from jevstyle._pure.calibration.sampling import NO_OPTION

# Wide, since the scores of a model that was not trained to decide can be on any scale.
_LOG_RANGE = math.log(1e-4), math.log(1e4)


def label_smoothing(labels: int) -> float:
    """Half of one label's weight, spread over all options.

    Without it, labels with no mistake would round every probability to 0 or 1.
    """
    return 0.5 / (labels + 1)


def log_softmax(logits: Floats) -> Floats:
    shifted: Floats = logits - logits.max(axis=-1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return shifted


def targets(labels: Integers, options: int, smoothing: float) -> Floats:
    """Smoothed one-hot rows. Where no option is right the row is flat, so that confidence costs."""
    spread = np.where(labels == NO_OPTION, 1.0, smoothing)[:, None]
    return np.asarray((labels[:, None] == np.arange(options)) * (1 - spread) + spread / options)


def fit_temperature(scores: Floats | Sequence[Sequence[float]], labels: Iterable[int]) -> float:
    """The temperature of least log loss. The rows may differ in their number of options."""
    from scipy.optimize import brentq

    widths, right = np.array(list(map(len, scores))), np.fromiter(labels, np.int64)
    tables = []
    for width in np.unique(widths):
        rows = np.flatnonzero(widths == width)
        table = np.array([scores[row] for row in rows.tolist()])
        table -= table.max(axis=1, keepdims=True)
        tables.append((table, targets(right[rows], width, label_smoothing(len(right)))))

    def overconfidence(log_temperature: float) -> float:
        """The slope of the loss in 1/T, in which it is convex."""
        scale = math.exp(-log_temperature)
        return sum(float(np.vdot(np.exp(log_softmax(x * scale)) - y, x)) for x, y in tables)

    coldest, hottest = map(overconfidence, _LOG_RANGE)
    if not coldest > 0 > hottest:
        return math.exp(_LOG_RANGE[hottest >= 0]) if coldest or hottest else 1.0
    return math.exp(brentq(overconfidence, *_LOG_RANGE, xtol=1e-6))
