"""The forms in which an image may be given, and those that are refused."""

import base64
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jevstyle
from jevstyle._files.images import MAX_FILE_BYTES, open_image
from tests.jev.pictures import Image, encoded, noise

IMAGE = noise(64, 96)
PNG, JPEG = encoded(IMAGE), encoded(IMAGE, "JPEG")


def pixels(item, root=None):
    return open_image("it", item, root).decode(None).pixels


def claiming(width, height):
    """A PNG with another size in its header."""
    header = b"IHDR" + struct.pack(">II", width, height) + PNG[24:29]
    return PNG[:12] + header + struct.pack(">I", zlib.crc32(header)) + PNG[33:]


def test_every_form_gives_the_same_pixels(tmp_path):
    (file := tmp_path / "é 1.png").write_bytes(PNG)
    text = base64.b64encode(PNG).decode()
    forms = [IMAGE, PNG, bytearray(PNG), file, str(file), text, f"data:image/png;base64,{text}"]
    forms += [base64.encodebytes(PNG).decode(), *(encoded(IMAGE, kind) for kind in ("BMP", "TIFF"))]
    for form in forms:
        assert np.array_equal(pixels(form), np.asarray(IMAGE))


def test_the_root_goes_before_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (root := tmp_path / "root").mkdir()
    for folder, name, width in [(root, "a", 96), (tmp_path, "a", 128), (tmp_path, "b", 160)]:
        noise(width, 64).save(folder / f"{name}.png")
    assert [pixels(name, root).shape[1] for name in ("a.png", "b.png")] == [96, 160]


@pytest.mark.parametrize(
    ("item", "kind", "message"),
    [
        ("absent.png", FileNotFoundError, "absent.png is neither a file"),
        ("scans/receipt001", FileNotFoundError, "neither a file"),  # which is valid base64
        ("https://example.invalid/a.png", FileNotFoundError, "is a URL"),
        (".", OSError, "not a regular file"),
        ("", ValueError, "not a usable path"),
        ("data:image/png;base64,???", OSError, "without base64"),
        (None, TypeError, "must be a path, bytes"),
        (np.zeros((64, 64, 3), "u1"), TypeError, "must be a path, bytes"),
        (b"", OSError, "is not PNG or JPEG"),
        (encoded(IMAGE, "EPS"), OSError, "is not PNG or JPEG"),
        (PNG[:-100], OSError, "damaged"),
        (PNG[:5000] + b"?" + PNG[5001:], OSError, "damaged"),
        (JPEG[:-100], OSError, "cut off"),
        (claiming(9000, 9000), OSError, "9,000 x 9,000 pixels"),
        (claiming(90_000, 90_000), OSError, "too many pixels"),
        (Image.new("RGB", (0, 5)), OSError, "0 x 5 pixels"),
        (Image.new("F", (64, 64)), OSError, "range is unknown"),
        (encoded(Image.new("I", (64, 64)), "TIFF"), OSError, "range is unknown"),
        (encoded(noise(402, 2)), ValueError, "at most 200 times"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_image_is_refused_without_being_decoded(item, kind, message, monkeypatch):
    monkeypatch.delattr("PIL.ImageFile.ImageFile.load")
    monkeypatch.setattr("PIL.ImageFile.LOAD_TRUNCATED_IMAGES", True)  # as many programs set it
    with pytest.raises(kind, match=message) as caught:
        open_image("it", item, None).tokens(None)
    assert isinstance(caught.value, jevstyle.InputError)


def test_a_huge_file_is_refused_unread(tmp_path):
    with (file := tmp_path / "huge.png").open("wb") as handle:
        handle.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(OSError, match="67,108,865 bytes"):
        pixels(file)


SMALL = [encoded(noise(8, 8), kind) for kind in ("PNG", "JPEG", "GIF", "WEBP", "TIFF")]


@pytest.mark.filterwarnings("ignore")
@given(st.sampled_from(SMALL), st.integers(0, 999), st.binary(max_size=2), st.integers(0, 2))
def test_any_damage_gives_pixels_or_our_error(data, place, new, dropped):
    place %= len(data)
    try:
        found = open_image("it", data[:place] + new + data[place + dropped :], None).decode(4096)
    except jevstyle.InputError as error:
        assert str(error).startswith("it ")
    else:
        assert found.pixels.shape[2] == 3
