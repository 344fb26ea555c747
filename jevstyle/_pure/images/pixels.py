"""Resized images, their spans of image tokens, and the sizes to which they are resized."""

import hashlib
import math
from typing import TypeAlias

import attrs
import numpy as np
from numpy.typing import NDArray

from _pinrun.errors import InputError
from jevstyle._pure.images.tokens import MERGE, PATCH

Size: TypeAlias = tuple[int, int]  # width and height

MAX_PIXELS = 1_638_400
TOKEN_PIXELS = PATCH * MERGE  # the pixels along a token's side

_MIN_PIXELS = 4096
_MAX_ASPECT = 200


@attrs.frozen
class ResizedImage:
    """RGB bytes, [height, width, 3], each side a multiple of `TOKEN_PIXELS`. Equal by pixels."""

    pixels: NDArray[np.uint8] = attrs.field(eq=False, repr=False)
    digest: bytes = attrs.field(init=False)

    @digest.default
    def _digest(self) -> bytes:
        return hashlib.sha256(repr(self.pixels.shape).encode() + self.pixels.tobytes()).digest()

    @property
    def grid(self) -> tuple[int, int]:
        """Its rows and columns of image tokens."""
        return self.pixels.shape[0] // TOKEN_PIXELS, self.pixels.shape[1] // TOKEN_PIXELS

    @property
    def tokens(self) -> int:
        return math.prod(self.grid)

    @property
    def rope_delta(self) -> int:
        """How far it shifts later positions back. In M-RoPE it takes only its longer side."""
        return self.tokens - max(self.grid)


@attrs.frozen
class ImageSpan:
    """An image among tokens. `start` is negative if the image begins in an earlier block."""

    image: ResizedImage
    start: int

    @property
    def stop(self) -> int:
        return self.start + self.image.tokens

    def overlap(self, length: int) -> tuple[slice, slice]:
        """Which tokens of a block of this length it fills, and with which of its tokens."""
        first, last = max(self.start, 0), min(self.stop, length)
        return slice(first, last), slice(first - self.start, last - self.start)


def resizings(subject: str, size: Size, max_pixels: int | None) -> tuple[Size, Size]:
    """The model's runtime resizes twice: to fit `max_pixels`, and then to whole image tokens."""
    capped = _capped(size, max_pixels or math.inf)
    aligned = _smart_resize(capped, max_pixels or math.inf)
    if any(max(each) > _MAX_ASPECT * min(each) for each in (capped, aligned)):
        raise InputError(
            f"{subject} is {size[0]:,} x {size[1]:,} pixels; one side may be at most "
            f"{_MAX_ASPECT} times the other, so crop or pad it"
        )
    return capped, aligned


def _capped(size: Size, cap: float) -> Size:
    width, height = size
    if width * height <= cap:
        return size
    scale = math.sqrt(cap / (width * height))
    width, height = max(1, int(width * scale)), max(1, int(height * scale))
    while width * height > cap:
        width, height = (width - 1, height) if width >= height else (width, height - 1)
    return width, height


def _smart_resize(size: Size, cap: float) -> Size:
    """As Qwen's image processor does it."""
    grid = [max(1, round(side / TOKEN_PIXELS)) for side in size]
    if (area := math.prod(grid) * TOKEN_PIXELS**2) > cap:
        excess = math.sqrt(math.prod(size) / cap)
        grid = [max(1, math.floor(side / excess / TOKEN_PIXELS)) for side in size]
    elif area < _MIN_PIXELS:
        growth = math.sqrt(_MIN_PIXELS / math.prod(size))
        grid = [math.ceil(side * growth / TOKEN_PIXELS) for side in size]
    return grid[0] * TOKEN_PIXELS, grid[1] * TOKEN_PIXELS
