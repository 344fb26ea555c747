"""What every response has in common: the source check, the form of errors and the request's id."""

import logging
import traceback
import uuid
from collections.abc import Awaitable, Callable

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response

from _pinrun.strict_json import Json
from jevstyle._server.access import Access
from jevstyle._tasks.systemone import Refusal

_logger = logging.getLogger("jevstyle.server")

_STATUS_OF_CODE = {
    "images_header_required": 400,
    "images_not_supported": 400,
    "invalid_compressed_body": 400,
    "invalid_encoding": 400,
    "invalid_image": 400,
    "max_tokens_exceeded": 400,
    "nesting_too_deep": 400,
    "non_finite_number": 400,
    "unsupported_question_type": 400,
    "unauthorized": 401,
    "forbidden": 403,
    "not_found": 404,
    "method_not_allowed": 405,
    "request_timeout": 408,
    "image_too_large": 413,
    "payload_too_large": 413,
    "reference_too_long": 413,
    "unsupported_content_encoding": 415,
    "invalid_json": 422,
    "invalid_question": 422,
    "invalid_request": 422,
    "queue_full": 429,
    "internal_error": 500,
}
_HEADERS_OF_CODE = {
    "unauthorized": {"WWW-Authenticate": "Bearer"},
    "request_timeout": {"Connection": "close"},
    "queue_full": {"Retry-After": "1"},
}
_CLIENT_CLOSED = 499


async def respond(
    access: Access, route: Callable[[Request], Awaitable[Json]], request: Request
) -> Response:
    request_id = uuid.uuid4().hex
    response: Response
    try:
        access.check_source(request)
        response = JSONResponse(await route(request))
    except Refusal as refusal:
        response = _refused(refusal)
    except ClientDisconnect:
        response = Response(status_code=_CLIENT_CLOSED)
    except Exception as error:
        # An error's message may quote the user's text; its type and its frames cannot.
        kind, frames = type(error).__name__, "".join(traceback.format_tb(error.__traceback__))
        _logger.error("request %s failed with %s\n%s", request_id, kind, frames)
        response = _refused(Refusal("internal_error", f"the server failed with {kind}"))
    response.headers["x-request-id"] = response.headers["x-typesafe-request-id"] = request_id
    return response


async def respond_unrouted(access: Access, request: Request, error: Exception) -> Response:
    """Starlette's own 404 and 405, in the protocol's form."""
    allowed = (error.headers or {}).get("Allow") if isinstance(error, HTTPException) else None

    async def refuse(request: Request) -> Json:
        if allowed:
            raise Refusal("method_not_allowed", f"this route takes {allowed}")
        raise Refusal("not_found", "the routes are /v1/systemone, /v1/models and /healthz")

    response = await respond(access, refuse, request)
    if allowed:
        response.headers["Allow"] = allowed
    return response


def _refused(refusal: Refusal) -> Response:
    error = {"code": refusal.code, "message": str(refusal)}
    if refusal.question is not None:
        error["question"] = refusal.question
    headers = _HEADERS_OF_CODE.get(refusal.code)
    return JSONResponse({"error": error}, refusal.status or _STATUS_OF_CODE[refusal.code], headers)
