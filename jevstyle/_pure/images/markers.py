"""Where images go in a state: `<|image_k|>` stands for the k-th."""

import re
from collections import Counter
from collections.abc import Mapping

import attrs

from _pinrun.checks import short_repr
from _pinrun.errors import InputError
from _pinrun.strict_json import require_json
from jevstyle._pure.budget import state_text
from jevstyle._pure.images.pixels import ResizedImage
from jevstyle._pure.images.tokens import ImageTokenIds

_MARKER = re.compile(r"(<\|image_[0-9]+\|>)")


def marker(number: int) -> str:
    return f"<|image_{number}|>"


def marked_text(state: object, count: int) -> str:
    """A state's text with one marker for each image. Without the first, it gets all in front."""
    text, markers = state_text(state), [marker(number + 1) for number in range(count)]
    if markers[0] not in text:
        text = state_text(_with_markers(state, markers))
    found = Counter(_MARKER.findall(text))
    for each in dict.fromkeys([*markers, *found]):
        if found[each] != (each in markers):
            span = markers[0] if count == 1 else f"each of {markers[0]} to {markers[-1]}"
            raise InputError(
                f"with {count:,} image(s), the state must have {span} once and no other marker, "
                f"or no marker at all; {short_repr(each)} is there {found[each]:,} time(s)"
            )
    return text


def _with_markers(state: object, markers: list[str]) -> object:
    """As the model's training data had them."""
    value = require_json("the state", state)
    if isinstance(value, str):
        return " ".join(markers) + (value and f"\n{value}")
    keys = [each.strip("<|>") for each in markers] if len(markers) > 1 else ["image"]
    rest = value if isinstance(value, Mapping) else {"state": value}
    for key, each in zip(keys, markers, strict=True):
        if key in rest:
            raise InputError(
                f"the state has a key {key!r}, which is where {each} would be added; "
                "rename the key, or write the markers into the state"
            )
    return {**dict(zip(keys, markers, strict=True)), **rest}


@attrs.frozen
class MultimodalState:
    """A state that has images: its marked text, and the images by their markers' numbers."""

    text: str
    images: tuple[ResizedImage, ...]
    ids: ImageTokenIds

    def parts(self) -> list[str | ResizedImage]:
        """The stretches of its text, with each image in the place of its marker."""
        by_marker = {marker(number): each for number, each in enumerate(self.images, 1)}
        return [by_marker.get(piece, piece) for piece in _MARKER.split(self.text)]
