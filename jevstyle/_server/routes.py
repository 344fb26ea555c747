"""What each route answers."""

import time
from functools import partial

import anyio
import attrs
from starlette.requests import Request

from _pinrun.checks import require_bool
from _pinrun.strict_json import Json, parse_json
from jevstyle._api.model import DecisionModel
from jevstyle._server.access import Access
from jevstyle._server.body import read_body
from jevstyle._server.queue import Queue
from jevstyle._tasks.systemone import (
    CATEGORY,
    Query,
    Refusal,
    parse_query,
    refuse_misspelt,
    refusing,
    wire_answer,
)

# A larger body could hold the event loop up; for a smaller one, a thread costs more than it saves.
_PARSE_IN_PLACE_BYTES = 16 << 10
# Parsing costs time by the value, not by the byte, and all but the first follow a comma or bracket.
_MAX_SEPARATORS = 100_000


@attrs.frozen
class Routes:
    model: DecisionModel
    access: Access
    queue: Queue

    async def health(self, request: Request) -> Json:
        return {
            "status": "ok",
            "model": self.model.name,
            "backend": self.model.backend,
            "auth": self.access.api_key is not None,
            "calibrated": self.model.calibration is not None,
            "order_free": self.model.order_free,
            "queue": self.queue.length,
        }

    async def models(self, request: Request) -> Json:
        self.access.check_key(request)
        model = self.model
        name, description = model.name.lower(), f"{model.name} on {model.backend}, {model.dtype}"
        return {
            # A release's files do not say when it came out, and the SDK insists on a string.
            "models": [{"name": name, "description": description, "release_date": ""}],
            "object": "list",
            "data": [{"id": name, "context_tokens": model.max_len, "backend": model.backend}],
        }

    async def systemone(self, request: Request) -> Json:
        self.access.check_key(request)
        with self.queue.place():
            body = await read_body(request)
            if len(body) <= _PARSE_IN_PLACE_BYTES:
                query, order_free = _parse(body)
            else:
                query, order_free = await anyio.to_thread.run_sync(_parse, body)
            return await self.queue.run(partial(self._answer, query, order_free), request)

    def _answer(self, query: Query, order_free: bool | None) -> Json:
        start = time.perf_counter()
        questions = [asked.question for asked in query.asked]
        with refusing("invalid_request"):
            decisions = self.model.score_many(
                query.state,
                questions,
                category=self.model.category or CATEGORY,
                order_free=order_free,
            )
        state_tokens = decisions[0].state_tokens
        milliseconds = round((time.perf_counter() - start) * 1000, 1)
        return {
            "model": self.model.name.lower(),
            "answers": {
                asked.id: wire_answer(asked, decision)
                for asked, decision in zip(query.asked, decisions, strict=True)
            },
            "usage": {
                "input_tokens": state_tokens + sum(decision.head_tokens for decision in decisions),
                "state_tokens": state_tokens,
                "output_tokens": 0,
            },
            "latency_ms": milliseconds,
            "timing": {"total_ms": milliseconds},
            "backend": self.model.backend,
        }


def _parse(body: bytes) -> tuple[Query, bool | None]:
    if sum(map(body.count, b",[{")) > _MAX_SEPARATORS:
        limit = f"{_MAX_SEPARATORS:,} commas and opening brackets"
        raise Refusal("payload_too_large", f"a body may have {limit}")
    try:
        text = body.decode()
    except UnicodeDecodeError as error:
        raise Refusal("invalid_encoding", f"the body is not UTF-8 (byte {error.start})") from None
    if text.startswith("\ufeff"):
        raise Refusal("invalid_encoding", "the body starts with a byte-order mark; leave it out")
    with refusing("invalid_json"):
        fields = parse_json(text, "the body")
    with refusing("invalid_request"):
        if not isinstance(fields, dict):
            raise Refusal("invalid_request", "the body must be a JSON object")
        refuse_misspelt(fields, ("state", "questions", "order_free"))
        if (order_free := fields.get("order_free")) is not None:
            order_free = require_bool("'order_free'", order_free)
        return parse_query(fields), order_free
