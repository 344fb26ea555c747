"""A fitted temperature, and a threshold with a guarantee.

The guarantee is "learn then test". Candidate thresholds are fixed on some rows, and each is put to
an exact binomial test on the others. The tests share one allowance for being wrong, so whichever
threshold is picked among those that pass, the promise holds.
"""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from typing import TypeVar

import attrs
import numpy as np
from numpy.typing import ArrayLike, NDArray

from _pinrun.errors import InputError
from jevstyle._pure.decision import softmax

CANDIDATES = 20
FITTING_SHARE = 0.25

_TEMPERATURE_RANGE = (0.05, 20.0)
# Past this many rows, "label more" is no longer advice.
_MOST_ROWS = 10**6

_T = TypeVar("_T")


@attrs.frozen
class Scored:
    """A model's scores for one question, and the position of the right option, if one is right."""

    scores: tuple[float, ...]
    label: int | None

    @property
    def wrong(self) -> bool:
        """A tie counts as wrong, so the promise holds however the model breaks it."""
        if self.label is None:
            return True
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


def doubt(labels: int) -> float:
    return 0.5 / (labels + 1)


def _expected_margin(margins: NDArray[np.float64], temperature: float) -> float:
    weights = np.exp((margins - margins.max(axis=1, keepdims=True)) / temperature)
    return float(((margins * weights).sum(axis=1) / weights.sum(axis=1)).sum())


def fit_temperature(answers: Sequence[Scored]) -> float:
    """The temperature of least log loss. The loss is convex in 1/T, so bisect on its slope.

    Labels with no mistake would drive it to 0 and round every probability to 1, so a doubt worth
    half of one label is spread over all options. Where no option is right, all are alike.
    """
    by_width = defaultdict(list)
    for scores, label in ((answer.scores, answer.label) for answer in answers):
        right = np.mean(scores) if label is None else scores[label]
        by_width[len(scores)].append(np.subtract(scores, right))
    tables = [np.array(rows) for rows in by_width.values()]
    spread = doubt(len(answers))
    margins = [rows - spread * rows.mean(axis=1, keepdims=True) for rows in tables]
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


@attrs.frozen
class RiskBound:
    """An error budget, and the share of the rows that go to fitting instead of testing it."""

    max_error: float
    confidence: float
    fitting_share: float = FITTING_SHARE

    def split(self, rows: Sequence[Sequence[_T]], seed: int) -> tuple[list[_T], list[_T]]:
        """The answers that may be fitted on, and the trials. Rows must be independent."""
        generator = np.random.default_rng(seed)
        shuffled = [rows[index] for index in generator.permutation(len(rows)).tolist()]
        cut = self._fitting_rows(len(rows))
        fitting = [answer for row in shuffled[:cut] for answer in row]
        # Answers about one state rise and fall together, so only one of them is a fresh trial.
        return fitting, [row[int(generator.integers(len(row)))] for row in shuffled[cut:]]

    def require_enough(self, rows: int) -> None:
        fewest = self._rows_needed([_Trial(threshold=0, accepted=1, errors=0)], 1)
        if rows < fewest:
            raise self._too_few(rows, f"at least {fewest:,}, with no mistake")

    def certify(
        self, seen: ArrayLike, held_out: Sequence[Scored], temperature: float, rows: int
    ) -> Certificate:
        """Test the thresholds that accept 5%, 10%, ... 100% of the top probabilities `seen`.

        Raises:
            InputError: No threshold passes. The message says how many `rows` it would take.
        """
        self.require_enough(rows)
        strictest_first = np.quantile(np.asarray(seen), np.arange(CANDIDATES)[::-1] / CANDIDATES)
        top = np.array([answer.top_probability(temperature) for answer in held_out])
        wrong = np.array([answer.wrong for answer in held_out])
        trials = [
            _Trial(float(t), int((top >= t).sum()), int(wrong[top >= t].sum()))
            for t in strictest_first
        ]
        if passed := self._loosest_passing(trials):
            return Certificate(temperature, passed.threshold, passed.accepted / len(held_out))

        needed = self._rows_needed(trials, len(held_out))
        if needed < _MOST_ROWS:
            raise self._too_few(rows, f"about {max(needed, rows + 1):,}, at the error rate seen")
        lowest = min((t.errors / t.accepted for t in trials if t.accepted), default=1.0)
        raise InputError(
            f"no threshold keeps the error within {self.max_error:g}: at the best one, "
            f"{lowest:.1%} of the held-out answers were wrong; allow more error, check the labels "
            "or reword the questions"
        )

    @property
    def _allowance(self) -> float:
        return (1 - self.confidence) / CANDIDATES

    def _fitting_rows(self, rows: int) -> int:
        return math.ceil(rows * self.fitting_share)

    def _loosest_passing(self, trials: Sequence[_Trial]) -> _Trial | None:
        """The fallback procedure: each test has its allowance, and one that passes hands it on."""
        best, level = None, 0.0
        for trial in trials:
            level += self._allowance
            if binomial_tail(trial.errors, trial.accepted, self.max_error) <= level:
                best = trial
            else:
                level = 0.0
        return best

    def _rows_needed(self, trials: Sequence[_Trial], seen: int) -> int:
        """The rows with which a threshold would pass, were they like the `seen` held-out ones."""
        hopeful = [trial for trial in trials if trial.errors < self.max_error * trial.accepted]

        def passes(rows: int) -> bool:
            scale = (rows - self._fitting_rows(rows)) / seen
            return any(
                binomial_tail(math.ceil(t.errors * scale), int(t.accepted * scale), self.max_error)
                <= self._allowance
                for t in hopeful
            )

        enough = 1
        while enough < _MOST_ROWS and not passes(enough):
            enough *= 2
        return bisect_left(range(enough), True, lo=enough // 2, key=passes)

    def _too_few(self, rows: int, needed: str) -> InputError:
        return InputError(
            f"too few labels: {rows:,} labelled states cannot certify an error of at most "
            f"{self.max_error:g} with confidence {self.confidence:g}; it would take {needed}"
        )


def certify(
    rows: Sequence[Sequence[Scored]], *, max_error: float, confidence: float, seed: int
) -> Certificate:
    """One temperature and one threshold for all answers, which are grouped by their state."""
    promise = RiskBound(max_error, confidence)
    promise.require_enough(len(rows))
    fitting, held_out = promise.split(rows, seed)
    temperature = fit_temperature(fitting)
    seen = [answer.top_probability(temperature) for answer in fitting]
    return promise.certify(seen, held_out, temperature, len(rows))
