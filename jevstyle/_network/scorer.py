"""A backend behind its state cache and its lock: the only mutable part of a model."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Generic, TypeVar

import attrs
import numpy as np
from numpy.typing import NDArray

from _pinrun.errors import UnavailableError
from _pinrun.kernels.device.fair_lock import device_lock
from jevstyle._network.backend import ArrayT, Backend, Block
from jevstyle._network.prefix_cache import PrefixCache
from jevstyle._network.scheduler import Answer, Passes, State, Steps, Timing
from jevstyle._pure.images.pixels import ImageSpan
from jevstyle._pure.protocols.jev_style import Layout, Tokens, cut

_T = TypeVar("_T")


@attrs.frozen
class Request:
    """A framed state, and for each question about it the layouts in which it is shown."""

    prefix: Tokens
    questions: Sequence[Sequence[Layout]]
    image_spans: Sequence[ImageSpan] = ()

    @property
    def state(self) -> State:
        """Blocks are cut by the count of tokens, even inside an image."""
        blocks, start = [], 0
        for tokens in cut(self.prefix):
            moved = (ImageSpan(each.image, each.start - start) for each in self.image_spans)
            inside = tuple(each for each in moved if each.stop > 0 and each.start < len(tokens))
            blocks.append(Block(tokens, image_spans=inside))
            start += len(tokens)
        return tuple(blocks)


@attrs.frozen(eq=False)
class Scored:
    """The options of one layout: their scores and, on request, their final hidden states."""

    scores: tuple[float, ...]
    hidden: NDArray[np.float32] | None


class Scorer(Generic[ArrayT]):
    """Any number of threads may call it. Their calls alternate pass by pass."""

    def __init__(
        self, backend: Backend[ArrayT], cache_bytes: int, yes_no: tuple[int, int] = (0, 1)
    ) -> None:
        self._yes_no = yes_no
        self._backend: Backend[ArrayT] | None = backend
        self._cache: PrefixCache[ArrayT] = PrefixCache(cache_bytes)
        self._turns = device_lock(backend.device)
        self._calls = 0
        self._closing = False
        self._device = backend.device
        self._process = os.getpid()
        self.last_timing: dict[str, float] = {}

    def score(
        self, requests: Sequence[Request], *, hidden: bool = False
    ) -> list[list[list[Scored]]]:
        """For each request, question and layout, its options' scores and maybe `hidden` states."""
        return self.finish(self.passes(requests, hidden=hidden))

    def passes(
        self, requests: Sequence[Request], *, hidden: bool = False
    ) -> Steps[list[list[list[Scored]]]]:
        """`score`, a pass at each step. It holds no lock between steps, and may be abandoned."""
        answers, by_state = _blank_answers(requests)
        with self._turn() as backend:
            yes, no = backend.lm_head_rows(self._yes_no)
            steps = Passes(backend, self._cache, yes - no, hidden=hidden).fill(by_state)
        while by_state:
            with self._turn():
                try:
                    next(steps)
                except StopIteration as done:
                    self.last_timing = _report(done.value, questions=sum(map(len, answers)))
                    break
            yield
        return [[list(map(_joined, layouts)) for layouts in own] for own in answers]

    def finish(self, steps: Steps[_T]) -> _T:
        """Take `passes`, or steps that are built on it, to the end: a call that `close` awaits."""
        with self._turn():
            if self._closing:
                raise UnavailableError("the model is closed")
            self._calls += 1
            try:
                while True:
                    next(steps)
                    self._turns.give_way()
            except StopIteration as done:
                result: _T = done.value
                return result
            finally:
                self._calls -= 1

    def close(self) -> None:
        """Refuse new calls, wait for those in progress, and release the weights and the cache."""
        if self._left_behind():
            return
        with self._turns:
            self._closing = True
            while self._calls and self._turns.give_way():
                pass
            backend, self._backend = self._backend, None
            self._cache.clear()
            if backend is not None:
                backend.close()

    @contextmanager
    def _turn(self) -> Iterator[Backend[ArrayT]]:
        if self._left_behind():
            raise UnavailableError(
                f"a model on {self._device} does not survive a fork; start the process with "
                "multiprocessing's 'spawn' method instead"
            )
        with self._turns:
            if self._backend is None:
                raise UnavailableError("the model is closed")
            yield self._backend

    def _left_behind(self) -> bool:
        """Whether this is a forked child, and the weights are on a device of its parent's."""
        return os.getpid() != self._process and not self._device.startswith("cpu")


def _blank_answers(
    requests: Sequence[Request],
) -> tuple[list[list[list[list[Answer]]]], dict[State, list[Answer]]]:
    """An answer for each head: by request, question and layout; and the same ones by state."""
    nested = [
        [[list(map(Answer, layout.heads)) for layout in layouts] for layouts in request.questions]
        for request in requests
    ]
    by_state: dict[State, list[Answer]] = {}
    for request, questions in zip(requests, nested, strict=True):
        if answers := list(chain(*chain(*questions))):
            by_state.setdefault(request.state, []).extend(answers)
    return nested, by_state


def _report(timing: Timing, *, questions: int) -> dict[str, float]:
    return {
        "state_tokens": timing.state_tokens,
        "state_reused": timing.reused_tokens == timing.state_tokens,
        "reused_tokens": timing.reused_tokens,
        "state_ms": timing.state_seconds * 1000,
        "questions": questions,
        "questions_ms": timing.question_seconds * 1000,
    }


def _joined(answers: Sequence[Answer]) -> Scored:
    hidden = [rows for answer in answers for rows in answer.hidden]
    scores = tuple(score for answer in answers for score in answer.scores)
    return Scored(scores, np.concatenate(hidden) if hidden else None)
