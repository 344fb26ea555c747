"""The line of requests that wait for the model."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import anyio
from starlette.requests import ClientDisconnect, Request

from jevstyle._tasks.systemone import Refusal

MAX_QUEUE = 64

_T = TypeVar("_T")


class Queue:
    """First come, first served, off the event loop. Only the event loop may call it."""

    def __init__(self, capacity: int) -> None:
        self.length = 0
        self._capacity = capacity
        self._turn = anyio.CapacityLimiter(1)

    @contextmanager
    def place(self) -> Iterator[None]:
        """Held from before the body is read, so that the capacity bounds memory as well."""
        if self.length >= self._capacity:
            message = f"the queue holds {self._capacity} requests and is full; try again shortly"
            raise Refusal("queue_full", message)
        self.length += 1
        try:
            yield
        finally:
            self.length -= 1

    async def run(self, work: Callable[[], _T], request: Request) -> _T:
        """Run `work` in its turn, unless the client leaves first. Started work always finishes."""
        if self.length == 1:  # nobody is ahead, so there is no wait to watch over
            return await anyio.to_thread.run_sync(work, limiter=self._turn)

        async def cancel_when_gone() -> None:
            while (await request.receive())["type"] != "http.disconnect":
                pass
            group.cancel_scope.cancel()

        try:
            async with anyio.create_task_group() as group:
                group.start_soon(cancel_when_gone)
                result = await anyio.to_thread.run_sync(work, limiter=self._turn)
                group.cancel_scope.cancel()
                return result
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        raise ClientDisconnect
