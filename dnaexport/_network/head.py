"""The output head: float32 logits, without reading the rows that cannot win."""

import numpy as np
from torch import Tensor

from _pinrun.errors import FormatError
from dnaexport._network.matrices import Int8Matrix, Matrix
from dnaexport._pure.sampling import Scores


class Head:
    """Logits as the product with the whole embedding."""

    def __init__(self, embedding: Tensor) -> None:
        self._matrix = Matrix(embedding)

    def logits(self, features: Tensor) -> Scores:
        """One row of logits for each row of features."""
        return require_finite(self._matrix(features))

    def best(self, feature: Tensor, count: int | None) -> Scores:
        """The logits of one row. Those outside the `count` largest may be minus infinity."""
        logits: Scores = self.logits(feature)[0]
        return logits


class ScreenedHead(Head):
    """Estimates every logit from an int8 copy, and computes only those that may be the largest.

    The embedding is a fifth of a token's reading. An estimate is within a known bound of its
    logit, so no true contender is missed and the result is that of `Head`.
    """

    def __init__(self, embedding: Tensor) -> None:
        super().__init__(embedding)
        self._embedding = embedding
        self._estimate = Int8Matrix(embedding)
        # Per input: half a step of the widest grid, which padding may stretch to 0, and a
        # little more for the rounding of float32 sums.
        span = embedding.amax(0).clamp(min=0) - embedding.amin(0).clamp(max=0)
        self._weight_error = (span * (0.5 / 255 + 1e-4)).numpy()

    def best(self, feature: Tensor, count: int | None) -> Scores:
        vocabulary = len(self._embedding)
        if count is None or count >= vocabulary:
            return super().best(feature, count)
        estimates = require_finite(self._estimate(feature))[0]
        error = (np.abs(feature.numpy()[0]) * self._weight_error).sum()
        cut = estimates.max() if count == 1 else np.partition(estimates, -count)[-count]
        rows = np.flatnonzero(estimates >= cut - 2 * error)
        if len(rows) > vocabulary // 8:  # gathering them would cost more than it saves
            return super().best(feature, count)
        logits = np.full(vocabulary, -np.inf, np.float32)
        # Not a matrix product, whose rounding could vary with a row's place and so break a tie.
        logits[rows] = (self._embedding.numpy()[rows] * feature.numpy()).sum(1)
        return logits


def require_finite(scores: Tensor) -> Scores:
    numbers = scores.cpu().numpy()
    if not np.isfinite(numbers).all():
        raise FormatError("the model's numbers overflowed float32; its weights are too large")
    return numbers
