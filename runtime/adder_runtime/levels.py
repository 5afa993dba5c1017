"""The few values that a low-bit adder layer's inputs and weights share. Fine-tuning and the quantizer both use them."""

import math
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from adder_runtime.errors import InputError

BITS = range(4, 9)
WEIGHT_LEVELS = 4
SLIVER = 0.015  # of the 2-bit weights and of their work, which may have 8 bits instead
FEWEST_PEAKS = 20  # of samples, to tell a rare one


def check_bits(bits: int | None, weight_bits: int | None) -> None:
    if bits is not None and bits not in BITS:
        raise InputError(f"bits must be from {BITS[0]} to {BITS[-1]}, not {bits}")
    if weight_bits not in (None, 2, *([bits] if bits else BITS)):
        raise InputError(f"adder weights have 2 bits, or as many as their inputs, not {weight_bits}")


@dataclass(frozen=True)
class Levels:
    """`low + step * code`, for codes of `bits` bits. The methods take numpy arrays and PyTorch tensors alike.

    A layer with 2-bit weights has `weight_codes`: the four codes that its weights may take, from 0 to the top one.
    """

    low: Any
    step: Any
    bits: int
    weight_codes: tuple[int, ...] = ()

    @classmethod
    def parse(cls, numbers: Any) -> Levels:
        """From what `numbers` gave. Raises ValueError or TypeError."""
        low, step, bits, *codes = numbers
        valid = math.isfinite(low) and 0 < step < math.inf and bits in BITS and len(codes) in (0, WEIGHT_LEVELS)
        if not valid or (codes and codes != [0, *sorted(map(int, codes))[1:-1], 2**bits - 1]):
            raise ValueError(f"{numbers} are no levels")
        return cls(float(low), float(step), int(bits), tuple(map(int, codes)))

    def numbers(self) -> tuple[float, ...]:
        """As state dicts and files hold them."""
        return tuple(map(float, (self.low, self.step, self.bits, *self.weight_codes)))

    @property
    def high(self) -> Any:
        return self.low + self.step * (2**self.bits - 1)

    def codes(self, values: Any) -> Any:
        return ((values - self.low) / self.step).round().clip(0, 2**self.bits - 1)

    def nearest(self, values: Any) -> Any:
        return self.low + self.step * self.codes(values)

    def weight_codes_of(self, weights: Any) -> Any:
        """The nearest code that a weight may take."""
        if not self.weight_codes:
            return self.codes(weights)
        position, codes = (weights - self.low) / self.step, self.weight_codes
        return sum((position > (below + above) / 2) * (above - below) for below, above in pairwise(codes))


@dataclass(frozen=True)
class Rounding:
    """The `error` that four levels cause in a layer of so many weights and output pixels."""

    error: float
    weights: int
    pixels: int


def cheap_to_mend[Key](layers: Mapping[Key, Rounding]) -> Iterator[Key]:
    """Layers with more than the usual error, which together hold only a sliver of the weights and of the work."""
    weights = sum(layer.weights for layer in layers.values())
    work = sum(layer.weights * layer.pixels for layer in layers.values())
    costs = {key: layer.weights * max(1 / weights, layer.pixels / work) for key, layer in layers.items()}
    usual, spent = statistics.median([layer.error for layer in layers.values()] or [0]), 0.0
    for key in sorted(layers, key=lambda key: -(layers[key].error ** 2) / costs[key]):
        if layers[key].error > usual and spent + costs[key] <= SLIVER:
            spent += costs[key]
            yield key


def usual_reach(peaks: Sequence[float]) -> float:
    """The size past which a sample's largest value is a rare peak: twice what nine samples in ten stay under.

    Some pretrained networks answer one picture in fifty with values ten times the usual, which decide nothing.
    """
    return (len(peaks) >= FEWEST_PEAKS and 2 * statistics.quantiles(peaks, n=10)[-1]) or math.inf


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
