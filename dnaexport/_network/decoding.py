"""The loop that feeds a model its own tokens."""

import random
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from typing import Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from _pinrun.errors import InputError
from dnaexport._pure.layout import END_TOKEN, Dimensions
from dnaexport._pure.sampling import GREEDY, PENALTY_WINDOW, Sampling, Scores, choose, contenders
from dnaexport._pure.saved_chat import Position, generator_at

State: TypeAlias = NDArray[np.float32]
"""One row for each layer. It is never changed in place, so any state can be taken up again."""


class Steps(Protocol):
    dimensions: Dimensions

    def step(self, state: State, ids: Sequence[int], count: int | None) -> tuple[State, Scores]: ...


def blank_state(dimensions: Dimensions) -> State:
    return np.zeros((dimensions.layers, dimensions.width), np.float32)


class Decoder:
    """One text in progress: a model's state, and the draws that continue it."""

    def __init__(self, model: Steps, sampling: Sampling = GREEDY) -> None:
        self.sampling = sampling
        self._model = model
        self.reset()

    def reset(self) -> None:
        self.move_to(Position(blank_state(self._model.dimensions), (), None))

    def position(self) -> Position:
        draws = None if self.sampling.seed is None else self._random.getstate()[1]
        return Position(*self._text, draws)

    def move_to(self, position: Position) -> None:
        self._text = position.state, position.pending
        draws = position.draws
        self._random = generator_at(draws) if draws else random.Random(self.sampling.seed)

    def feed(self, ids: Sequence[int], recent: Collection[int] = ()) -> int:
        """Feed `ids`, and choose the token that would follow without feeding it."""
        state, pending = self._text
        state, token = self._next(state, [*pending, *ids], recent)
        self._text = state, ()
        return token

    def tokens(self, ids: Sequence[int], limit: int) -> Iterator[int]:
        """Up to `limit` tokens that follow `ids`; the end token, if it comes, is the last.

        The state moves on only if they are all taken. As in the C runtime, the end token is not
        fed. A token at the limit is fed with the next call, since there may never be one.
        """
        start = self._text
        state, pending = start[0], (*start[1], *ids)
        recent: deque[int] = deque(maxlen=PENALTY_WINDOW)
        for _ in range(limit):
            state, token = self._next(state, pending, recent)
            yield token
            if token == END_TOKEN:
                pending = ()
                break
            pending = (token,)
            recent.append(token)
        if self._text is not start:
            raise InputError(
                "the chat moved on during this turn, which is therefore forgotten; a chat takes "
                "one turn at a time, so give each thread its own"
            )
        self._text = state, pending

    def _next(self, state: State, ids: Sequence[int], recent: Collection[int]) -> tuple[State, int]:
        state, logits = self._model.step(state, ids, contenders(recent, self.sampling))
        return state, choose(logits, recent, self.sampling, self._random.random())
