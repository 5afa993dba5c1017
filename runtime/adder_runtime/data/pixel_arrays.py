"""Arrays that hold pictures, in the orders of axes and the ranges that people use."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adder_runtime.data.npz import StoredArray, StoredRows
from adder_runtime.pictures import MAX_PICTURE_SIDE, check_sixteen_bits, on_white, to_eight_bits
from adder_runtime.preprocess import Pixels

_CHANNEL_COUNTS = (1, 3, 4)


def as_pixels(array: StoredArray) -> StoredRows:
    """Rows of uint8 HWC, or a ValueError that says why these are no pictures."""
    shape = array.shape
    planes = len(shape) == 4 and shape[1] in _CHANNEL_COUNTS
    if planes and shape[3] in _CHANNEL_COUNTS:
        raise ValueError(f"in images of shape {shape}, the channels could come first or last")
    sides = (*shape[2:], shape[1]) if planes else (*shape[1:], 1) if len(shape) == 3 else shape[1:]
    if len(sides) != 3 or sides[2] not in _CHANNEL_COUNTS or not math.prod(shape):
        raise ValueError(f"images must be N x H x W, N x H x W x C or N x C x H x W with 1, 3 or 4 channels: {shape}")
    if max(sides) > MAX_PICTURE_SIDE:
        raise ValueError(f"the limit for images is {MAX_PICTURE_SIDE:,} pixels a side: {shape}")
    return StoredRows(array, (*sides[:2], min(sides[2], 3)), partial(_to_pixels, planes=planes, white=_white(array)))


def _to_pixels(images: NDArray[Any], planes: bool, white: int) -> Pixels:
    pixels = to_eight_bits(images.transpose(0, 2, 3, 1) if planes else images.reshape(*images.shape[:3], -1), white)
    return on_white(pixels) if pixels.shape[3] == 4 else pixels


def _white(array: StoredArray) -> int:
    if array.dtype == np.uint8:
        return 255
    if array.dtype.kind not in "buif":
        raise ValueError(f"images must be numbers, not {array.dtype}")
    low, high, whole, brightest = np.inf, -np.inf, True, np.zeros(1)
    for batch in array.batches():
        brightest = batch if batch.max() > high else brightest
        low, high = np.minimum(low, batch.min()), np.maximum(high, batch.max())
        if not 0 <= low <= high < np.inf:
            break
        whole = whole and (high > 16 or bool((batch % 1 == 0).all()))
    if low >= 0 and high <= 1:
        return 1
    if low >= 0 and high <= 255 and (high > 16 or whole):
        return 255
    if array.dtype.kind == "u" and array.dtype.itemsize == 2:
        check_sixteen_bits(brightest)
        return 65535
    raise ValueError(f"its values run from {low:g} to {high:g}: give pixels from 0 to 255 or 0 to 1, not normalised")
