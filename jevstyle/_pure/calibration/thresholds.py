"""A threshold with a guarantee, by "learn then test".

Candidate thresholds are fixed on some rows and tested on the others. The tests share one chance of
being wrong, so the bounds hold at whichever threshold is picked among those that pass.
"""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence

import attrs
import numpy as np

from _pinrun.checks import short_repr
from _pinrun.errors import InputError
from _pinrun.stats.metrics import Floats, Integers
from jevstyle._pure.calibration.sampling import NO_OPTION, Flags, Split
from jevstyle._pure.calibration.significance import binomial_tail, design_effect

CANDIDATES = 20

# Past this many rows, "label more" is no longer advice.
_MOST_ROWS = 10**6
# A candidate is some row's confidence, and rounding must not decide whether its copies pass.
_ROUNDING = 1e-9


def is_wrong(scores: Floats, labels: Integers) -> Flags:
    """A tie counts as wrong, so the bounds hold however the model breaks it."""
    right = np.take_along_axis(scores, labels[:, None], axis=1)
    return np.asarray((labels == NO_OPTION) | ((scores >= right).sum(axis=1) != 1))


def miss_penalty(probabilities: Floats, weights: Floats) -> Floats:
    """What the top probability is divided by before it is held to the threshold.

    It is 1, and more where an option under `max_miss` is not the answer and yet is likely.
    """
    is_other = np.arange(len(weights)) != probabilities.argmax(axis=-1)[..., None]
    return np.asarray(1 + (probabilities * is_other) @ weights)


def fallback_procedure(p_values: Floats, level: float) -> Flags:
    """Which tests pass. Each has an equal part of `level`, and one that passes hands its on."""
    passed, available = [], 0.0
    for p_value in p_values:
        available += level / len(p_values)
        passed.append(p_value <= available)
        available *= passed[-1]
    return np.array(passed)


@attrs.frozen
class Certificate:
    """`coverage` is measured on the held-out rows, of which `trials` are independent."""

    threshold: float
    coverage: float
    trials: int


