"""A sequential test that guessed answers differ little from a model's, in one finite table.

Each row that has not been asked has a guess. Asking replaces the guess with the model's answer,
so the guesses' errors can only become fewer. The audit has these claims for one question:

- at most `max_disagreement` of the table's answers differ from the model's;
- for each option (and for yes and for no of each tag), of the n rows to which the model would give
  it, at most `MAX_MISS` * n + `RARE_SHARE` * `max_disagreement` * (all rows) get another.

Either says that the sum of a loss over the unasked rows is at most some slack. Draw one of them
with probability q, and let X be its loss / q. If the claim is false, E[X] > slack, so a gambler
whose wealth is multiplied by 1 + bet * (slack - X) / (the largest possible X) expects no gain. A
claim that is false at the end was false at every draw before it. By Ville's inequality, the
chance that it is false at the end and that the wealth ever reached 20 is then at most 5%.

That holds however often one looks, whichever other rows are asked between the draws, and however
q is chosen from what is known. It takes only that no guess changes after the first draw.
"""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from _pinrun.stats.metrics import Floats, Integers

# An option's position for each part of a question: the question itself, or each of its tags.
Labels: TypeAlias = NDArray[np.int16]

FAILED = -1  # the label of a row for which the model has an error, and no answer
CONFIDENCE = 0.95
MAX_MISS = 0.25
RARE_SHARE = 0.1

# The best bet depends on the true errors. The mean wealth of these is never far behind it.
_BETS = np.array([[0.15], [0.4], [0.7], [0.95]])


def draw(rates: Floats, size: int, generator: np.random.Generator) -> tuple[Integers, Floats]:
    """Positions drawn one after another, without replacement, in proportion to positive rates.

    With them comes the probability that each had when it was drawn.
    """
    order = np.argsort(generator.exponential(size=len(rates)) / rates)
    left = np.cumsum(rates[order][::-1])[::-1]
    return order[:size], rates[order[:size]] / left[:size]


class Audit:
    """Of one question, whose parts have `sizes` options, in a table of `rows` rows.

    A state that the table has in several rows is asked once, and has their number as its weight.
    """

    def __init__(self, sizes: Sequence[int], rows: int, max_disagreement: float) -> None:
        self._part = np.repeat(np.arange(len(sizes)), sizes)
        self._option = np.concatenate([np.arange(size) for size in sizes])
        self._max_disagreement = max_disagreement
        self._slack = np.full(1 + len(self._option), RARE_SHARE * max_disagreement * rows)
        self._slack[0] = max_disagreement * rows
        self._max_loss = np.array([1.0, *[1 - MAX_MISS] * len(self._option)])
        self._log_wealth = np.zeros((len(_BETS), len(self._slack)))
        self._is_shown = np.zeros(len(self._slack), bool)

    @property
    def passed(self) -> bool:
        return bool(self._is_shown.all())

    def count(self, answer: Labels, weight: int) -> None:
        """Take in the model's answer to a state. Each asked one comes here once, after its bet."""
        self._slack[1:] += MAX_MISS * weight * (answer[self._part] == self._option)
        if answer[0] == FAILED:  # the table has fewer answers
            self._slack[0] -= self._max_disagreement * weight

    def bet(self, guess: Labels, answer: Labels, scale: float, max_scale: float) -> None:
        """On a drawn state. `scale` is its weight over its probability.

        `max_scale` is at least that of any state that could have been drawn in its place.
        """
        differs = guess != answer
        by_option = (answer[self._part] == self._option) * (differs[self._part] - MAX_MISS)
        loss = np.concatenate([[differs.any()], by_option])
        gain = (self._slack - scale * loss) / (max_scale * self._max_loss)
        self._log_wealth += np.log1p(_BETS * gain)
        log_mean = np.logaddexp.reduce(self._log_wealth) - np.log(len(_BETS))
        self._is_shown |= log_mean >= -np.log(1 - CONFIDENCE)
