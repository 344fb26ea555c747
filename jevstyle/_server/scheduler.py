"""Sharing one model among requests."""

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import TypeAlias

import anyio
import attrs
from anyio.from_thread import check_cancelled

from jevstyle._api.model import DecisionModel, engine_of
from jevstyle._pure.decision import Decision
from jevstyle._pure.job import Job
from jevstyle._pure.protocols.jev_style import BLOCK_SIZE

# Jobs up to this size are small, and a batch of them holds no more than this.
SMALL_TOKENS = BLOCK_SIZE

_Outcome: TypeAlias = list[Decision] | Exception


@attrs.define(eq=False)
class _Ticket:
    job: Job
    wait: anyio.CancelScope = attrs.Factory(anyio.CancelScope)
    outcome: _Outcome | None = None


@attrs.frozen
class _Lane:
    """Jobs in order of arrival. The one at the front takes along those that fit beside it, so
    nothing ever waits for company.
    """

    model: DecisionModel
    _front: anyio.Lock = attrs.Factory(anyio.Lock)
    _tickets: list[_Ticket] = attrs.Factory(list)

    async def answer(self, job: Job) -> list[Decision]:
        ticket = _Ticket(job)
        self._tickets.append(ticket)
        try:
            with ticket.wait:  # cancelled by whoever answers this job
                async with self._front:
                    await self._run(ticket)
        finally:
            self._tickets.remove(ticket)
        assert ticket.outcome is not None
        if isinstance(ticket.outcome, Exception):
            raise ticket.outcome
        return ticket.outcome

    async def _run(self, first: _Ticket) -> None:
        company, room = [], SMALL_TOKENS - first.job.tokens
        for ticket in self._tickets:
            if ticket is not first and ticket.outcome is None and ticket.job.tokens <= room:
                company.append(ticket)
                room -= ticket.job.tokens

        def stop_if_all_have_gone() -> None:
            if not any(ticket in self._tickets for ticket in company):
                check_cancelled()

        batch = [first, *company]
        outcomes = await anyio.to_thread.run_sync(
            self._outcomes, [ticket.job for ticket in batch], stop_if_all_have_gone
        )
        for ticket, outcome in zip(batch, outcomes, strict=True):
            ticket.outcome = outcome
            ticket.wait.cancel()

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


class Scheduler:
    """A lane for small jobs and one for large ones or images. They take turns pass by pass.

    Large jobs do not take turns among themselves, because each holds its state's memory to its end.
    A cancelled call is dropped before its next pass. Only the event loop may call it.
    """

    def __init__(self, model: DecisionModel) -> None:
        self._small, self._large = _Lane(model), _Lane(model)

    async def answer(self, job: Job) -> list[Decision]:
        is_small = job.tokens <= SMALL_TOKENS and not job.image_spans
        return await (self._small if is_small else self._large).answer(job)
