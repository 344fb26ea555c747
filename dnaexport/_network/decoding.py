"""The loop that feeds a model its own tokens."""

from __future__ import annotations

import random
from collections import deque
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from dnaexport._pure.layout import END_TOKEN
from dnaexport._pure.sampling import GREEDY, PENALTY_WINDOW, Sampling, choose, contenders

if TYPE_CHECKING:
    from dnaexport._network.diskchat import Model, State


class Decoder:
    """One text in progress: a model's state, and the draws that continue it."""

    def __init__(self, model: Model, sampling: Sampling = GREEDY) -> None:
        self._model = model
        self._sampling = sampling
        self.reset()

    def reset(self) -> None:
        self._state: State = self._model.blank
        self._unfed: list[int] = []
        seed = self._sampling.seed
        self._random = random.Random(None if seed is None else int(seed))

    def tokens(self, ids: Sequence[int], limit: int) -> Iterator[int]:
        """Up to `limit` tokens that follow `ids`; the end token, if it comes, is the last.

        The state moves on only if they are all taken. As in the C runtime, the end token is not
        fed. A token at the limit is fed with the next call, since there may never be one.
        """
        state, unfed = self._state, [*self._unfed, *ids]
        recent: deque[int] = deque(maxlen=PENALTY_WINDOW)
        for _ in range(limit):
            state, logits = self._model.step(state, unfed, contenders(recent, self._sampling))
            token = choose(logits, recent, self._sampling, self._random.random())
            yield token
            if token == END_TOKEN:
                unfed = []
                break
            unfed = [token]
            recent.append(token)
        self._state, self._unfed = state, unfed
