"""The loop that feeds a model its own tokens."""

import random
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from typing import Protocol

import numpy as np

from _pinrun.errors import InputError
from dnaexport._pure.decoder_state import DecoderState, State, rng_from
from dnaexport._pure.formats import END_TOKEN, Dimensions
from dnaexport._pure.sampling import (
    GREEDY,
    PENALTY_WINDOW,
    Sampling,
    Scores,
    candidate_count,
    sample,
)


class LanguageModel(Protocol):
    dimensions: Dimensions

    def step(self, state: State, ids: Sequence[int], count: int | None) -> tuple[State, Scores]: ...


def zero_state(dimensions: Dimensions) -> State:
    return np.zeros((dimensions.layers, dimensions.width), np.float32)


class Decoder:
    """One text in progress: the model's recurrent state, and the sampler's random numbers."""

    def __init__(self, model: LanguageModel, sampling: Sampling = GREEDY) -> None:
        self.sampling = sampling
        self._model = model
        self.reset()

    def reset(self) -> None:
        self.restore(DecoderState(zero_state(self._model.dimensions), (), None))

    def snapshot(self) -> DecoderState:
        rng_state = None if self.sampling.seed is None else self._rng.getstate()[1]
        return DecoderState(*self._context, rng_state)

    def restore(self, snapshot: DecoderState) -> None:
        self._context = snapshot.state, snapshot.pending
        rng_state = snapshot.rng_state
        self._rng = rng_from(rng_state) if rng_state else random.Random(self.sampling.seed)

    def feed(self, ids: Sequence[int], recent: Collection[int] = ()) -> int:
        """Feed `ids`, and choose the token that would follow without feeding it."""
        state, pending = self._context
        state, token = self._next(state, [*pending, *ids], recent)
        self._context = state, ()
        return token

    def tokens(self, ids: Sequence[int], limit: int) -> Iterator[int]:
        """Up to `limit` tokens that follow `ids`; the end token, if it comes, is the last.

        The state moves on only if they are all taken. As in the C runtime, the end token is not
        fed. A token at the limit is fed with the next call, since there may never be one.
        """
        start = self._context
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
        if self._context is not start:
            raise InputError(
                "the chat moved on during this turn, which is therefore forgotten; a chat takes "
                "one turn at a time, so give each thread its own"
            )
        self._context = state, pending

    def _next(self, state: State, ids: Sequence[int], recent: Collection[int]) -> tuple[State, int]:
        state, logits = self._model.step(state, ids, candidate_count(recent, self.sampling))
        return state, sample(logits, recent, self.sampling, self._rng.random())
