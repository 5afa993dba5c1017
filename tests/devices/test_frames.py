"""The native crop and resize: Pillow's bytes, on every instruction set, touching nothing outside its buffers."""

import ctypes
import mmap

import numpy as np
import pytest
from PIL import Image

from adder_runtime import InputError, Preprocess
from adder_runtime.frames import fit_frame
from adder_runtime.library import available_kernels


def guarded(shape, at_end):
    """An array that touches a page which faults."""
    size, page = int(np.prod(shape)), mmap.PAGESIZE
    usable = -(-size // page) * page
    memory = np.frombuffer(mmap.mmap(-1, usable + 2 * page), np.uint8)
    for start in (0, page + usable):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + start), ctypes.c_size_t(page), 0) == 0
    start = page + (usable - size if at_end else 0)
    return memory[start : start + size].reshape(shape)


def random_case(random):
    def side(most):
        return int(random.choice([1, 2, 15, 16, 17, 63, 64, 65, *random.integers(1, most, 8)]))

    channels, crop = random.choice([1, 3]), random.choice([1, 1, 0.875, 0.95, random.uniform(0.01, 1)])
    preprocess = Preprocess((0,) * channels, (1,) * channels, (side(100), side(100)), float(crop))
    size = preprocess.size if random.random() < 0.15 else (side(300), side(300))
    frame = random.integers(0, 256, (*size, random.choice([1, 3, 4])), np.uint8)
    return preprocess, frame if random.random() < 0.8 else frame // 128 * 255


def by_pillow(frame, preprocess):
    picture = Image.fromarray(frame[..., 0] if frame.shape[2] == 1 else frame[..., :3]).convert(preprocess.mode)
    (height, width), (rows, columns) = frame.shape[:2], preprocess.size
    scale = min(height / rows, width / columns) * preprocess.crop_fraction
    left, top = max((width - columns * scale) / 2, 0), max((height - rows * scale) / 2, 0)
    picture = picture.resize((columns, height), Image.Resampling.BILINEAR, (left, 0, width - left, height))
    picture = picture.resize((columns, rows), Image.Resampling.BILINEAR, (0, top, columns, height - top))
    return np.asarray(picture).reshape(rows, columns, -1)


@pytest.mark.parametrize("kernel", available_kernels())
def test_every_frame_gives_pillows_bytes(kernel, monkeypatch):
    monkeypatch.setenv("ADDERCTL_KERNEL", kernel)
    random = np.random.default_rng(0)
    for case in range(150):
        preprocess, frame = random_case(random)
        expected, bgr, given = by_pillow(frame, preprocess), bool(case % 3 == 0), guarded(frame.shape, case % 2)
        given[:] = frame
        if bgr:
            given[..., :3] = frame[..., :3][..., ::-1]
        with monkeypatch.context() as patch:
            patch.setattr(np, "empty", lambda shape, _, at_end=case % 2: guarded(shape, at_end))
            fitted = fit_frame(given, preprocess, bgr)
        np.testing.assert_array_equal(fitted, expected, f"case {case}: {frame.shape} to {preprocess}")


@pytest.mark.parametrize("size", [(1, 65535), (65535, 2), (1080, 1920)])
@pytest.mark.parametrize("out", [(1, 1), (224, 224), (1, 500)])
def test_extreme_sizes(size, out):
    frame = np.random.default_rng(1).integers(250, 256, (*size, 3), np.uint8)
    preprocess = Preprocess((0,) * 3, (1,) * 3, out)
    np.testing.assert_array_equal(fit_frame(frame, preprocess), by_pillow(frame, preprocess))


def test_views_are_read_as_numpy_shows_them():
    frame, preprocess = np.random.default_rng(2).integers(0, 256, (40, 60, 3), np.uint8), Preprocess((0,), (1,), (9, 9))
    views = frame[5:, 7:50], frame[::2], frame[::-1], frame[:, ::-1], frame[..., ::-1], frame.swapaxes(0, 1)
    for view in (*views, frame[..., :1], np.broadcast_to(frame[0], frame.shape)):
        np.testing.assert_array_equal(fit_frame(view, preprocess), by_pillow(view, preprocess))


def test_a_side_past_the_limit_is_refused():
    with pytest.raises(InputError, match="1 to 65535"):
        fit_frame(np.zeros((1, 65536), np.uint8), Preprocess((0,), (1,), (9, 9)))
