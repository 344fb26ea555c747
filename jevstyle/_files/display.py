"""What a viewer shows of an image, which is often not its stored pixels. It needs Pillow."""

import io
from contextlib import suppress

import numpy as np
from PIL import ExifTags, Image, ImageCms, TiffImagePlugin

_TRANSPOSE_OF_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_NEARLY_WHITE = 240


def why_ambiguous(image: Image.Image) -> str | None:
    """Why it has no one appearance, if it has none. No pixel is decoded."""
    if _has_several_frames(image):
        return "has several pages or frames; save or .copy() each that you mean, and pass those"
    if image.mode == "F" or (image.mode == "I" and image.format != "PPM"):  # a PPM's are 16-bit
        return "has 32-bit or signed pixels, whose range is unknown; scale them to 8 or 16 bits"
    return None


def as_displayed(image: Image.Image) -> Image.Image:
    """Upright and opaque, in 8-bit sRGB."""
    image.load()  # which turns a TIFF upright, and drops its tag
    shown = _eight_bit(image) if image.mode.startswith("I") else image
    shown = shown.convert("LA") if shown.mode == "La" else shown
    is_transparent = shown.has_transparency_data
    shown = shown.convert("RGBA") if is_transparent else shown
    rgb = _in_srgb(shown, image.info.get("icc_profile"))
    if is_transparent:
        rgb = _on_background(rgb, shown.getchannel("A"))
    return _upright(rgb, image)


def _has_several_frames(image: Image.Image) -> bool:
    if image.format == "MPO":  # a phone's JPEG, with a preview or a gain map after the photo
        return False
    if not isinstance(image, TiffImagePlugin.TiffImageFile):
        try:
            return bool(getattr(image, "is_animated", False))
        except ValueError:  # a GIF that was loaded and closed, and so has only the one frame left
            return False
    # Scanners add thumbnails, which the lowest bit of this tag marks, and which are no pages.
    current, pages = image.tell(), 0
    with suppress(EOFError):
        for index in range(1000):
            image.seek(index)
            pages += not image.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & 1
    image.seek(current)
    return pages > 1


def _eight_bit(grey: Image.Image) -> Image.Image:
    """Pillow's own conversion clips at 255."""
    tags, stored = getattr(grey, "tag_v2", {}), np.asarray(grey)
    (bits,) = tags.get(TiffImagePlugin.BITSPERSAMPLE, (16,))
    levels = np.rint(stored * np.float32(255 / (2**bits - 1))).astype(np.uint8)
    white_is_zero = tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == 0
    scaled = Image.fromarray(255 - levels if white_is_zero else levels)
    if (key := grey.info.get("transparency")) is not None:
        scaled.putalpha(Image.fromarray(stored != key))
    return scaled


def _in_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    if profile:
        with suppress(OSError, ImageCms.PyCMSError):  # viewers ignore an unusable profile too
            source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
            stored = image if image.mode in ("L", "CMYK") else image.convert("RGB")
            transform = ImageCms.buildTransform(
                source, ImageCms.createProfile("sRGB"), stored.mode, "RGB"
            )
            return transform.apply(stored)
    return image.convert("RGB")


def _on_background(rgb: Image.Image, alpha: Image.Image) -> Image.Image:
    """On white, unless it would vanish there, as white lettering does."""
    white = Image.composite(rgb, Image.new("RGB", rgb.size, "white"), alpha)
    clearest, most_opaque = alpha.getextrema()
    if clearest == most_opaque or np.asarray(white).min() < _NEARLY_WHITE:
        return white
    return Image.composite(rgb, Image.new("RGB", rgb.size, "black"), alpha)


def _upright(rgb: Image.Image, tagged: Image.Image) -> Image.Image:
    """Not `ImageOps.exif_transpose`, which rewrites all the tags and fails if one is odd."""
    transpose = None
    with suppress(Exception):  # the pixels are sound, whatever is wrong with the tags
        transpose = _TRANSPOSE_OF_ORIENTATION.get(tagged.getexif()[ExifTags.Base.Orientation])
    return rgb if transpose is None else rgb.transpose(transpose)
