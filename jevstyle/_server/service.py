"""From a request's fields to its answers, whether it came over HTTP or MCP."""

import time
from collections.abc import Mapping

from _pinrun.checks import refuse_misspelt, require_bool, require_int
from _pinrun.strict_json import Json
from jevstyle._api import jobs
from jevstyle._api.jobs import Job
from jevstyle._api.model import DecisionModel
from jevstyle._server.scheduler import Scheduler
from jevstyle._tasks.systemone import CATEGORY, Query, parse_query, refusing, wire_answer

# Four times the longest context: a state that fills it, and 256 questions of 384 tokens each.
MAX_REQUEST_TOKENS = 131_072


class Service:
    def __init__(self, model: DecisionModel, max_request_tokens: int) -> None:
        self.model = model
        self.max_request_tokens = require_int("max_request_tokens", max_request_tokens, minimum=1)
        self._scheduler = Scheduler(model)

    def describe(self) -> dict[str, Json]:
        model = self.model
        name, description = model.name.lower(), f"{model.name} on {model.backend}, {model.dtype}"
        return {
            # A release's files do not say when it came out, and the SDK insists on a string.
            "models": [{"name": name, "description": description, "release_date": ""}],
            "object": "list",
            "data": [{"id": name, "context_tokens": model.max_len, "backend": model.backend}],
        }

    @refusing("invalid_request")
    def prepare(self, fields: Mapping[str, Json]) -> tuple[Query, Job]:
        """Check and tokenize. Every refusal comes from here, so none waits for the model."""
        refuse_misspelt(fields, ("state", "questions", "order_free"))
        if (order_free := fields.get("order_free")) is not None:
            order_free = require_bool("'order_free'", order_free)
        query = parse_query(fields)
        job = jobs.prepare(
            self.model,
            query.state,
            [asked.question for asked in query.asked],
            category=self.model.category or CATEGORY,
            order_free=order_free,
            max_tokens=self.max_request_tokens,
        )
        return query, job

    async def answer(self, query: Query, job: Job) -> dict[str, Json]:
        start = time.perf_counter()
        decisions = await self._scheduler.answer(job)
        milliseconds = round((time.perf_counter() - start) * 1000, 1)
        state_tokens = decisions[0].state_tokens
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
