"""What a model does with the images of a call before anything is scored."""

from collections.abc import Callable, Sequence
from pathlib import Path

import attrs

from _pinrun.checks import require_list
from jevstyle._files.images import OpenImage, open_image
from jevstyle._pure.errors import InputBudgetError
from jevstyle._pure.images.markers import MultimodalState, marked_text
from jevstyle._pure.images.tokens import ImageTokenIds


def image_list(images: object) -> list[object]:
    return [] if images is None else require_list("images", images)


@attrs.frozen(kw_only=True)
class ImageProcessor:
    """The part of a model that reads images.

    Attributes:
        ids: Gives an image's special tokens. It is lazy, so that text needs no `vision_config`.
        load_tower: Fetches, verifies and loads the vision tower, unless that has been done.
    """

    ids: Callable[[], ImageTokenIds]
    load_tower: Callable[[], None]
    max_pixels: int | None
    image_root: Path | None = None

    def process(
        self, state: object, images: Sequence[object], max_len: int | None
    ) -> MultimodalState:
        """No image is decoded until all have passed their checks and fit in `max_len` together."""
        text, opened, tokens = marked_text(state, len(images)), [], 0
        for index, item in enumerate(images):
            if not isinstance(item, OpenImage):
                item = open_image(f"images[{index}]", item, self.image_root)
            opened.append(item)
            tokens += item.tokens(self.max_pixels) + 2
            if max_len is not None and tokens > max_len:
                raise InputBudgetError(
                    f"the first {len(opened):,} image(s) need {tokens:,} tokens; the limit is "
                    f"{max_len:,}. Nothing was truncated: give fewer, or lower max_pixels.",
                    limit=max_len,
                )
        decoded = []
        while opened:  # each is let go before the next is decoded at its full size
            decoded.append(opened.pop(0).decode(self.max_pixels))
        return MultimodalState(text, tuple(decoded), self.ids())
