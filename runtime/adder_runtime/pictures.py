"""Picture files as people have them, decoded to what a viewer shows: upright, opaque, 8-bit grey or RGB."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from adder_runtime.errors import InputError
from adder_runtime.files import StrPath, require_file
from adder_runtime.preprocess import Pixels

FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM")
SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm")
MAX_PIXELS = 256_000_000  # phones take 200 megapixels, which is past Pillow's own limit
MAX_DECODED_PIXELS = 128_000_000
MAX_PICTURE_SIDE = 65_535
DETAIL = 1024
LEAST_DETAIL = 256
LARGE_JPEG_SIDE = 2048

if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

_DECODER_ERRORS = (OSError, ValueError, SyntaxError, EOFError, TypeError, OverflowError, struct.error)


def read_picture(path: StrPath, detail: int = DETAIL) -> Image.Image:
    """Decode `path` to mode L or RGB. A large JPEG is decoded smaller, keeping at least `detail` pixels a side."""
    with _opened(path, detail) as picture:
        deep_colour = len(picture.getbands()) > 1 and ";16" in str(picture.tile) and picture.format != "BMP"
        _load_upright(picture)
        if deep_colour:  # Pillow keeps only the high bytes
            check_sixteen_bits(np.asarray(picture.convert("RGB")).astype(np.uint16) * 256)
        return _as_shown(picture)


def read_mask(path: StrPath) -> NDArray[Any]:
    """Each pixel's number: its grey value, or its place in the palette."""
    with _opened(path, MAX_PICTURE_SIDE) as picture:
        if picture.format == "JPEG":
            raise ValueError("JPEG blurs the numbers of a mask: save it as PNG")
        _load_upright(picture)
        values = np.atleast_3d(np.asarray(picture))[..., : 3 if picture.mode.startswith("RGB") else 1]
        if picture.mode == "1":
            values = np.not_equal(values, 0).astype(np.uint8)
        if (values != values[..., :1]).any():
            raise ValueError("a mask's colours do not say which class is which: save class numbers as grey or palette")
        return values[..., 0]


def picture_size(path: StrPath) -> tuple[int, int]:
    """The upright width and height."""
    with _opened(path, MAX_PICTURE_SIDE) as picture:
        turned = picture.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return (picture.height, picture.width) if turned else picture.size


@contextmanager
def _opened(path: StrPath, detail: int) -> Iterator[ImageFile.ImageFile]:
    require_file(path, "a picture")
    try:
        with Image.open(path, formats=FORMATS) as picture:
            width, height = picture.size
            if min(width, height) >= LARGE_JPEG_SIDE:
                picture.draft(None, (detail, detail))
            decoded = picture.width * picture.height
            if width * height > MAX_PIXELS or decoded > MAX_DECODED_PIXELS or max(width, height) > MAX_PICTURE_SIDE:
                raise Image.DecompressionBombError
            yield picture
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise InputError(
            f"{path} is too large: the limit is {MAX_PIXELS // 10**6} megapixels for a JPEG, "
            f"{MAX_DECODED_PIXELS // 10**6} for other formats, and {MAX_PICTURE_SIDE:,} pixels a side"
        ) from error
    except UnidentifiedImageError as error:
        raise InputError(f"{path} is damaged, or is not a JPEG, PNG, WebP, BMP, GIF, TIFF or PPM picture") from error
    except _DECODER_ERRORS as error:
        raise InputError(f"cannot read the picture {path}: {getattr(error, 'strerror', None) or error}") from error


def _load_upright(picture: Image.Image) -> None:
    picture.load()
    with suppress(*_DECODER_ERRORS):  # a viewer still shows a picture whose EXIF is damaged
        ImageOps.exif_transpose(picture, in_place=True)


def as_shown(picture: Image.Image) -> Image.Image:
    """What `read_picture` makes of a file, for a picture that is in memory. That one is left as it is."""
    try:
        with suppress(*_DECODER_ERRORS):
            if picture.getexif():
                picture = ImageOps.exif_transpose(picture) or picture
        return _as_shown(picture)
    except _DECODER_ERRORS as error:
        raise InputError(f"cannot use the picture: {error}") from error


def _as_shown(picture: Image.Image) -> Image.Image:
    if picture.mode.startswith(("I", "F")):  # Pillow's own conversion clips at 255, which turns 16 bits white
        values, white = np.asarray(picture), 1 if picture.mode == "F" else 65535
        if not 0 <= values.min() <= values.max() <= white:
            raise ValueError(f"its values are outside 0 to {white}, so black and white are unknown")
        if white > 1:
            check_sixteen_bits(values)
        return Image.fromarray(to_eight_bits(values, white))
    if picture.has_transparency_data:
        return _over_white(picture.convert("RGBA"))
    mode = "L" if picture.mode in ("1", "L") else "RGB"
    return picture if picture.mode == mode else picture.convert(mode)


def check_sixteen_bits(values: NDArray[Any]) -> None:
    """Stretching each picture by its own brightest value would treat the pictures of one camera unequally."""
    if 0 < values.max() < 2**12 and (values % 257).any():  # 257 times an 8-bit value is merely dark
        raise ValueError(
            f"its values reach only {values.max()} of 65535, as 8 to 12 bits stored in 16 or 32 do, and would be "
            "nearly black: scale them to 0 to 255 in 8 bits, or to the full 16"
        )


def to_eight_bits(values: NDArray[Any], white: int) -> Pixels:
    if values.dtype == np.uint8 and white == 255:
        return values
    return np.asarray(np.rint(values * np.float32(255 / white)), np.uint8)


def on_white(pixels: Pixels) -> Pixels:
    """RGBA pictures, as NHWC, laid over white."""
    stacked = Image.fromarray(pixels.reshape(-1, *pixels.shape[2:]))
    return np.asarray(_over_white(stacked)).reshape(*pixels.shape[:3], 3)


def _over_white(rgba: Image.Image) -> Image.Image:
    paper = Image.new("RGB", rgba.size, "white")
    paper.paste(rgba, mask=rgba)
    return paper
