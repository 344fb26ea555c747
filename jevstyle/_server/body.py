"""A request's body: receiving, decompressing and parsing it, each under a limit."""

import asyncio
import gzip
import io
import sys
import zlib
from collections.abc import AsyncGenerator

import anyio
import attrs
from python_multipart.exceptions import FormParserError
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.requests import Request, empty_send
from starlette.types import Receive, Scope, Send

from _pinrun.checks import short_repr
from _pinrun.strict_json import Json, parse_json
from jevstyle._server.assets import MAX_IMAGES, Part
from jevstyle._tasks.systemone import Refusal, refusing

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_BODY_BYTES = 4 << 20
UPLOAD_SECONDS = 10
# Room for the most images that a request may have, in base64, beside the longest text.
MAX_IMAGE_BODY_BYTES = 48 << 20
IMAGE_UPLOAD_SECONDS = 60

# Parsing costs time by the value, not by the byte, and all but the first follow a comma or bracket.
_MAX_SEPARATORS = 100_000
_ZSTD_OPTIONS: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 23}  # 8 MiB


@attrs.frozen
class Body:
    """The bytes as they arrived. Unless they are few and plain, `parse` belongs in a thread."""

    data: bytes
    headers: Headers
    encoding: str | None
    limit: int

    def parse(self) -> tuple[dict[str, Json], dict[str, Part]]:
        """The request's fields, and a multipart request's other parts by their names."""
        data = self._decompressed() if self.encoding else self.data
        if not is_multipart(self.headers):
            return _fields(data), {}
        parts = asyncio.run(_parts(data, self.headers))
        if "request" not in parts:
            raise Refusal("invalid_multipart", "the JSON must be in a part named 'request'")
        return _fields(parts.pop("request").data), parts

    def _decompressed(self) -> bytes:
        file, is_zstd = io.BytesIO(self.data), self.encoding == "zstd"
        try:
            with zstd.open(file, options=_ZSTD_OPTIONS) if is_zstd else gzip.open(file) as reader:
                data = reader.read(self.limit + 1)
        except (OSError, EOFError, zlib.error, zstd.ZstdError) as error:
            raise Refusal("invalid_compressed_body", error) from None
        if len(data) > self.limit:
            raise _too_large(self.limit)
        return data


def is_multipart(headers: Headers) -> bool:
    return headers.get("content-type", "").lower().startswith("multipart/")


async def receive_body(request: Request, *, images: bool) -> Body:
    """What the headers give away is refused unread."""
    limit = MAX_IMAGE_BODY_BYTES if images else MAX_BODY_BYTES
    seconds = IMAGE_UPLOAD_SECONDS if images else UPLOAD_SECONDS
    encoding, data = _encoding(request.headers), b""

    async def read(scope: Scope, receive: Receive, send: Send) -> None:
        nonlocal data
        try:
            with anyio.fail_after(seconds):
                data = await Request(scope, receive).body()
        except HTTPException:
            raise _too_large(limit) from None
        except TimeoutError:
            raise Refusal("request_timeout", f"the body took over {seconds} seconds") from None

    # Around the whole route, the middleware would answer in plain text instead of a refusal.
    await RequestBodyLimitMiddleware(read, limit)(request.scope, request.receive, empty_send)
    return Body(data, request.headers, encoding, limit)


def _encoding(headers: Headers) -> str | None:
    named = ",".join(headers.getlist("content-encoding")).lower().split(",")
    layers = [name for name in map(str.strip, named) if name not in ("", "identity")]
    if layers not in ([], ["zstd"], ["gzip"], ["x-gzip"]):
        raise Refusal("unsupported_content_encoding", "use one layer of zstd or gzip, or none")
    return layers[0] if layers else None


def _too_large(limit: int) -> Refusal:
    return Refusal("payload_too_large", f"a body may have {limit >> 20} MiB, compressed or not")


async def _parts(data: bytes, headers: Headers) -> dict[str, Part]:
    async def stream() -> AsyncGenerator[bytes]:
        yield data

    parser = MultiPartParser(
        headers, stream(), max_files=MAX_IMAGES + 1, max_fields=1, max_part_size=len(data)
    )
    parser.spool_max_size = len(data)  # so that no client's image is written to the disk
    try:
        form = await parser.parse()
    except (MultiPartException, FormParserError) as error:  # Starlette 1.6 lets the second through
        cause = error.message if isinstance(error, MultiPartException) else "The body is malformed."
        message = f"{cause} Send the JSON as the part 'request', and each image as a file."
        raise Refusal("invalid_multipart", message) from None
    parts: dict[str, Part] = {}
    try:
        for name, value in form.multi_items():
            if name in parts:
                raise Refusal("invalid_multipart", f"two parts are named {short_repr(name)}")
            if not isinstance(value, str):
                parts[name] = Part(await value.read(), value.content_type)
            elif (text := value.encode()) in data:
                parts[name] = Part(text, "text/plain")
            else:  # Starlette has fallen back to Latin-1
                raise Refusal("invalid_encoding", f"the part {short_repr(name)} is not UTF-8")
    finally:
        await form.close()
    return parts


def _fields(data: bytes) -> dict[str, Json]:
    if sum(map(data.count, b",[{")) > _MAX_SEPARATORS:
        limit = f"{_MAX_SEPARATORS:,} commas and opening brackets"
        raise Refusal("payload_too_large", f"a body may have {limit}")
    try:
        text = data.decode()
    except UnicodeDecodeError as error:
        raise Refusal("invalid_encoding", f"the body is not UTF-8 (byte {error.start})") from None
    if text.startswith("\ufeff"):
        raise Refusal("invalid_encoding", "the body starts with a byte-order mark; leave it out")
    with refusing("invalid_json"):
        fields = parse_json(text, "the body")
    if not isinstance(fields, dict):
        raise Refusal("invalid_request", "the body must be a JSON object")
    return fields
