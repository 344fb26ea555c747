"""A backend behind its state cache and its lock: the only mutable part of a model."""

import threading
import time
from collections.abc import Sequence
from itertools import chain, islice
from typing import Generic

from _pinrun.errors import UnavailableError
from jevstyle._network.backend import Backend, MemoryT
from jevstyle._network.cache import StateCache
from jevstyle._pure.render import Layout, Tokens, cut


class Scorer(Generic[MemoryT]):
    def __init__(self, backend: Backend[MemoryT], cache_bytes: int) -> None:
        self._backend: Backend[MemoryT] | None = backend
        self._cache: StateCache[MemoryT] = StateCache(cache_bytes)
        self._lock = threading.Lock()
        self.last_timing: dict[str, float] = {}

    def score(
        self, prefix: Tokens, questions: Sequence[Sequence[Layout]]
    ) -> list[list[tuple[float, ...]]]:
        """The options' scores in each layout of each question, all on one reading of the state."""
        blocks = cut(prefix)
        heads = [head for layout in chain(*questions) for head in layout.heads]
        with self._lock:
            if self._backend is None:
                raise UnavailableError("the model is closed")
            if not heads:
                return []
            start = time.perf_counter()
            past, kept = self._cache.recall(blocks, self._backend.read)
            between = time.perf_counter()
            rows = self._backend.score(past, heads)
            self.last_timing = {
                "state_tokens": len(prefix),
                "state_reused": kept == len(blocks),
                "reused_tokens": sum(map(len, blocks[:kept])),
                "state_ms": (between - start) * 1000,
                "questions": len(questions),
                "questions_ms": (time.perf_counter() - between) * 1000,
            }
        if list(map(len, rows)) != [len(head.slots) for head in heads]:
            raise RuntimeError("the backend did not give one score for each option")
        scores = iter(rows)
        return [
            [tuple(chain(*islice(scores, len(layout.heads)))) for layout in layouts]
            for layouts in questions
        ]

    def close(self) -> None:
        with self._lock:
            backend, self._backend = self._backend, None
            self._cache.clear()
            if backend is not None:
                backend.close()
