"""The few values that a low-bit adder layer's inputs and weights share. Fine-tuning and the quantizer both use them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

BITS = range(4, 9)


@dataclass(frozen=True)
class Levels:
    """`low + step * code`, for codes of `bits` bits. The methods take numpy arrays and PyTorch tensors alike."""

    low: Any
    step: Any
    bits: int

    @classmethod
    def parse(cls, parts: Any) -> "Levels":
        """From a file's three numbers. Raises ValueError or TypeError."""
        low, step, bits = parts
        if not (math.isfinite(low) and 0 < step < math.inf and bits in BITS):
            raise ValueError(f"{parts} are no levels")
        return cls(float(low), float(step), int(bits))

    @property
    def high(self) -> Any:
        return self.low + self.step * (2**self.bits - 1)

    def codes(self, values: Any) -> Any:
        return ((values - self.low) / self.step).round().clip(0, 2**self.bits - 1)

    def nearest(self, values: Any) -> Any:
        return self.low + self.step * self.codes(values)


def search_range(error: Callable[[float, float], float], signed: bool) -> tuple[float, float]:
    """The shares of the range below and above zero to keep. Each end moves in turn while `error` of the two falls."""
    ends, best = [1.0, 1.0], error(1, 1)
    for factor in (0.7, 0.85, 1 / 0.85, 0.93, 1 / 0.93):
        for end in (1, 0) if signed else (1,):
            while 0.02 < (share := ends[end] * factor) <= 1:
                trial = [share if index == end else kept for index, kept in enumerate(ends)]
                if not (found := error(*trial)) < best:
                    break
                ends, best = trial, found
    return ends[0], ends[1]
