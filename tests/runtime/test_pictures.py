import contextlib
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from adder_runtime import InputError
from adder_runtime.pictures import read_picture

pytestmark = pytest.mark.filterwarnings("ignore:::PIL.*")

CLEAN = Image.fromarray(np.random.default_rng(0).choice(np.array([0, 51, 153, 255], np.uint8), (6, 10, 3)))
GREY = CLEAN.convert("L")


def saved_and_read(picture, path, **options):
    picture.save(path, **options)
    return np.asarray(read_picture(path))


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        *(("RGB", name) for name in ("a.png", "a.BMP", "a.tiff", "a.webp", "a.ppm")),
        *(("P", name) for name in ("a.png", "a.gif", "a.bmp", "a.tif")),
        *(("RGBA", name) for name in ("a.png", "a.webp", "a.tif")),
        ("CMYK", "a.tif"),
    ],
)
def test_lossless_forms_give_the_same_pixels(tmp_path, mode, name):
    picture = CLEAN.quantize(64) if mode == "P" else CLEAN.convert(mode)
    np.testing.assert_array_equal(saved_and_read(picture, tmp_path / name, lossless=True), CLEAN)


@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_jpeg_keeps_its_colours(tmp_path, mode):
    pixels = saved_and_read(CLEAN.convert(mode), tmp_path / "a.jpg", quality=100, subsampling=0)
    np.testing.assert_allclose(pixels.astype(int), CLEAN, atol=4)


@pytest.mark.parametrize(
    ("dtype", "white", "name"),
    [("<u2", 65535, "a.png"), (">u2", 65535, "a.tif"), ("<u2", 65535, "a.pgm"), ("f4", 1, "a.tif")],
)
def test_deep_grey_is_scaled_and_not_clipped(tmp_path, dtype, white, name):
    deep = Image.fromarray((np.asarray(GREY) * (white / 255)).astype(dtype))
    np.testing.assert_array_equal(saved_and_read(deep, tmp_path / name), GREY)


def png(width, height, depth, rows):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", width, height, depth, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def test_sixteen_bit_colour(tmp_path):
    rows = b"".join(b"\0" + (row.astype(int) * 257).astype(">u2").tobytes() for row in np.asarray(CLEAN))
    (tmp_path / "a.png").write_bytes(png(*CLEAN.size, 16, rows))
    np.testing.assert_array_equal(read_picture(tmp_path / "a.png"), CLEAN)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.webp", "a.jpg"])
@pytest.mark.parametrize(
    ("orientation", "stored"), [(2, "FLIP_LEFT_RIGHT"), (3, "ROTATE_180"), (6, "ROTATE_90"), (8, "ROTATE_270")]
)
def test_exif_rotation_is_undone(tmp_path, name, orientation, stored):
    exif = Image.Exif()
    exif[0x0112] = orientation
    turned = CLEAN.transpose(Image.Transpose[stored])
    options = {"quality": 100, "subsampling": 0} if name == "a.jpg" else {"lossless": True}
    pixels = saved_and_read(turned, tmp_path / name, exif=exif, **options)
    np.testing.assert_allclose(pixels.astype(int), CLEAN, atol=4 if name == "a.jpg" else 0)


@pytest.mark.parametrize(("mode", "name"), [("RGBA", "a.png"), ("LA", "a.png"), ("RGBA", "a.gif")])
def test_what_is_transparent_is_white_whatever_hides_under_it(tmp_path, mode, name):
    picture = Image.new("RGBA", (2, 1), (0, 0, 0, 255))
    picture.putpixel((1, 0), (90, 0, 0, 0))
    assert saved_and_read(picture.convert(mode), tmp_path / name).tolist() == [[[0, 0, 0], [255, 255, 255]]]


def test_damaged_exif_does_not_cost_the_picture(tmp_path):
    np.testing.assert_array_equal(saved_and_read(CLEAN, tmp_path / "a.png", exif=b"Exif\0\0nonsense"), CLEAN)


def test_an_animation_gives_its_first_frame(tmp_path):
    pixels = saved_and_read(CLEAN, tmp_path / "a.gif", save_all=True, append_images=[Image.new("RGB", CLEAN.size)])
    np.testing.assert_array_equal(pixels, CLEAN)


def test_the_content_decides_and_not_the_suffix(tmp_path):
    np.testing.assert_array_equal(saved_and_read(CLEAN, tmp_path / "a.jpg", format="PNG"), CLEAN)


def test_a_large_jpeg_is_decoded_at_a_fraction_of_its_size(tmp_path):
    for size, decoded in (((4096, 2048), (1024, 512)), ((4096, 2047), (4096, 2047))):
        Image.new("L", size, 77).save(tmp_path / "a.jpg")
        picture = read_picture(tmp_path / "a.jpg", detail=300)
        assert picture.size == decoded and picture.getextrema() == (77, 77)


@pytest.mark.parametrize("size", [(12_000, 12_000), (17_000, 17_000), (60_000, 60_000), (1, 10**7)])
def test_a_picture_past_the_limit_is_refused_from_its_header(tmp_path, size):
    (tmp_path / "a.png").write_bytes(png(*size, 8, b""))
    with pytest.raises(InputError, match="megapixels"):
        read_picture(tmp_path / "a.png")


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.webp", "a.bmp", "a.gif", "a.tif"])
def test_damage_is_named_and_never_a_crash(tmp_path, name):
    path = tmp_path / name
    CLEAN.save(path)
    content = path.read_bytes()
    path.write_bytes(content[: len(content) * 2 // 3])
    with pytest.raises(InputError, match=name):
        read_picture(path)
    rng = np.random.default_rng(0)
    for place in rng.integers(0, len(content), 60):
        path.write_bytes(content[:place] + rng.bytes(1) + content[place + 1 :])
        with contextlib.suppress(InputError):
            assert read_picture(path).mode in ("L", "RGB")


@pytest.mark.parametrize(("name", "dtype", "most"), [("a.png", np.uint16, 4095), ("a.tiff", np.int32, 255)])
def test_few_bits_in_a_deep_file_are_not_read_as_black(tmp_path, name, dtype, most):
    Image.fromarray(np.linspace(0, most, 64).reshape(8, 8).astype(dtype)).save(tmp_path / name)
    with pytest.raises(InputError, match=f"reach only {most}.*nearly black"):
        read_picture(tmp_path / name)


@pytest.mark.parametrize("value", [4000, 60000])
def test_a_colour_png_of_16_bits(tmp_path, value):
    chunks = (
        b"IHDR" + struct.pack(">2I5B", 1, 1, 16, 2, 0, 0, 0),
        b"IDAT" + zlib.compress(struct.pack(">B3H", 0, value, 0, 0)),
        b"IEND",
    )
    content = b"".join(struct.pack(">I", len(one) - 4) + one + struct.pack(">I", zlib.crc32(one)) for one in chunks)
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + content)
    with pytest.raises(InputError, match="nearly black") if value < 4096 else contextlib.nullcontext():
        assert read_picture(tmp_path / "a.png").getpixel((0, 0)) == (234, 0, 0)
