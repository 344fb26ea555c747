"""What each route answers."""

from collections.abc import Awaitable, Callable
from functools import partial

import anyio
import attrs
from starlette.requests import ClientDisconnect, Request

from _pinrun.strict_json import Json
from jevstyle._api.jobs import Job
from jevstyle._server.access import Access
from jevstyle._server.body import parse_body, read_body
from jevstyle._server.queue import Queue
from jevstyle._server.service import Service
from jevstyle._tasks.systemone import Query

# A larger body could hold the event loop up; for a smaller one, a thread costs more than it saves.
_PREPARE_IN_PLACE_BYTES = 16 << 10


@attrs.frozen
class Routes:
    service: Service
    access: Access
    queue: Queue
    # More threads would only take the interpreter away from the event loop and the model.
    _preparing: anyio.CapacityLimiter = attrs.Factory(partial(anyio.CapacityLimiter, 1))

    async def health(self, request: Request) -> Json:
        model = self.service.model
        return {
            "status": "ok",
            "model": model.name,
            "backend": model.backend,
            "auth": self.access.api_key is not None,
            "calibrated": model.calibration is not None,
            "order_free": model.order_free,
            "queue": self.queue.length,
        }

    async def models(self, request: Request) -> Json:
        self.access.check_key(request)
        return self.service.describe()

    async def systemone(self, request: Request) -> Json:
        self.access.check_key(request)
        with self.queue.place():
            body = await read_body(request)
            return await _while_connected(request, partial(self._answer, body))

    async def _answer(self, body: bytes) -> Json:
        if len(body) <= _PREPARE_IN_PLACE_BYTES:
            query, job = self._prepare(body)
        else:
            query, job = await anyio.to_thread.run_sync(
                self._prepare, body, limiter=self._preparing
            )
        return await self.service.answer(query, job)

    def _prepare(self, body: bytes) -> tuple[Query, Job]:
        return self.service.prepare(parse_body(body))


async def _while_connected(request: Request, work: Callable[[], Awaitable[Json]]) -> Json:
    """The result of `work`, which is cancelled if the client leaves first."""

    async def cancel_when_gone() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        group.cancel_scope.cancel()

    try:
        async with anyio.create_task_group() as group:
            group.start_soon(cancel_when_gone)
            result = await work()
            group.cancel_scope.cancel()
            return result
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    raise ClientDisconnect
