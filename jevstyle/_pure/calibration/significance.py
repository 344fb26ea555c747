"""Whether counts of errors show that their true rate is under a given one."""

from typing import Self

import attrs
import numpy as np

from _pinrun.stats.metrics import Floats, Integers
from jevstyle._pure.calibration.sampling import Flags

# The shares of its wealth that the betting test stakes. It tries them all, and averages.
_STAKES = np.array([1.0, 0.8, 0.6, 0.4, 0.25, 0.12, 0.06, 0.03])


@attrs.frozen(eq=False)
class Counts:
    """Errors among trials, by test and by independent group.

    Attributes:
        largest: The most trials that any group, seen or not, is taken to have.
    """

    errors: Floats
    trials: Floats
    largest: int

    @classmethod
    def of(cls, errors: Flags, trials: Flags, groups: Integers, largest: int) -> Self:
        """From flags by test and by row."""
        names, group_of = np.unique(groups, return_inverse=True)

        def by_group(flags: Flags) -> Floats:
            return np.array([np.bincount(group_of, row, len(names)) for row in flags], np.float64)

        return cls(by_group(errors & trials), by_group(trials), max(largest, 1))

    def p_values(self, rate: float, scale: float = 1.0) -> Floats:
        """For each test, a bound on the chance of so few errors, were the true rate `rate` or more.

        With `scale`, what that many times as many groups like these would give.
        """
        from scipy.special import bdtr, logsumexp

        if self.largest == 1:  # the exact binomial test
            trials = np.floor(self.trials.sum(axis=1) * scale).astype(np.int64)
            errors = np.minimum(np.ceil(self.errors.sum(axis=1) * scale), trials)
            return np.asarray(bdtr(errors, trials, rate))
        # Bet on each group in turn that it stays under the rate. A gain is never below -1, and at
        # that rate its mean is 0, so by Markov's inequality wealth reaches 1/p with chance <= p.
        gains = (rate * self.trials - self.errors) / ((1 - rate) * self.largest)
        with np.errstate(divide="ignore"):
            wealth = [np.log1p(np.maximum(stake * gains, -1)).sum(axis=1) for stake in _STAKES]
        mean = logsumexp(np.array(wealth) * scale, axis=0) - np.log(len(_STAKES))
        return np.asarray(np.exp(-np.maximum(mean, 0)))


def largest_group(groups: Integers) -> int:
    return int(np.bincount(groups).max(initial=0))
