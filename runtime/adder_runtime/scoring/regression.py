"""The error of a model that gives numbers: measurements, signals or pictures."""

import math

import numpy as np

from adder_runtime.errors import InputError
from adder_runtime.scoring.metric import Array, SummedMetric, flat, form_of

_LEAST_SQUARED_ERROR = 1e-20  # an exact answer would otherwise score infinity


class Regression(SummedMetric):
    """The mean absolute error, and the peak signal-to-noise ratio (PSNR), in which more is better.

    Pictures get the mean of their own ratios, as is usual in super-resolution. Other outputs get one ratio for all.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        """`shape` is that of one sample's output."""
        super().__init__()
        self._channels_last = form_of(shape) == "signal" and form_of(shape[::-1]) == "picture"
        self.form = "picture" if self._channels_last else form_of(shape)
        self.key, self.name, self.unit = (
            ("psnr", "PSNR", " dB") if self.form == "picture" else ("mean_error", "mean error", "")
        )
        self._low, self._high = math.inf, -math.inf
        self._white: int | None = None

    def add(self, output: Array, expected: Array) -> None:
        shaped = in_shape_of(output, expected)
        if shaped is None or not np.isfinite(shaped).all():
            raise InputError("the targets hold NaN or infinity, or do not have the output's shape")
        if self._white is None and shaped.any():
            self._white = _white(output, shaped) if self.form == "picture" else 1
        expected = shaped / np.float32(self._white) if self._white == 255 else shaped
        if self._channels_last:
            output, expected = (np.moveaxis(one, -1, 1) for one in (output, expected))
        errors = flat(output).astype(np.float64) - flat(expected)
        absolute, squared = np.abs(errors).mean(1), np.maximum(np.square(errors).mean(1), _LEAST_SQUARED_ERROR)
        self._low, self._high = min(self._low, float(expected.min())), max(self._high, float(expected.max()))
        self.worst.add(squared, absolute, "mean error {:.3g}", output, expected.astype(np.float32))
        self._add_terms(np.stack([absolute, squared, np.log10(squared)], 1))

    @property
    def peak(self) -> float:
        """1 for targets from 0 to 1, 255 for pictures from 0 to 255, and else the targets' range."""
        if self._low >= 0 and self._high <= 1:
            return 1
        if self.form == "picture" and self._low >= 0 and 16 < self._high <= 255:
            return 255
        return self._high - self._low or 1

    def _figures_of(self, sums: Array, samples: int) -> dict[str, float]:
        absolute, squared, logarithm = (sums / samples).tolist()
        noise = logarithm if self.form == "picture" else math.log10(max(squared, _LEAST_SQUARED_ERROR))
        return {"psnr": 20 * math.log10(self.peak) - 10 * noise, "mean_error": absolute}


def _white(output: Array, expected: Array) -> int:
    """What to divide targets by: pictures are saved as bytes, and most networks give them from 0 to 1."""
    level, saved = float(np.abs(output).mean()), float(expected.mean())
    return 255 if expected.dtype == np.uint8 and output.dtype.kind == "f" and level < saved / 16 else 1


def in_shape_of(output: Array, expected: Array) -> Array | None:
    """`expected` with the output's axes of length one, and a picture's channels where the output has them."""
    wanted = [side for side in output.shape[1:] if side != 1]
    for option in (expected, np.moveaxis(expected, -1, 1)) if expected.ndim == 4 else (expected,):
        if len(option) == len(output) and [side for side in option.shape[1:] if side != 1] == wanted:
            return option.reshape(output.shape)
    return None
