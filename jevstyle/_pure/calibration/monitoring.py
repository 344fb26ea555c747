"""Whether a calibration still holds on later rows, with labels and without."""

import math

import numpy as np

from _pinrun.checks import short_repr
from _pinrun.stats.metrics import Integers
from jevstyle._pure.calibration.calibration import CalibrationData, why_it_abstains
from jevstyle._pure.calibration.learning import HEAD_SHARE
from jevstyle._pure.calibration.sampling import Flags
from jevstyle._pure.calibration.significance import binomial_tail, design_effect
from jevstyle._pure.calibration.thresholds import CANDIDATES, flawless_trials
from jevstyle._pure.questions.types import Question

# The two shares must lie so far apart that their one-sided intervals at this level do not meet.
_DRIFT_LEVEL = 0.01


def excess_p_value(wrong: Flags, texts: Integers, groups: Integers, rate: float) -> float:
    """The chance of so many errors, were the true rate `rate`.

    A text counts by its frequency beside the typical text, so pasting all rows again adds nothing.
    """
    _, text_of, copies = np.unique(texts, return_inverse=True, return_counts=True)
    order = np.argsort(text_of, kind="stable")
    place_among_copies = np.arange(len(texts)) - (copies.cumsum() - copies)[text_of[order]]
    rows = order[place_among_copies % int(np.median(copies)) == 0]
    effect = design_effect(groups[rows])
    return float(binomial_tail(np.sum(~wrong[rows]) / effect, len(rows) / effect, 1 - rate))


def drift_notice(
    calibration: CalibrationData | None, name: str, question: Question, accepted: int, answered: int
) -> str | None:
    """A message if clearly fewer answers were accepted than on the rows that certified them."""
    from scipy.special import betaincinv

    if not (calibration and calibration.certified) or why_it_abstains(calibration, question):
        return None
    coverage, trials = _certified_coverage(calibration, question)
    if accepted >= coverage * answered:
        return None
    at_least = betaincinv(coverage * trials, (1 - coverage) * trials + 1, _DRIFT_LEVEL)
    if betaincinv(accepted + 1, answered - accepted, 1 - _DRIFT_LEVEL) >= at_least:
        return None
    return (
        f"question {short_repr(name)}: {accepted / answered:.0%} of the answers were accepted, "
        f"against {coverage:.0%} when it was certified. These rows differ from the labelled ones, "
        "so the error budget may not hold; label a sample of them, and run `evaluate`"
    )


def _certified_coverage(calibration: CalibrationData, question: Question) -> tuple[float, int]:
    """And the rows that it was measured on or, where the file does not say, a lower estimate."""
    if fitted := calibration._fitted_for(question):
        return fitted.coverage, fitted._trials or math.ceil(fitted.labels * (1 - HEAD_SHARE))
    level = (1 - calibration.confidence) / CANDIDATES
    return calibration.coverage, flawless_trials(calibration.max_error, level)
