"""Random changes to training samples."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from PIL import Image

from adder_runtime.preprocess import Pixels, Preprocess

ASPECT_LIMIT = 4 / 3


def shift(pixels: Pixels, most: int, random: np.random.Generator) -> Pixels:
    """Move each NHWC picture by up to `most` pixels on each axis, filling with black."""
    count, *shape = pixels.shape
    padded = np.pad(pixels, ((0, 0), (most, most), (most, most), (0, 0)))
    rows, columns = random.integers(2 * most + 1, size=(2, count))
    windows = sliding_window_view(padded, (1, *shape))
    moved: Pixels = windows[np.arange(count), rows, columns, 0, 0]
    return moved


def shift_in_time(samples: NDArray[np.float32], most: int, random: np.random.Generator) -> NDArray[np.float32]:
    """Move each sample by up to `most` steps along its longest axis, repeating the value at the end."""
    axis = samples.ndim - 1 - int(np.argmax(samples.shape[:0:-1]))
    steps = np.arange(samples.shape[axis])
    moves = random.integers(-most, most + 1, len(samples))
    return np.stack([one.take(steps + move, axis - 1, mode="clip") for one, move in zip(samples, moves, strict=True)])


def flip(pixels: Pixels, random: np.random.Generator) -> Pixels:
    """Mirror about half of the NHWC pictures."""
    mirrored = random.random(len(pixels)) < 0.5
    pixels = pixels.copy()
    pixels[mirrored] = pixels[mirrored, :, ::-1]
    return pixels


def random_resize(
    picture: Image.Image, preprocess: Preprocess, random: np.random.Generator, smallest: float = 0.08
) -> Pixels:
    """ImageNet's augmentation: a box of random shape and at least this share of the area, at the model's size."""
    for _ in range(10):
        area = picture.width * picture.height * random.uniform(smallest, 1)
        aspect = ASPECT_LIMIT ** random.uniform(-1, 1) * preprocess.size[1] / preprocess.size[0]
        width, height = math.sqrt(area * aspect), math.sqrt(area / aspect)
        if width <= picture.width and height <= picture.height:
            left, top = random.uniform(0, picture.width - width), random.uniform(0, picture.height - height)
            box = (left, top, left + width, top + height)
            resized = picture.convert(preprocess.mode).resize(preprocess.size[::-1], Image.Resampling.BILINEAR, box)
            return np.asarray(resized).reshape(*preprocess.size, preprocess.channels)
    return preprocess.fit(picture)
