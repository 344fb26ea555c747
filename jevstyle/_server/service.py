"""From a request's fields to its answers, whether it came over HTTP or MCP."""

import logging
import time
import traceback
from collections.abc import Mapping
from importlib.util import find_spec

from _pinrun.checks import refuse_misspelt, require_bool, require_int
from _pinrun.errors import InputError, PinrunError
from _pinrun.strict_json import Json
from jevstyle._api.model import DecisionModel, engine_of
from jevstyle._pure.job import Job
from jevstyle._server.assets import IMAGES_HEADER, Part, place_assets
from jevstyle._server.batching import RequestBatcher
from jevstyle._tasks.systemone import Query, Refusal, parse_query, refusing, wire_answer

# Four times the longest context: a state that fills it, and 256 questions of 384 tokens each.
MAX_REQUEST_TOKENS = 131_072

# Unknown fields are left for newer clients, but whoever sends one of these expects it to count.
_ADVICE_OF_FIELD = {
    **dict.fromkeys(["image", "images", "image_url", "media"], "send images under 'assets'"),
    **dict.fromkeys(["category", "temperature", "calibration"], "set it when the server starts"),
}

_logger = logging.getLogger("jevstyle.server")


class Service:
    def __init__(self, model: DecisionModel, max_request_tokens: int) -> None:
        self.model = model
        self.max_request_tokens = require_int("max_request_tokens", max_request_tokens, minimum=1)
        self._batcher = RequestBatcher(model)
        self._why_no_images = _why_no_images(model)

    @property
    def reads_images(self) -> bool:
        return self._why_no_images is None

    @property
    def is_certified(self) -> bool:
        """Whether `abstained: false` stands for a bound on the error rate."""
        calibration = self.model.calibration
        return calibration is not None and calibration.certified

    def require_images(self, *, announced: bool) -> None:
        if self._why_no_images:
            raise Refusal("images_not_supported", self._why_no_images)
        if not announced:
            raise Refusal("images_header_required", f"send the header '{IMAGES_HEADER}: true'")

    def describe(self, *, images: bool = False) -> dict[str, Json]:
        model = self.model
        name, description = model.name.lower(), f"{model.name} on {model.backend}, {model.dtype}"
        entry: dict[str, Json] = {
            "id": name,
            "context_tokens": model.max_len,
            "backend": model.backend,
        }
        return {
            # A release's files do not say when it came out, and the SDK insists on a string.
            "models": [{"name": name, "description": description, "release_date": ""}],
            "object": "list",
            "data": [{**entry, "images": images}],
        }

    @refusing("invalid_request")
    def prepare(
        self, fields: Mapping[str, Json], parts: Mapping[str, Part] = {}, *, images: bool = False
    ) -> tuple[Query, Job]:
        """Check and tokenize. Every refusal comes from here, so none waits for the model.

        `images` says whether the request has announced that it has some.
        """
        refuse_misspelt(fields, ("state", "questions", "order_free"))
        for name, advice in _ADVICE_OF_FIELD.items():
            if fields.get(name) not in (None, []):
                raise InputError(f"a request's {name!r} is not read; {advice}")
        if (order_free := fields.get("order_free")) is not None:
            order_free = require_bool("'order_free'", order_free)
        query = parse_query({**fields, "assets": None})
        state, opened = fields["state"], None
        if parts or fields.get("assets") is not None:
            self.require_images(announced=images)
            state, opened = place_assets(fields, parts)
        try:
            return query, engine_of(self.model).prepare(
                state,
                [asked.question for asked in query.asked],
                images=opened,
                order_free=order_free,
                max_tokens=self.max_request_tokens,
            )
        except PinrunError as error:
            if not isinstance(error, InputError):  # about the tower's files, so it can be logged
                _logger.error("%s", error)
            raise

    async def answer(self, query: Query, job: Job) -> dict[str, Json]:
        start = time.perf_counter()
        decisions = await self._batcher.answer(job)
        milliseconds = round((time.perf_counter() - start) * 1000, 1)
        return {
            "model": self.model.name.lower(),
            "answers": {
                asked.id: wire_answer(asked, decision)
                for asked, decision in zip(query.asked, decisions, strict=True)
            },
            "usage": {
                "input_tokens": job.tokens,
                "state_tokens": decisions[0].state_tokens,
                "output_tokens": 0,
            },
            "latency_ms": milliseconds,
            "timing": {"total_ms": milliseconds},
            "backend": self.model.backend,
        }


def log_failure(subject: str, error: Exception) -> Refusal:
    """Log an error's type and stack, but not its message, which may quote the user's text."""
    kind, frames = type(error).__name__, "".join(traceback.format_tb(error.__traceback__))
    _logger.error("%s failed with %s\n%s", subject, kind, frames)
    return Refusal("internal_error", f"the server failed with {kind}")


def _why_no_images(model: DecisionModel) -> str | None:
    try:
        engine_of(model).require_image_processor()
    except InputError as error:
        return str(error)
    return None if find_spec("PIL") else "the server needs pinrun's 'images' extra"
