"""Images are read as a viewer shows them."""

import io
import struct

import numpy as np
import pytest

from jevstyle._files.images import open_image
from tests.jev.pictures import Image, encoded, noise

IMAGE = noise(64, 96)
RGB = np.asarray(IMAGE)
INK = RGB[..., 0] > 127


def seen(data):
    """What the model gets, which is the same from the file and from the user's own PIL image."""
    forms = (data, Image.open(io.BytesIO(data)))
    first, second = (open_image("it", form, None).decode(None).pixels for form in forms)
    assert np.array_equal(first, second)
    return first


def grey(levels):
    return np.stack([levels] * 3, -1)


def ink_on_nothing(level):
    return Image.fromarray(np.dstack([np.full_like(RGB, level), INK.astype("u1") * 255]))


def keyed(mode, key=1):
    """Black ink, and a dark paper that a key declares transparent."""
    image = Image.fromarray(np.where(INK, 0, key).astype("u2" if mode == "I;16" else "u1"))
    if mode == "P":
        image.putpalette([0, 0, 0, 9, 9, 9])
    return image.convert(mode)


TRANSPARENT = {
    **{kind: encoded(ink_on_nothing(0), kind, lossless=True) for kind in ("PNG", "WEBP", "TIFF")},
    "grey": encoded(ink_on_nothing(0).convert("LA")),
    "palette": encoded(keyed("P"), transparency=1),
    "GIF": encoded(keyed("P"), "GIF", transparency=1),
    "keyed grey": encoded(keyed("L"), transparency=1),
    "keyed colour": encoded(keyed("RGB"), transparency=(1, 1, 1)),
    "keyed 16 bits": encoded(keyed("I;16", 300), transparency=300),
}


@pytest.mark.parametrize("name", TRANSPARENT)
def test_transparency_is_white(name):
    assert np.array_equal(seen(TRANSPARENT[name]), grey(np.where(INK, 0, 255)))


def test_translucency_is_blended():
    assert (seen(encoded(Image.new("RGBA", (64, 64), (255, 0, 0, 102)))) == (255, 153, 153)).all()
    assert (seen(encoded(Image.new("RGBA", (64, 64)))) == 255).all()


def test_white_ink_is_put_on_black():
    assert np.array_equal(seen(encoded(ink_on_nothing(255))), grey(np.where(INK, 255, 0)))


# How a camera stores the upright image under each of EXIF's orientations.
STORED = {
    1: RGB,
    2: RGB[:, ::-1],
    3: RGB[::-1, ::-1],
    4: RGB[::-1],
    5: RGB.swapaxes(0, 1),
    6: np.rot90(RGB),
    7: RGB[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(RGB, -1),
}


def photo(orientation, kind, **options):
    (tags := Image.Exif())[0x0112] = orientation
    stored = Image.fromarray(STORED[orientation])
    return encoded(stored, kind, exif=tags.tobytes(), lossless=True, **options)


@pytest.mark.parametrize("kind", ["PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", STORED)
def test_a_photo_is_turned_upright(orientation, kind):
    assert np.array_equal(seen(photo(orientation, kind)), RGB)


def test_a_phones_jpeg_is_its_first_image_turned_upright():
    options = {"quality": 100, "subsampling": 0}
    data = photo(6, "MPO", save_all=True, append_images=[noise(32, 32)], **options)
    assert np.abs(seen(data).astype(int) - RGB).max() <= 4


@pytest.mark.filterwarnings("ignore")
def test_damaged_tags_and_profiles_are_passed_over():
    assert np.array_equal(seen(encoded(IMAGE, exif=b"Exif\0\0?", icc_profile=b"?")), RGB)


@pytest.mark.parametrize(("kind", "order"), [("PNG", "<"), ("PPM", "<"), ("TIFF", ">")])
def test_sixteen_bits_are_rescaled(kind, order):
    deep = Image.fromarray((RGB[..., 0].astype(int) * 257).astype(f"{order}u2"))
    assert np.array_equal(seen(encoded(deep, kind)), grey(RGB[..., 0]))


def test_a_sixteen_bit_scan_in_which_zero_is_white():
    data = encoded(Image.fromarray(RGB[..., 0].astype("<u2") * 257), "TIFF")
    black_is_zero, white_is_zero = (struct.pack("<HHIH", 262, 3, 1, value) for value in (1, 0))
    assert np.array_equal(seen(data.replace(black_is_zero, white_is_zero)), 255 - grey(RGB[..., 0]))


def test_a_colour_profile_is_applied():
    cms = pytest.importorskip("PIL.ImageCms")
    srgb = cms.ImageCmsProfile(cms.createProfile("sRGB")).tobytes()
    assert np.array_equal(seen(encoded(IMAGE, icc_profile=srgb)), RGB)
    swapped = srgb.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    red = Image.new("RGB", (64, 64), "red")
    assert np.abs(seen(encoded(red, icc_profile=swapped)).astype(int) - (0, 0, 255)).max() <= 2


@pytest.mark.parametrize("kind", ["TIFF", "GIF", "PNG", "WEBP"])
def test_several_pages_or_frames_are_refused(kind):
    data = encoded(noise(8, 8), kind, save_all=True, append_images=[noise(8, 8, seed=1)])
    for form in (data, Image.open(io.BytesIO(data))):
        with pytest.raises(OSError, match="several pages or frames"):
            open_image("it", form, None)
    assert open_image("it", form.copy(), None).tokens(None) == 4


def test_a_scans_thumbnail_is_no_page():
    (thumbnail := noise(8, 8)).encoderinfo = {"tiffinfo": {254: 1}}
    data = encoded(IMAGE, "TIFF", save_all=True, append_images=[thumbnail])
    assert Image.open(io.BytesIO(data)).n_frames == 2
    assert np.array_equal(seen(data), RGB)


@pytest.mark.parametrize("suffix", ["gif", "tiff", "png"])
def test_an_image_that_was_loaded_and_closed_is_read(suffix, tmp_path):
    IMAGE.convert("L").save(file := tmp_path / f"a.{suffix}")
    with Image.open(file) as image:
        image.load()
    assert np.array_equal(
        open_image("it", image, None).decode(None).pixels, seen(file.read_bytes())
    )
