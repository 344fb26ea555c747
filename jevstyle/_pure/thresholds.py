"""The mathematics of `calibrate`: a fitted temperature, and a threshold with a guarantee.

The guarantee is "learn then test". Candidate thresholds are fixed on some rows, and each is put to
an exact binomial test on the others. The tests share one allowance for being wrong, so whichever
threshold is picked among those that pass, the promise holds.
"""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence

import attrs
import numpy as np
from numpy.typing import NDArray

from _pinrun.errors import InputError
from jevstyle._pure.decision import softmax

CANDIDATES = 20
FITTING_SHARE = 0.25

_TEMPERATURE_RANGE = (0.05, 20.0)
# Past this many rows, "label more" is no longer advice.
_MOST_ROWS = 10**6


@attrs.frozen
class Scored:
    """A model's raw scores for one question, and the position of the right option."""

    scores: tuple[float, ...]
    label: int

    @property
    def wrong(self) -> bool:
        """A tie counts as wrong, so the promise holds however the model breaks it."""
        return sum(score >= self.scores[self.label] for score in self.scores) != 1

    def top_probability(self, temperature: float) -> float:
        return max(softmax(self.scores, temperature))


@attrs.frozen
class Certificate:
    temperature: float
    threshold: float
    coverage: float


@attrs.frozen
class _Trial:
    """What one candidate threshold did on the held-out answers."""

    threshold: float
    accepted: int
    errors: int


def _expected_margin(margins: NDArray[np.float64], temperature: float) -> float:
    weights = np.exp((margins - margins.max(axis=1, keepdims=True)) / temperature)
    return float(np.average(margins, axis=1, weights=weights).sum())


def fit_temperature(answers: Sequence[Scored]) -> float:
    """The temperature of least log loss. The loss is convex in 1/T, so bisect on its slope.

    Labels with no mistake would drive it to 0 and round every probability to 1, so a doubt worth
    half of one label is spread over all options.
    """
    doubt = 0.5 / (len(answers) + 1)
    by_width = defaultdict(list)
    for answer in answers:
        by_width[len(answer.scores)].append(np.subtract(answer.scores, answer.scores[answer.label]))
    tables = [np.array(rows) for rows in by_width.values()]
    margins = [rows - doubt * rows.mean(axis=1, keepdims=True) for rows in tables]
    low, high = _TEMPERATURE_RANGE
    for _ in range(20):
        middle = math.sqrt(low * high)
        overconfident = sum(_expected_margin(rows, middle) for rows in margins) > 0
        low, high = (middle, high) if overconfident else (low, middle)
    return math.sqrt(low * high)


def binomial_tail(errors: int, trials: int, rate: float) -> float:
    """The exact chance of at most `errors` in `trials`, were the true error rate `rate`."""
    if errors >= trials:
        return 1.0
    count = np.arange(errors)
    steps = np.log((trials - count) / (count + 1) * rate / (1 - rate))
    log_terms = trials * math.log1p(-rate) + np.concatenate([[0.0], np.cumsum(steps)])
    return float(np.exp(log_terms).sum())


def certify(
    rows: Sequence[Sequence[Scored]], *, max_error: float, confidence: float, seed: int
) -> Certificate:
    """Fit on a share of the rows and test on the rest. Rows must be independent; answers need not.

    Raises:
        InputError: No threshold passes. The message says how many rows it would take.
    """
    allowance = (1 - confidence) / CANDIDATES
    fewest = _rows_needed([_Trial(threshold=0, accepted=1, errors=0)], 1, max_error, allowance)
    if len(rows) < fewest:
        raise _too_few(len(rows), max_error, confidence, f"at least {fewest:,}, with no mistake")

    generator = np.random.default_rng(seed)
    shuffled = [rows[index] for index in generator.permutation(len(rows)).tolist()]
    cut = _fitting_rows(len(rows))
    fitting = [answer for row in shuffled[:cut] for answer in row]
    # Answers about one state rise and fall together, so only one of them is a fresh trial.
    held_out = [row[int(generator.integers(len(row)))] for row in shuffled[cut:]]

    temperature = fit_temperature(fitting)
    trials = _try_thresholds(fitting, held_out, temperature)
    if passed := _loosest_passing(trials, max_error, allowance):
        return Certificate(temperature, passed.threshold, passed.accepted / len(held_out))

    needed = _rows_needed(trials, len(held_out), max_error, allowance)
    if needed < _MOST_ROWS:
        estimate = f"about {max(needed, len(rows) + 1):,}, at the error rate seen"
        raise _too_few(len(rows), max_error, confidence, estimate)
    lowest = min((t.errors / t.accepted for t in trials if t.accepted), default=1.0)
    raise InputError(
        f"no threshold keeps the error within {max_error:g}: at the best one, {lowest:.1%} of the "
        "held-out answers were wrong; allow more error, check the labels or reword the questions"
    )


def _fitting_rows(rows: int) -> int:
    return math.ceil(rows * FITTING_SHARE)


def _try_thresholds(
    fitting: Sequence[Scored], held_out: Sequence[Scored], temperature: float
) -> list[_Trial]:
    """Strictest first: the thresholds that accept 5%, 10%, ... 100% of the fitting answers."""
    seen = [answer.top_probability(temperature) for answer in fitting]
    thresholds = np.quantile(seen, np.arange(CANDIDATES)[::-1] / CANDIDATES)
    top = np.array([answer.top_probability(temperature) for answer in held_out])
    wrong = np.array([answer.wrong for answer in held_out])
    return [_Trial(float(t), int((top >= t).sum()), int(wrong[top >= t].sum())) for t in thresholds]


def _loosest_passing(trials: Sequence[_Trial], max_error: float, allowance: float) -> _Trial | None:
    """The fallback procedure: each test has its allowance, and one that passes hands it on."""
    best, level = None, 0.0
    for trial in trials:
        level += allowance
        if binomial_tail(trial.errors, trial.accepted, max_error) <= level:
            best = trial
        else:
            level = 0.0
    return best


def _rows_needed(trials: Sequence[_Trial], seen: int, max_error: float, allowance: float) -> int:
    """The rows with which a threshold would pass, were they like the `seen` held-out answers."""
    hopeful = [trial for trial in trials if trial.errors < max_error * trial.accepted]

    def passes(rows: int) -> bool:
        scale = (rows - _fitting_rows(rows)) / seen
        return any(
            binomial_tail(math.ceil(trial.errors * scale), int(trial.accepted * scale), max_error)
            <= allowance
            for trial in hopeful
        )

    enough = 1
    while enough < _MOST_ROWS and not passes(enough):
        enough *= 2
    return bisect_left(range(enough), True, lo=enough // 2, key=passes)


def _too_few(rows: int, max_error: float, confidence: float, needed: str) -> InputError:
    return InputError(
        f"too few labels: {rows:,} labelled states cannot certify an error of at most "
        f"{max_error:g} with confidence {confidence:g}; it would take {needed}"
    )
