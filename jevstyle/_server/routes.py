"""What each route answers."""

from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from functools import partial

import anyio
import attrs
from starlette.requests import ClientDisconnect, Request

from _pinrun.strict_json import Json
from jevstyle._pure.job import Job
from jevstyle._server.access import Access
from jevstyle._server.assets import IMAGES_HEADER
from jevstyle._server.body import Body, is_multipart, receive_body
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
    image_queue: Queue
    # More threads would only contend for the GIL with the event loop and the model.
    _preparing: anyio.CapacityLimiter = attrs.Factory(partial(anyio.CapacityLimiter, 1))
    # Images have a thread of their own, because the first one waits for the vision tower to load.
    _decoding: anyio.CapacityLimiter = attrs.Factory(partial(anyio.CapacityLimiter, 1))

    async def health(self, request: Request) -> Json:
        model = self.service.model
        return {
            "status": "ok",
            "model": model.name,
            "backend": model.backend,
            "auth": self.access.api_key is not None,
            "calibrated": self.service.is_certified,
            "order_free": model.order_free,
            "queue": self.queue.length,
        }

    async def models(self, request: Request) -> Json:
        self.access.check_key(request)
        return self.service.describe(images=self.service.reads_images)

    async def systemone(self, request: Request) -> Json:
        self.access.check_key(request)
        is_announced = request.headers.get(IMAGES_HEADER, "").lower() == "true"
        if is_multipart(request.headers):
            self.service.require_images(announced=is_announced)
        images = is_announced and self.service.reads_images
        with self.queue.place(), self.image_queue.place() if images else nullcontext():
            body = await receive_body(request, images=images)
            return await _while_connected(request, partial(self._answer, body, images))

    async def _answer(self, body: Body, images: bool) -> Json:
        def prepare() -> tuple[Query, Job]:
            return self.service.prepare(*body.parse(), images=images)

        if images or body.encoding or len(body.data) > _PREPARE_IN_PLACE_BYTES:
            limiter = self._decoding if images else self._preparing
            query, job = await anyio.to_thread.run_sync(prepare, limiter=limiter)
        else:
            query, job = prepare()
        return await self.service.answer(query, job)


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
