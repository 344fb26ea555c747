"""How an image becomes tokens."""

import attrs

PATCH = 16  # the pixels along a patch's side
MERGE = 2  # the patches along a token's side


@attrs.frozen
class ImageTokenIds:
    """An image in a prompt is `start`, an `image_pad` for each of its tokens, and `end`."""

    start: int
    image_pad: int
    end: int
