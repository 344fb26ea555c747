"""A request's `assets`: images, each under a key that stands for it in the state.

An image comes in base64, or as a part of a multipart request. Only bytes ever reach the reader of
images, so a client cannot name a file or a URL.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence

import attrs

from _pinrun.checks import short_repr
from _pinrun.strict_json import Json
from jevstyle._files.images import OpenImage, from_base64, open_bytes
from jevstyle._pure.budget import state_text
from jevstyle._pure.images.markers import marker
from jevstyle._tasks.systemone import Refusal

IMAGES_HEADER = "TypeSafe-Danger-Zone-Images"
MAX_IMAGES = 128
MIN_SIDE, MAX_SIDE = 280, 1568
MAX_IMAGE_BYTES = 16 << 20
MAX_PAYLOAD_BYTES = 32 << 20

_MAX_KEY_BYTES = 1024
_MAX_KEYS_BYTES = 65_536
_FORMATS = {"png": "PNG", "jpg": "JPEG", "jpeg": "JPEG"}
_PART_TYPES = ("image/png", "image/jpeg", "application/octet-stream", None)


@attrs.frozen
class Part:
    """A part of a multipart request."""

    data: bytes
    content_type: str | None


def place_assets(
    fields: Mapping[str, Json], parts: Mapping[str, Part]
) -> tuple[Json, list[OpenImage]]:
    """The state with a marker for each use of a key, and the image of each marker."""
    assets = _assets(fields.get("assets"))
    _refuse_keys_in_questions(fields["questions"], assets)
    uses: list[str] = []
    state = _marked(fields["state"], assets, uses)
    for key in assets:
        if key not in uses:
            raise _invalid(key, "is not used; write its key in a text of the state")
    unclaimed = dict(parts)
    contents = {key: _content(key, asset, unclaimed) for key, asset in assets.items()}
    if unclaimed:
        raise Refusal("invalid_multipart", f"no asset names the part {short_repr(min(unclaimed))}")
    state_bytes = len(state_text(fields["state"]).encode())
    if state_bytes + sum(len(contents[key][0]) for key in uses) > MAX_PAYLOAD_BYTES:
        limit = f"{MAX_PAYLOAD_BYTES >> 20} MiB"
        raise Refusal("payload_too_large", f"the state and each use of an image may have {limit}")
    images = {key: _opened(key, *content) for key, content in contents.items()}
    return state, [images[key] for key in uses]


def _assets(assets: Json) -> Mapping[str, Json]:
    if not isinstance(assets, Mapping) or not assets:
        message = f"'assets' must map keys to images, not {short_repr(assets)}"
        raise Refusal("invalid_request", message, status=400)
    _require_few(len(assets))
    sizes = [len(key.encode()) for key in assets]
    if max(sizes) > _MAX_KEY_BYTES or sum(sizes) > _MAX_KEYS_BYTES:
        limit = f"{_MAX_KEY_BYTES:,} bytes, and all together {_MAX_KEYS_BYTES:,}"
        raise Refusal("reference_too_long", f"the key of an asset may have {limit}")
    if "" in assets:
        raise _invalid("", "needs a key that is not empty")
    return assets


def _require_few(images: int) -> None:
    if images > MAX_IMAGES:
        raise Refusal("payload_too_large", f"a request may have {MAX_IMAGES} images and uses")


def _invalid(key: str, fault: str) -> Refusal:
    return Refusal("invalid_image", f"the asset {short_repr(key)} {fault}")


def _refuse_keys_in_questions(questions: Json, keys: Collection[str]) -> None:
    assert isinstance(questions, Mapping)
    for name, question in questions.items():
        assert isinstance(question, Mapping)
        texts = "\0".join(_texts([question.get("instructions"), question.get("criteria")]))
        for key in keys:
            if key in texts:
                message = (
                    f"question {short_repr(name)} has the key of the asset "
                    f"{short_repr(key)}, but an image "
                    "can only be in the state; choose a key that is no word, such as '[photo]'"
                )
                raise Refusal("images_not_supported", message, name)


def _texts(value: Json) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Sequence | Mapping):
        for member in [*value, *value.values()] if isinstance(value, Mapping) else value:
            yield from _texts(member)


def _marked(value: Json, keys: Collection[str], uses: list[str]) -> Json:
    """Keys are replaced from left to right, the longest first, and added to `uses`."""
    if isinstance(value, Mapping):
        return {name: _marked(member, keys, uses) for name, member in value.items()}
    if not isinstance(value, str):
        return [_marked(each, keys, uses) for each in value] if isinstance(value, list) else value
    # Not one regular expression, which keys that nearly match would make quadratic.
    pieces, start, places = [], 0, {key: value.find(key) for key in keys}
    while places := {key: place for key, place in places.items() if place >= 0}:
        first = min(places, key=lambda key: (places[key], -len(key)))
        uses.append(first)
        _require_few(len(uses))
        pieces += [value[start : places[first]], marker(len(uses))]
        start = places[first] + len(first)
        places |= {key: value.find(key, start) for key in places if places[key] < start}
    return "".join(pieces) + value[start:]


def _content(key: str, asset: Json, unclaimed: dict[str, Part]) -> tuple[bytes, list[str]]:
    """The bytes of an asset's file, and the formats that it may have."""
    if not isinstance(asset, Mapping):
        raise _invalid(key, "must be an object with 'format' and 'data_base64', or with 'part'")
    if unknown := asset.keys() - {"type", "format", "data_base64", "part"}:
        raise _invalid(key, f"has the unknown field {short_repr(min(unknown))}")
    if asset.get("type", "image") != "image":
        raise _invalid(key, f"must have the type 'image', not {short_repr(asset['type'])}")
    claimed, part = asset.get("format"), asset.get("part")
    if isinstance(claimed, str) and claimed in _FORMATS:
        formats = [_FORMATS[claimed]]
    elif claimed is None and part is not None:
        formats = ["PNG", "JPEG"]
    else:
        raise _invalid(key, f"must have the format 'png' or 'jpeg', not {short_repr(claimed)}")
    if part is not None:
        data = _claim(key, part, unclaimed)
    elif isinstance(text := asset.get("data_base64"), str) and (decoded := from_base64(text)):
        data = decoded
    else:
        raise _invalid(key, "must have plain base64 in 'data_base64'")
    if len(data) > MAX_IMAGE_BYTES:
        limit = f"{MAX_IMAGE_BYTES >> 20} MiB"
        raise Refusal("image_too_large", f"the asset {short_repr(key)} has more than {limit}")
    return data, formats


def _claim(key: str, name: Json, unclaimed: dict[str, Part]) -> bytes:
    subject = f"the part {short_repr(name)} of the asset {short_repr(key)}"
    if not isinstance(name, str) or (part := unclaimed.pop(name, None)) is None:
        raise Refusal("invalid_multipart", f"{subject} is missing, or is another asset's too")
    if part.content_type not in _PART_TYPES:
        wanted = "a file of the type image/png or image/jpeg"
        raise Refusal("invalid_multipart", f"{subject} must be {wanted}")
    return part.data


def _opened(key: str, data: bytes, formats: Sequence[str]) -> OpenImage:
    opened = open_bytes(f"the asset {short_repr(key)}", data, formats)
    image = opened.image
    if not all(MIN_SIDE <= side <= MAX_SIDE for side in image.size):
        raise Refusal(
            "image_too_large" if max(image.size) > MAX_SIDE else "invalid_image",
            f"{opened.subject} is {image.width:,} x {image.height:,} pixels; "
            f"each side must have from {MIN_SIDE} to {MAX_SIDE:,}",
        )
    return opened
