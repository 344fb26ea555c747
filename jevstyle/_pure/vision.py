"""How an image becomes tokens."""

import attrs

PATCH = 16  # the pixels along a patch's side
MERGE = 2  # the patches along a token's side


@attrs.frozen
class ImageTokenIds:
    """What stands for an image in a prompt: `start`, a `filler` for each image token, `end`."""

    start: int
    filler: int
    end: int
