"""Receiving, decompressing and parsing a request's body, in bounded time and memory."""

import zlib
from collections.abc import Callable
from typing import Protocol

import anyio
import zstandard
from starlette.requests import Request

from _pinrun.strict_json import Json, parse_json
from jevstyle._tasks.systemone import Refusal, refusing

MAX_BODY_BYTES = 4 << 20
UPLOAD_SECONDS = 10
# Room for the most images that a request may have, in base64, beside the longest text.
MAX_IMAGE_BODY_BYTES = 48 << 20
IMAGE_UPLOAD_SECONDS = 60

# Parsing costs time by the value, not by the byte, and all but the first follow a comma or bracket.
_MAX_SEPARATORS = 100_000
_MAX_ZSTD_WINDOW = 8 << 20
_MAX_FRAMES = 1024
# zstandard cannot cap one call's output, and four bytes of input can make 128 KiB of it.
_STEP = 256


class _Decompressor(Protocol):
    @property
    def eof(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, /) -> bytes: ...


_DECOMPRESSORS: dict[str, Callable[[], _Decompressor]] = {
    "gzip": lambda: zlib.decompressobj(16 + zlib.MAX_WBITS),
    "x-gzip": lambda: zlib.decompressobj(16 + zlib.MAX_WBITS),
    "zstd": lambda: zstandard.ZstdDecompressor(max_window_size=_MAX_ZSTD_WINDOW).decompressobj(),
}


async def read_body(request: Request, *, images: bool = False) -> bytes:
    """The body without its content encoding. What the headers give away is refused unread."""
    if request.headers.get("content-type", "").lower().startswith("multipart/"):
        advice = "send JSON, with each image's 'format' and 'data_base64' under 'assets'"
        raise Refusal("images_not_supported", f"multipart requests are not read; {advice}")
    limit = MAX_IMAGE_BODY_BYTES if images else MAX_BODY_BYTES
    seconds = IMAGE_UPLOAD_SECONDS if images else UPLOAD_SECONDS
    encoding = _encoding(request)
    _check_size(int(request.headers.get("content-length", 0)), limit)
    body = bytearray()
    with anyio.move_on_after(seconds) as upload:
        async for chunk in request.stream():
            body += chunk
            _check_size(len(body), limit)
    if upload.cancelled_caught:
        raise Refusal("request_timeout", f"the body did not arrive within {seconds} seconds")
    return decompress(bytes(body), encoding, limit) if encoding else bytes(body)


def parse_body(body: bytes) -> dict[str, Json]:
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
    if not isinstance(fields, dict):
        raise Refusal("invalid_request", "the body must be a JSON object")
    return fields


def _encoding(request: Request) -> str | None:
    named = ",".join(request.headers.getlist("content-encoding")).lower().split(",")
    layers = [name for name in map(str.strip, named) if name not in ("", "identity")]
    if len(layers) > 1 or (layers and layers[0] not in _DECOMPRESSORS):
        raise Refusal("unsupported_content_encoding", "use one layer of zstd or gzip, or none")
    return layers[0] if layers else None


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise Refusal("payload_too_large", f"a body may have {limit >> 20} MiB, compressed or not")


def decompress(data: bytes, encoding: str, limit: int = MAX_BODY_BYTES) -> bytes:
    """Both formats allow several frames in a row, whose contents are joined."""
    output, position = bytearray(), 0
    for _ in range(_MAX_FRAMES):
        frame = _DECOMPRESSORS[encoding]()
        while not frame.eof:
            if not (piece := data[position : position + _STEP]):
                raise Refusal("invalid_compressed_body", f"the {encoding} stream is cut off")
            try:
                output += frame.decompress(piece)
            except (zlib.error, zstandard.ZstdError) as error:
                raise Refusal("invalid_compressed_body", error) from None
            _check_size(len(output), limit)
            position += len(piece)
        position -= len(frame.unused_data)
        if position == len(data):
            return bytes(output)
    raise Refusal("invalid_compressed_body", f"the stream has more than {_MAX_FRAMES} frames")
