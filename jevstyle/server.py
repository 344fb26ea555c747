"""Decisions over HTTP, in the `/v1/systemone` protocol. Needs the `server` extra."""

from functools import partial

from _pinrun.checks import require_int, short_repr
from _pinrun.errors import InputTypeError, needs_extra
from jevstyle._api.model import DecisionModel

with needs_extra("server"):
    from starlette.applications import Starlette
    from starlette.exceptions import HTTPException
    from starlette.routing import Route

    from jevstyle._server.access import Access
    from jevstyle._server.queue import MAX_QUEUE, Queue
    from jevstyle._server.responses import respond, respond_unrouted
    from jevstyle._server.routes import Routes
    from jevstyle._server.service import MAX_REQUEST_TOKENS, Service

__all__ = ["create_app"]


def create_app(
    model: DecisionModel,
    *,
    api_key: str | None = None,
    loopback_only: bool = True,
    max_queue: int = MAX_QUEUE,
    max_request_tokens: int = MAX_REQUEST_TOKENS,
) -> Starlette:
    """The ASGI application that `jevstyle serve` runs.

    Args:
        model: The model, with its calibration and order-free setting. It is yours to close.
        api_key: The bearer token that every route but `/healthz` then demands.
        loopback_only: Whether to refuse a `Host` or `Origin` that is not on loopback. Turning it
            off needs an `api_key`; without a key, other machines are never answered.
        max_queue: The most requests that may be arriving, waiting or running. Others get 429.
            A quarter of them may have images.
        max_request_tokens: The most tokens that a state and all its questions may have together.

    Examples:
        >>> import jevstyle
        >>> from jevstyle.server import create_app
        >>> app = create_app(jevstyle.load("demo"))
        >>> [route.path for route in app.routes]
        ['/v1/systemone', '/v1/models', '/healthz']
    """
    if not isinstance(model, DecisionModel):
        raise InputTypeError(f"model must be one that `load` returns, not {short_repr(model)}")
    access = Access(api_key=api_key, loopback_only=loopback_only)
    max_queue = require_int("max_queue", max_queue, minimum=1)
    queues = Queue(max_queue), Queue(max(1, max_queue // 4), "requests with images")
    routes = Routes(Service(model, max_request_tokens), access, *queues)
    app = Starlette(
        routes=[
            Route("/v1/systemone", partial(respond, access, routes.systemone), methods=["POST"]),
            Route("/v1/models", partial(respond, access, routes.models)),
            Route("/healthz", partial(respond, access, routes.health)),
        ],
        exception_handlers={HTTPException: partial(respond_unrouted, access)},
    )
    app.router.redirect_slashes = False
    return app
