"""The intervals of `evaluate`: a bootstrap over states, mended where it is known to mislead."""

from collections.abc import Callable, Sequence
from typing import Self

import attrs
import numpy as np

from _pinrun.checks import require_float, require_int
from _pinrun.stats.metrics import (
    Estimate,
    Floats,
    Integers,
    bootstrap,
    expected_calibration_error,
    share,
)

_BINS = 15


@attrs.frozen
class Intervals:
    """Each method takes a non-empty sample, and the state that each of its items is about."""

    confidence: float
    seed: int

    @classmethod
    def checked(cls, confidence: object, seed: object) -> Self:
        level = require_float("confidence", confidence, above=0, below=1)
        return cls(level, require_int("seed", seed))

    def mean(self, values: Sequence[float], states: Sequence[str]) -> Estimate:
        array = np.array(values, dtype=np.float64)
        return self._bootstrap(lambda drawn: float(array[drawn].mean()), states)

    def share(self, outcomes: Sequence[bool], states: Sequence[str]) -> Estimate:
        return share(outcomes, states, confidence=self.confidence, seed=self.seed)

    def calibration_error(
        self, correct: Sequence[bool], top: Sequence[float], states: Sequence[str]
    ) -> Estimate:
        """Noise only ever adds to the ECE, so its percentiles can lie above the ECE itself.

        It is the L1 norm of the bins' gaps, so it is off by no more than the norm of their noise.
        """
        bins = np.minimum(np.multiply(top, _BINS).astype(np.int64), _BINS - 1)
        surplus = np.subtract(top, correct)

        def gaps(drawn: Integers) -> Floats:
            sums = np.bincount(bins[drawn], surplus[drawn], minlength=_BINS)
            return np.asarray(sums / len(drawn), dtype=np.float64)

        seen = gaps(np.arange(len(top)))
        noise = self._bootstrap(lambda drawn: float(np.abs(gaps(drawn) - seen).sum()), states).high
        value = expected_calibration_error(correct, top, _BINS)
        return Estimate(value, max(value - noise, 0.0), min(value + noise, 1.0))

    def _bootstrap(self, statistic: Callable[[Integers], float], states: Sequence[str]) -> Estimate:
        found = bootstrap(statistic, states, confidence=self.confidence, seed=self.seed)
        assert found is not None  # every statistic here is defined on any sample
        return found
