"""From a frame to a model's pixels, in the native library: what `Preprocess.fit` gives, several times faster."""

import ctypes
import functools
from typing import Any

import numpy as np

from adder_runtime.errors import InputError
from adder_runtime.library import library_path
from adder_runtime.preprocess import Pixels, Preprocess

_LAYOUT = [(name, ctypes.c_int32) for name in ("width", "height", "channels", "bgr")]


class _Frame(ctypes.Structure):
    _fields_ = (("pixels", ctypes.c_void_p), *_LAYOUT, ("row_bytes", ctypes.c_size_t))


class _Fit(ctypes.Structure):
    _fields_ = (*_LAYOUT, ("crop_fraction", ctypes.c_double))


def fit_frame(frame: Pixels, preprocess: Preprocess, bgr: bool = False) -> Pixels:
    """`frame` is uint8, as height x width, or with 1, 3 or 4 channels last. A fourth channel is ignored."""
    if frame.ndim == 2:
        frame = frame[..., None]
    if frame.dtype != np.uint8 or frame.ndim != 3 or frame.shape[2] not in (1, 3, 4):
        raise InputError(
            f"a frame is a uint8 array of height x width x 1, 3 or 4 channels, not {frame.dtype} of shape {frame.shape}"
        )
    height, width, channels = frame.shape
    if channels == 3 and frame.strides[2] == -1:  # frame[..., ::-1] is slow to copy, and needs no copy
        frame, bgr = frame[..., ::-1], not bgr
    if frame.strides[1:] != (channels, 1) or frame.strides[0] < width * channels:
        frame = frame.copy()
    fitted = np.empty((*preprocess.size, preprocess.channels), np.uint8)
    source = _Frame(frame.ctypes.data, width, height, channels, bgr, frame.strides[0])
    fit = _Fit(*preprocess.size[::-1], preprocess.channels, False, preprocess.crop_fraction)
    if problem := _native()(source, fit, fitted.ctypes.data):
        raise InputError(f"cannot use a frame of {height}x{width}: {problem.decode()}")
    return fitted


@functools.cache
def _native() -> Any:
    prototype = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.POINTER(_Frame), ctypes.POINTER(_Fit), ctypes.c_void_p)
    return prototype(("adderctl_fit_frame", ctypes.CDLL(library_path())))
