"""What every response has in common: the source check, the form of errors and the request's id."""

import uuid
from collections.abc import Awaitable, Callable
from http import HTTPStatus

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response

from _pinrun.strict_json import Json
from jevstyle._server.access import Access
from jevstyle._server.service import log_failure
from jevstyle._tasks.systemone import Refusal

_STATUS_OF_CODE = {
    "images_header_required": 400,
    "images_not_supported": 400,
    "invalid_compressed_body": 400,
    "invalid_encoding": 400,
    "invalid_image": 400,
    "invalid_multipart": 400,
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
_ERROR_TYPE_OF_CODE = {"unauthorized": "authentication_error"}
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
        response = _refused(log_failure(f"request {request_id}", error))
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
    """`error` is what jev-style's server sends, and `detail` what TypeSafe's does."""
    code, message, question = refusal.code, str(refusal), refusal.question
    status = refusal.status or _STATUS_OF_CODE[code]
    error, location = {"code": code, "message": message}, ["body"]
    if question is not None:
        error["question"] = question
        location += ["questions", question]
    detail: Json = {"error_type": _ERROR_TYPE_OF_CODE.get(code, code), "message": message}
    if status == HTTPStatus.UNPROCESSABLE_ENTITY:
        detail = [{"loc": location, "msg": message, "type": code}]
    return JSONResponse({"error": error, "detail": detail}, status, _HEADERS_OF_CODE.get(code))
