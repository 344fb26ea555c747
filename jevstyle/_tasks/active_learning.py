"""The shortcut's loop: ask about the least sure states, learn, and stop when an audit allows it.

All but the audit's draws only saves time. A poor learner or a poor estimate of its errors makes
the audit pass later, and cannot make it pass wrongly.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, pairwise
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from _pinrun.stats.metrics import Floats, Integers
from jevstyle._pure.audit import Audit, Labels, draw

Ask: TypeAlias = Callable[[Integers], Labels]
# From some states, their labels and each part's number of options: all states' scores, in chunks.
Learn: TypeAlias = Callable[[Integers, Labels, Sequence[int]], Iterable[NDArray[np.float32]]]

_BATCH = 64
_GROWTH = 0.08  # of the asked states, between two fits
# Too little was learned if fewer states can be spared, or if more of the guesses are wrong.
_MIN_SAVING, _MAX_WRONG = 0.25, 0.25
_DRAWN_WHILE_LEARNING, _DRAWN_WHILE_AUDITING = 0.1, 0.85
_TILT = 0.4  # draws in proportion to risk, for each one in proportion to rows alone
_LOG_ODDS_PER_MARGIN = 6  # as an SVM's guesses bear out on CLINC150 and BANKING77


class ActiveLearning:
    """Over a table's distinct states, each of which stands in as many rows as its weight.

    Args:
        sizes: For each question, the number of options of each of its parts.

    Attributes:
        labels: For each state and part, the model's answer or else the learner's guess.
        asked: The states that the model has answered, in that order.
    """

    def __init__(
        self,
        weights: Integers,
        sizes: Sequence[Sequence[int]],
        ask: Ask,
        *,
        max_disagreement: float,
        seed: int,
    ) -> None:
        self._weights, self._answers_to, self._max_disagreement = weights, ask, max_disagreement
        self._sizes = [size for question in sizes for size in question]
        self._parts = [slice(*ends) for ends in pairwise(accumulate([0, *map(len, sizes)]))]
        self._audits = [Audit(each, int(weights.sum()), max_disagreement) for each in sizes]
        self._generator = np.random.default_rng(seed)
        self._is_auditing = False
        # By question: each guess's chance of being wrong, going by its margin; and to correct
        # that, the errors that recent random draws had, and those that were expected. The draws
        # favour risky states, so the rows that they and their errors stand for are counted apart.
        self._risks = np.zeros((len(sizes), len(weights)), np.float32)
        self._recent = np.zeros((4, len(sizes)))
        self._found, self._expected, self._rows, self._wrong_rows = self._recent
        self.labels: Labels = np.zeros((len(weights), len(self._sizes)), np.int16)
        self.asked: Integers = np.zeros(0, np.int64)

    def run(self, learn: Learn) -> None:
        self._ask(draw(self._weights.astype(float), _BATCH, self._generator)[0])
        while is_open := [n for n, audit in enumerate(self._audits) if not audit.passed]:
            if len(self.asked) + _BATCH > (1 - _MIN_SAVING) * len(self._weights):
                break
            self._guess(learn(self.asked, self.labels[self.asked], self._sizes))
            self._round(is_open)
        if is_open or (self._wrong_rows > _MAX_WRONG * self._rows).any():
            self._ask(self._unasked())

    def _round(self, questions: Sequence[int]) -> None:
        """Ask mostly the riskiest states; or mostly at random, if the audit is likely to pass."""
        left = self._generator.permutation(self._unasked())  # so that ties do not go by position
        correction = (self._found + 3) / (self._expected + 3)
        risks = (correction[:, None] * self._risks[:, left])[questions]
        disagreement = (risks @ self._weights[left]).max() / self._weights.sum()
        # An audit takes about 1 / (max_disagreement * spare^2) draws. The more was asked already,
        # the longer an audit is worth, since further learning gains ever less. A loose budget
        # shortens it little, since each option must be audited too.
        spare = max(0, 1 - disagreement / self._max_disagreement)
        is_ready = min(self._max_disagreement, 0.025) * spare**2 * len(self.asked) > 3
        self._is_auditing |= is_ready

        size = max(_BATCH, int(_GROWTH * len(self.asked)))
        drawn = int(size * (_DRAWN_WHILE_AUDITING if is_ready else _DRAWN_WHILE_LEARNING))
        risks = risks.sum(axis=0)
        order = np.argsort(-risks * self._weights[left], kind="stable")
        riskiest, others = np.split(order, [size - drawn])
        self._ask(left[riskiest])
        self._ask_at_random(left[others], risks[others], drawn)

    def _ask_at_random(self, states: Integers, risks: Floats, size: int) -> None:
        """Risky states are drawn more often, so an error in one costs the audit little."""
        weights = self._weights[states]
        tilts = 1 + _TILT * risks / np.average(risks, weights=weights)
        chosen, probabilities = draw(weights * tilts, size, self._generator)
        scales = weights[chosen] / probabilities
        bets = np.column_stack([scales, scales * tilts[chosen] / tilts.min()])
        self._recent *= 0.85  # the draws under earlier fits count ever less
        for start in range(0, size, _BATCH):
            if not all(audit.passed for audit in self._audits):
                self._ask(states[chosen[start : start + _BATCH]], bets[start : start + _BATCH])

    def _ask(self, states: Integers, bets: Floats | None = None) -> None:
        for index, (state, answer) in enumerate(zip(states, self._answers_to(states), strict=True)):
            guess = self.labels[state]
            for n, (audit, parts) in enumerate(zip(self._audits, self._parts, strict=True)):
                if bets is not None:
                    is_wrong, rows = (guess[parts] != answer[parts]).any(), bets[index, 0]
                    self._recent[:, n] += is_wrong, self._risks[n, state], rows, is_wrong * rows
                    if self._is_auditing:
                        audit.bet(guess[parts], answer[parts], *bets[index])
                audit.count(answer[parts], self._weights[state])
            self.labels[state] = answer
        self.asked = np.concatenate([self.asked, states])

    def _unasked(self) -> Integers:
        return np.delete(np.arange(len(self._weights)), self.asked)

    def _guess(self, chunks: Iterable[NDArray[np.float32]]) -> None:
        """Once the audit has begun, a guess stays. If the learner would change it, it is risky."""
        left, start = self._unasked(), 0
        for chunk in chunks:
            states = left[slice(*np.searchsorted(left, [start, start + len(chunk)]))]
            risks = []
            by_part = np.split(chunk[states - start], np.cumsum(self._sizes)[:-1], axis=1)
            for part, scores in enumerate(by_part):
                if not self._is_auditing:
                    self.labels[states, part] = scores.argmax(axis=1)
                is_guess = np.arange(scores.shape[1]) == self.labels[states, part, None]
                margins = scores[is_guess] - scores.max(axis=1, where=~is_guess, initial=-2)
                risks.append(1 / (1 + np.exp(_LOG_ODDS_PER_MARGIN * margins.clip(-5, 5))))
            self._risks[:, states] = [np.sum(risks[parts], axis=0) for parts in self._parts]
            start += len(chunk)