@attrs.frozen
class RiskBound:
    """What is to be certified for one question, or for a pool of them.

    Attributes:
        max_error: The share of the accepted answers that may be wrong.
        max_miss: By an option's position, the share of its rows that may be accepted as another.
        options: What messages call the options.
        confidence: The chance that all these bounds hold together.
        fitting_share: The share of the rows that are learned from, and so cannot be tested on.
    """

    max_error: float | None
    confidence: float
    fitting_share: float
    max_miss: Mapping[int, float] = attrs.field(factory=dict)
    options: Sequence[str] = ()

    @property
    def count(self) -> int:
        return (self.max_error is not None) + len(self.max_miss)

    def miss_weights(self, labels: Integers) -> Floats:
        """For `miss_penalty`: how much more of its budget a miss uses than an error does."""
        weights = np.zeros(len(self.options))
        for option, rate in self.max_miss.items():
            share = (np.sum(labels == option) + 1) / (len(labels) + 2)
            weights[option] = (self.max_error or 1) / (rate * share)
        return weights

    def require_enough(self, labels: Integers, split: Split) -> None:
        """Refuse rows that could not pass even with no mistake. It takes no model."""
        for option, rate in self.max_miss.items():
            trials = flawless_trials(rate, self._level)
            if _independent(split, labels == option) * (1 - self.fitting_share) < trials:
                needed = f"about {self._with_slack(trials):,}, with no miss"
                raise self._too_few_of(option, labels, split, needed)
        if self.max_error is not None:
            trials = flawless_trials(self.max_error, self._level / CANDIDATES)
            if _independent(split) < (fewest := math.ceil(trials / (1 - self.fitting_share))):
                raise self._too_few(split, f"at least {fewest:,}, with no mistake")

    def certify(
        self, seen: Floats, confidences: Floats, wrong: Flags, labels: Integers, split: Split
    ) -> Certificate:
        """The loosest that passes, of the thresholds that accept 5%, 10%, ... 100% of `seen`.

        `seen` are the confidences of the fitting rows. The other arrays have every row.

        Raises:
            InputError: None passes. The message says how many labels it would take.
        """
        self.require_enough(labels, split)
        strictest_first = np.quantile(seen, np.arange(CANDIDATES)[::-1] / CANDIDATES)
        thresholds = strictest_first * (1 - _ROUNDING)
        accepted = confidences >= thresholds[:, None]
        tests: dict[int | None, _Test] = {
            option: _Test.of(accepted & wrong, labels == option, split, rate)
            for option, rate in self.max_miss.items()
        }
        if self.max_error is not None:
            tests[None] = _Test.of(wrong, accepted, split, self.max_error)
        passed = np.all([self._passing(key, test) for key, test in tests.items()], axis=0)
        if not passed.any():
            raise self._refusal(tests, labels, split)
        loosest = np.flatnonzero(passed)[-1]
        coverage = float(accepted[loosest, split.held_out].mean())
        trials = math.ceil(len(split.distinct) / design_effect(split.groups[split.distinct]))
        return Certificate(float(thresholds[loosest]), coverage, trials)

    @property
    def _level(self) -> float:
        """Each bound's chance of failing."""
        return (1 - self.confidence) / self.count

    def _passing(self, option: int | None, test: "_Test", scale: float = 1.0) -> Flags:
        if option is None:
            return fallback_procedure(test.p_values(scale), self._level)
        # Misses only grow as the threshold loosens, so one level serves until a test fails.
        return np.logical_and.accumulate(test.p_values(scale) <= self._level)

    def _refusal(
        self, tests: Mapping[int | None, "_Test"], labels: Integers, split: Split
    ) -> InputError:
        failing = [key for key, test in tests.items() if not self._passing(key, test).any()]
        blamed = failing[:1] or list(tests)  # each may pass alone, but at other thresholds
        option = blamed[0] if failing else None
        have = _independent(split, None if option is None else labels == option)

        def passes(rows: int) -> bool:
            each = [self._passing(key, tests[key], rows / have) for key in blamed]
            return bool(np.all(each, axis=0).any())

        needed = bisect_left(range(_MOST_ROWS), True, lo=have + 1, key=passes)
        if needed < _MOST_ROWS and option is None:
            return self._too_few(split, f"about {needed:,}, at the error rate seen")
        if needed < _MOST_ROWS and option is not None:
            needed = self._with_slack(needed * (1 - self.fitting_share))
            return self._too_few_of(option, labels, split, f"about {needed:,}, at the rate seen")
        if failing == [None]:
            return InputError(
                f"no threshold keeps the error within {self.max_error:g}: at the best one, "
                f"{tests[None].lowest_rate():.1%} of the held-out answers were wrong; allow more "
                "error, check the labels or reword the questions"
            )
        names = [self.options[key] for key in blamed if key is not None]
        return InputError(
            f"no threshold keeps {'' if failing else 'both the error and '}the misses of "
            f"{', '.join(map(short_repr, names))} within the budget: the model is sure of too many "
            "wrong answers; allow more, check the labels or reword the question"
        )

    def _with_slack(self, trials: float) -> int:
        """The labels that leave so many to test on, even after an unlucky split."""
        share = self.fitting_share
        return math.ceil((trials + 3 * math.sqrt(trials * share)) / (1 - share))

    def _too_few(self, split: Split, needed: str) -> InputError:
        aim = "these bounds" if self.max_miss else f"an error of at most {self.max_error:g}"
        return InputError(
            f"too few labels: {_independent(split):,} {_units(split, 'labelled states')} cannot "
            f"certify {aim} with confidence {self.confidence:g}; it would take {needed}"
        )

    def _too_few_of(self, option: int, labels: Integers, split: Split, needed: str) -> InputError:
        return InputError(
            f"too few labels of {short_repr(self.options[option])}: "
            f"{_independent(split, labels == option):,} {_units(split, 'states')} with that label "
            f"cannot certify that at most {self.max_miss[option]:g} of them are missed, with "
            f"confidence {self.confidence:g}; it would take {needed}"
        )


@attrs.frozen(eq=False)
class _Test:
    """One bound at each candidate. It must pass at the rows' real frequency, and without copies.

    Whichever of the two is the truth, its test is valid, so they need not share the level.
    """

    errors: Floats  # by way of counting and by candidate, in independent rows
    trials: Floats
    rate: float

    @classmethod
    def of(cls, errors: Flags, trials: Flags, split: Split, rate: float) -> "_Test":
        """From flags by candidate and by row."""
        errors, trials = np.broadcast_arrays(errors & trials, trials)
        ways = np.array([np.ones_like(split.is_original), split.is_original])
        # Of all rows, since a large group tells of the future on whichever side it fell.
        effects = np.array([[design_effect(split.groups[x & way]) for x in trials] for way in ways])
        tested = (ways & split.is_held_out).astype(np.float64)
        return cls(tested @ errors.T / effects, tested @ trials.T / effects, rate)

    def p_values(self, scale: float) -> Floats:
        """With `scale`, what that many times as many rows like these would give."""
        by_way = binomial_tail(self.errors * scale, self.trials * scale, self.rate)
        return np.asarray(by_way.max(axis=0))

    def lowest_rate(self) -> float:
        rates = np.divide(
            self.errors, self.trials, np.ones_like(self.errors), where=self.trials > 0
        )
        return float(rates.max(axis=0).min())


def flawless_trials(rate: float, level: float) -> int:
    return math.ceil(math.log(level) / math.log1p(-rate))


def _independent(split: Split, among: Flags | None = None) -> int:
    """The number of groups that these rows are in, not counting copies."""
    rows = split.is_original if among is None else split.is_original & among
    return len(np.unique(split.groups[rows]))


def _units(split: Split, otherwise: str) -> str:
    largest = np.bincount(split.groups[split.is_original]).max()
    return f"groups of up to {largest:,} rows" if largest > 1 else otherwise
