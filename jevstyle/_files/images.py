"""From what users call an image to pixels. Sizes and structure are checked before decoding."""

import base64
import io
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import attrs
import numpy as np
from typing_extensions import TypeAliasType

from _pinrun.checks import StrPath, require_path, short_repr
from _pinrun.errors import FileAccessError, InputError, InputTypeError, PinrunError, needs_extra
from _pinrun.files.artifacts import read_document
from jevstyle._pure.images.pixels import TOKEN_PIXELS, ResizedImage, Size, resizings

if TYPE_CHECKING:
    from PIL.Image import Image


class PillowImage(Protocol):
    """A `PIL.Image.Image`."""

    @property
    def size(self) -> tuple[int, int]: ...

    def getbands(self) -> tuple[str, ...]: ...


ImageLike = TypeAliasType("ImageLike", StrPath | bytes | PillowImage)

MAX_FILE_BYTES = 64 << 20
MAX_FILE_PIXELS = 80_000_000

# Not all that Pillow knows: for PostScript it would run another program.
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "PPM")
_JPEG_END = b"\xff\xd9"


class UnreadableImageError(InputError, FileAccessError):
    """An image is damaged, too large or of an unknown format, or has several pages."""


class MissingImageError(UnreadableImageError, FileNotFoundError):
    """An image's file does not exist."""


@attrs.frozen
class OpenImage:
    """An image that has passed every check short of decoding. `subject` names it in messages."""

    subject: str
    image: "Image"

    def __attrs_post_init__(self) -> None:
        from jevstyle._files.display import why_ambiguous

        _require_size(self.subject, self.image.size)
        with _decoding(self.subject):
            if reason := why_ambiguous(self.image):
                raise UnreadableImageError(f"{self.subject} {reason}")

    def tokens(self, max_pixels: int | None) -> int:
        _, (width, height) = resizings(self.subject, self.image.size, max_pixels)
        return width * height // TOKEN_PIXELS**2

    def decode(self, max_pixels: int | None) -> ResizedImage:
        from PIL.Image import Resampling

        from jevstyle._files.display import as_displayed

        with _decoding(self.subject):
            rgb = as_displayed(self.image)
        capped, aligned = resizings(self.subject, rgb.size, max_pixels)
        resized = rgb.resize(capped, Resampling.LANCZOS).resize(aligned, Resampling.BICUBIC)
        return ResizedImage(np.asarray(resized))


def open_image(subject: str, item: object, root: Path | None) -> OpenImage:
    """A relative path is looked for under `root` first. Nothing is ever downloaded."""
    with needs_extra("images"):
        from PIL.Image import Image

    if isinstance(item, Image):
        return OpenImage(subject, item)
    if isinstance(item, bytes | bytearray | memoryview):
        return open_bytes(subject, bytes(item))
    if isinstance(item, str) and item.startswith("data:"):
        if (data := from_base64(item.partition(",")[2])) is None:
            raise UnreadableImageError(f"{subject} is a data URL without base64 after its comma")
        return open_bytes(subject, data)
    if isinstance(item, str | os.PathLike):
        return _from_name(subject, item, root)
    raise InputTypeError(
        f"{subject} must be a path, bytes, base64, a data URL or a PIL image, "
        f"not {short_repr(item)}"
    )


def from_base64(text: str) -> bytes | None:
    """Line breaks, which the `base64` command writes, are the only other characters allowed."""
    try:
        return base64.b64decode(text.replace("\n", "").replace("\r", ""), validate=True)
    except ValueError:
        return None


def _from_name(subject: str, name: StrPath, root: Path | None) -> OpenImage:
    path = require_path(subject, name)
    for file in [root / path, path] if root else [path]:
        if os.path.exists(file):  # noqa: PTH110 (`Path.exists` fails on a text as long as base64)
            try:
                data = read_document(file, MAX_FILE_BYTES)
            except PinrunError as error:
                raise UnreadableImageError(f"{subject}: {error}") from None
            return open_bytes(f"{subject} ({file})", data)
    # Many a mistyped path is valid base64 too.
    if isinstance(name, str) and (decoded := from_base64(name)) and _is_image(decoded):
        return open_bytes(subject, decoded)
    shown = text if len(text := os.fspath(name)) < 300 else short_repr(text)
    if "://" in text:
        raise MissingImageError(f"{subject}: {shown} is a URL; download the image first")
    places = f"{root} or the working folder" if root else "the working folder"
    where = "" if path.is_absolute() else f" in {places}"
    raise MissingImageError(f"{subject}: {shown} is neither a file{where} nor an image in base64")


def _supported(formats: Sequence[str]) -> list[str]:
    from PIL import Image

    Image.init()
    return [name for name in formats if name in Image.OPEN]


def _is_image(data: bytes) -> bool:
    from PIL import Image

    signatures = (Image.OPEN[name][1] for name in _supported(_FORMATS))
    return any(matches and matches(data[:16]) for matches in signatures)


def open_bytes(subject: str, data: bytes, formats: Sequence[str] = _FORMATS) -> OpenImage:
    from PIL import Image, UnidentifiedImageError

    if len(data) > MAX_FILE_BYTES:
        raise UnreadableImageError(
            f"{subject} has {len(data):,} bytes; the limit is {MAX_FILE_BYTES:,}"
        )
    formats = _supported(formats)
    with _decoding(subject):
        try:
            image = Image.open(stream := io.BytesIO(data), formats=formats)
        except UnidentifiedImageError:
            known = " or ".join(formats)
            raise UnreadableImageError(f"{subject} is damaged, or is not {known}") from None
        _require_size(subject, image.size)
        if image.format == "JPEG" and data.find(_JPEG_END, stream.tell()) < 0:
            raise OSError("its end is cut off")
        image.verify()  # of a PNG, every checksum; the image cannot be decoded afterwards
        return OpenImage(subject, Image.open(io.BytesIO(data), formats=formats))


def _require_size(subject: str, size: Size) -> None:
    if not 0 < size[0] * size[1] <= MAX_FILE_PIXELS:
        raise UnreadableImageError(
            f"{subject} is {size[0]:,} x {size[1]:,} pixels; it may have from 1 to "
            f"{MAX_FILE_PIXELS:,}"
        )


@contextmanager
def _decoding(subject: str) -> Iterator[None]:
    from PIL import Image

    try:
        yield
    except (PinrunError, MemoryError):
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise UnreadableImageError(
            f"{subject} has too many pixels; the limit is {MAX_FILE_PIXELS:,}"
        ) from None
    except Exception as error:  # Pillow's decoders raise many kinds, `SyntaxError` among them
        raise UnreadableImageError(f"{subject} is damaged: {error}") from None
