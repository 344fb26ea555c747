"""The LM head: float32 logits, without reading the rows that cannot win."""

import numpy as np
import torch
from torch import Tensor

from _pinrun.errors import FormatError
from _pinrun.kernels.device.engine import Engine
from _pinrun.kernels.native.memory import empty_weight
from _pinrun.kernels.ops.dots import UnpackedLinear, dots
from dnaexport._pure.sampling import Scores

_INT8_MAX = 127
_ROWS_AT_ONCE = 512
_FLOAT32 = torch.finfo(torch.float32)


class LMHead:
    """The output layer, whose weights are tied to the embedding."""

    def __init__(self, engine: Engine, embedding: Tensor) -> None:
        self._matmul = UnpackedLinear(engine, embedding)

    def logits(self, features: Tensor) -> Scores:
        """One row of logits for each row of features."""
        return require_finite(self._matmul(features))

    def top_logits(self, feature: Tensor, count: int | None) -> Scores:
        """The logits of one row. Those outside the `count` largest may be minus infinity."""
        logits: Scores = self.logits(feature)[0]
        return logits


class PrunedLMHead(LMHead):
    """Estimates every logit from an int8 copy, and computes only those that may be the largest.

    The embedding is a fifth of the bytes that a decode step reads. An estimate is within a known
    bound of its logit, so no candidate is missed and the result is that of `LMHead`.
    """

    def __init__(self, engine: Engine, embedding: Tensor) -> None:
        super().__init__(engine, embedding)
        self._engine, self._embedding = engine, embedding
        self._quantized = empty_weight(*embedding.shape, dtype=torch.int8)
        largest = torch.maximum(embedding.amax(1), -embedding.amin(1))
        scales = (largest / _INT8_MAX).clamp_(min=_FLOAT32.tiny)
        buffer = empty_weight(_ROWS_AT_ONCE, embedding.shape[1], dtype=torch.float32)
        for first in range(0, len(embedding), _ROWS_AT_ONCE):
            rows = slice(first, first + _ROWS_AT_ONCE)
            scaled = buffer[: len(scales[rows])]
            self._quantized[rows] = torch.div(
                embedding[rows], scales[rows, None], out=scaled
            ).round_()
        self._scales = scales.numpy()
        # Rounding moves a weight by at most half its scale. The rest covers both sums' rounding.
        self._error = 0.5 + _INT8_MAX * (embedding.shape[1] + 4) * _FLOAT32.eps

    def top_logits(self, feature: Tensor, count: int | None) -> Scores:
        vocabulary, x = len(self._embedding), feature[0]
        if count is None or count >= vocabulary:
            return super().top_logits(feature, count)
        estimates = require_finite(dots(self._engine, self._quantized, x))  # not yet scaled
        error = self._error * float(np.abs(x.numpy()).sum())
        with np.errstate(over="ignore"):  # a logit that overflows is refused below
            least, most = (estimates - error) * self._scales, (estimates + error) * self._scales
        cut = least.max() if count == 1 else np.partition(least, -count)[-count]
        rows = np.flatnonzero(most >= cut)
        logits = np.full(vocabulary, -np.inf, np.float32)
        logits[rows] = require_finite(dots(self._engine, self._embedding, x, rows))
        return logits


def require_finite(scores: Tensor) -> Scores:
    numbers = scores.cpu().numpy()
    if not np.isfinite(numbers).all():
        raise FormatError("the model's numbers overflowed float32; its weights are too large")
    return numbers
