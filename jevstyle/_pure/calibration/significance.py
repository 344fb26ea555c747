"""Whether counts of errors show that their true rate is under a given one."""

import numpy as np
from numpy.typing import ArrayLike

from _pinrun.stats.metrics import Floats, Integers


def binomial_tail(errors: ArrayLike, trials: ArrayLike, rate: ArrayLike) -> Floats:
    """The chance of at most `errors` in `trials`, at this true rate. Counts may be fractions."""
    from scipy.special import betaincc

    right = np.subtract(trials, errors)
    return np.where(right > 0, betaincc(np.add(errors, 1), np.maximum(right, 1e-9), rate), 1.0)


def design_effect(groups: Integers) -> float:
    """How many rows are worth one independent row, if each group is right or wrong as a whole.

    For groups of one size it is that size. Kish's sum(n^2) / sum(n) would do for others if errors
    fell on all alike; this higher moment allows for their falling on the largest.
    """
    sizes = np.bincount(groups).astype(np.float64)
    return float(np.sum(sizes**3) / np.sum(sizes**2)) if len(groups) else 1.0
