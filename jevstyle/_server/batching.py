"""Dynamic batching: sharing one model among concurrent requests."""

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import TypeAlias

import anyio
import attrs
from anyio.from_thread import check_cancelled

from jevstyle._api.model import DecisionModel, engine_of
from jevstyle._pure.decision import Decision
from jevstyle._pure.job import Job
from jevstyle._pure.prompts import PREFILL_CHUNK

# Jobs up to this size are small, and a batch of them holds no more than this.
SMALL_TOKENS = PREFILL_CHUNK

_Outcome: TypeAlias = list[Decision] | Exception


@attrs.define(eq=False)
class _Pending:
    job: Job
    wait: anyio.CancelScope = attrs.Factory(anyio.CancelScope)
    outcome: _Outcome | None = None


@attrs.frozen
class _Lane:
    """First come, first served. A batch is the oldest job and the waiting ones that fit beside it;
    nothing waits for a batch to fill.
    """

    model: DecisionModel
    _running: anyio.Lock = attrs.Factory(anyio.Lock)
    _pending: list[_Pending] = attrs.Factory(list)

    async def answer(self, job: Job) -> list[Decision]:
        pending = _Pending(job)
        self._pending.append(pending)
        try:
            with pending.wait:  # cancelled by whoever answers this job
                async with self._running:
                    await self._run(pending)
        finally:
            self._pending.remove(pending)
        assert pending.outcome is not None
        if isinstance(pending.outcome, Exception):
            raise pending.outcome
        return pending.outcome

    async def _run(self, first: _Pending) -> None:
        others, room = [], SMALL_TOKENS - first.job.tokens
        for pending in self._pending:
            if pending is not first and pending.outcome is None and pending.job.tokens <= room:
                others.append(pending)
                room -= pending.job.tokens

        def stop_if_all_cancelled() -> None:
            if not any(pending in self._pending for pending in others):
                check_cancelled()

        batch = [first, *others]
        outcomes = await anyio.to_thread.run_sync(
            self._outcomes, [pending.job for pending in batch], stop_if_all_cancelled
        )
        for pending, outcome in zip(batch, outcomes, strict=True):
            pending.outcome = outcome
            pending.wait.cancel()

    def _outcomes(self, batch: Sequence[Job], before_pass: Callable[[], None]) -> list[_Outcome]:
        try:
            with closing(engine_of(self.model).answering(batch)) as passes:
                while True:
                    before_pass()
                    next(passes)
        except StopIteration as end:
            return list(end.value)
        except Exception as error:
            if len(batch) == 1:
                return [error]
        # The pass failed as a whole, so find out whose failure it is.
        return [self._outcomes([job], before_pass)[0] for job in batch]


class RequestBatcher:
    """Small jobs are batched apart from large ones and images, and the two alternate by pass.

    Large jobs run one after another, because each holds its state's KV cache until it ends.
    A cancelled call is dropped before its next pass. Only the event loop may call it.
    """

    def __init__(self, model: DecisionModel) -> None:
        self._small, self._large = _Lane(model), _Lane(model)

    async def answer(self, job: Job) -> list[Decision]:
        is_small = job.tokens <= SMALL_TOKENS and not job.image_spans
        return await (self._small if is_small else self._large).answer(job)
