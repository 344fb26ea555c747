"""Sizes, markers and the tower's shape."""

import math

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from _pinrun.strict_json import Fields
from jevstyle import InputError
from jevstyle._network.architectures import read_config
from jevstyle._pure.images.markers import marked_text
from jevstyle._pure.images.pixels import resizings
from tests.support import published

SIDE = st.integers(17, 3000)


@pytest.mark.slow  # importing transformers
@given(SIDE, SIDE, st.sampled_from([40_000, 262_144, 1_638_400]))
def test_sizes_are_those_of_transformers(width, height, cap):
    from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import smart_resize

    capped, squared = resizings("it", (width, height), cap)
    assume(min(capped) > 16)  # below that, transformers rounds a side to nothing first
    assert math.prod(capped) <= cap
    assert squared[::-1] == smart_resize(*capped[::-1], 32, 4096, cap)


def test_a_phones_photo_is_capped_unless_the_cap_is_off():
    assert resizings("it", (4032, 3024), 1_638_400) == ((1478, 1108), (1472, 1088))
    assert resizings("it", (4032, 3024), None) == ((4032, 3024), (4032, 3008))


@pytest.mark.parametrize(
    ("state", "count", "text"),
    [
        ("", 2, "<|image_1|> <|image_2|>"),
        ("s", 1, "<|image_1|>\ns"),
        ({"a": 1}, 2, '{"image_1": "<|image_1|>", "image_2": "<|image_2|>", "a": 1}'),
        (None, 1, '{"image": "<|image_1|>", "state": null}'),
        ({"image": "<|image_1|>"}, 1, '{"image": "<|image_1|>"}'),
    ],
)
def test_markers_are_added_where_there_are_none(state, count, text):
    assert marked_text(state, count) == text


@pytest.mark.parametrize(
    ("state", "count", "message"),
    [
        ("<|image_1|>", 2, r"image_2\|>' is there 0 time"),
        ("<|image_1|><|image_1|>", 1, "is there 2 time"),
        ("<|image_2|>", 2, r"image_2\|>' is there 2 time"),
        ("<|image_1|><|image_0|>", 1, r"image_0\|>' is there 1 time"),
        ({"image": "a.png"}, 1, "has a key 'image'"),
    ],
)
def test_wrong_markers_are_refused(state, count, message):
    with pytest.raises(InputError, match=message):
        marked_text(state, count)


def test_the_real_tower():
    fields = Fields.parse(published("jev/2b-v4/config.json").read_bytes(), "config.json")
    vision = read_config(fields).vision
    assert len(vision.tensor_shapes()) == 297
    assert [vision.mrope_axes.count(axis) for axis in range(3)] == [11, 11, 10]
