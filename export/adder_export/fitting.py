"""Fits one layer's integer form to what the float layer makes of the same inputs."""

from dataclasses import dataclass, replace

import numpy as np

from adder_export.grids import TOP_CODE, to_codes
from adder_export.integer_layers import integer_sums, narrowing_for
from adder_export.layer import Affine, Array, Layer, Narrowing
from adder_export.operators import Kind
from adder_export.running import run_layer
from adder_runtime.levels import search_range

SEARCH_VALUES = 1 << 19  # of a layer's output, for each trial of the range search


def _energy(values: Array) -> Array:
    """The sum of squares, by channel."""
    sums: Array = np.einsum("pc,pc->c", values, values).astype(np.float64)
    return sums


@dataclass(frozen=True)
class Fit:
    sums: Layer
    error: float  # root mean square, as a share of the layer's own variation


class LayerFitter:
    """Only `typical` inputs are used to correct each channel's mean and spread."""

    def __init__(self, layer: Layer, x: Array, grid: Affine, typical: bool) -> None:
        self.layer, self.grid, self.typical = layer, grid, typical
        self.codes = to_codes(x, Affine(grid.scale.astype(np.float32), grid.bias.astype(np.float32)))
        bare = Layer(layer.kind, Affine.of(layer.out_channels), layer.weights, layer.window, layer.group)
        self.target = run_layer(replace(bare, input_relu=layer.input_relu), x)

    def fit(self, bits: int) -> Fit:
        if (trained := self.layer.trained_levels) and trained.bits == bits:
            first, last = ((end - self.grid.bias[0]) / self.grid.scale[0] for end in (trained.low, trained.high))
            offset = int(np.clip(round(first), 0, TOP_CODE))
            # The layers after it were trained on its errors, so nothing is corrected.
            return self._measure(narrowing_for(bits, offset, offset + last - first), len(self.codes), correct=False)
        narrow = bits < 8 and self.layer.kind is Kind.ADDER
        return self._measure(self._search(bits) if narrow else Narrowing(), len(self.codes))

    def _measure(self, narrowing: Narrowing, count: int, correct: bool = True) -> Fit:
        sums = integer_sums(self.layer, self.grid, narrowing)
        estimate = run_layer(sums, self.codes[:count])
        target = self.target[: len(estimate)]
        # Rounding and clipping shift each channel's mean and shrink its spread; both are free to undo.
        means = [array.mean(0, dtype=np.float64) for array in (estimate, target)]
        estimate, target = estimate - means[0].astype(np.float32), target - means[1].astype(np.float32)
        own, wanted = _energy(estimate), _energy(target)
        enough = correct and self.typical and len(target) >= 64  # fewer values would fit noise
        gain = np.sqrt(np.divide(wanted, own, out=np.ones_like(own), where=own > 0)).clip(0.5, 2)
        if not enough or narrowing == Narrowing():
            gain = np.ones_like(gain)
        if enough:
            sums = replace(sums, output=sums.output.then(Affine(gain, means[1] - gain * means[0])))
        weight = self.layer.output.scale**2
        missed, variation = weight @ _energy(gain.astype(np.float32) * estimate - target), weight @ wanted
        return Fit(sums, float(np.sqrt(missed / variation)) if variation > 0 else 0.0)

    def _search(self, bits: int) -> Narrowing:
        count = max(1, SEARCH_VALUES * len(self.codes) // self.target.size)
        rest = float(np.median(to_codes(np.zeros(1), self.grid)))
        pads = any(self.layer.window.pads)

        def candidate(below: float, above: float) -> Narrowing:
            first, last = rest * (1 - below), rest + (TOP_CODE - rest) * above
            step = max((last - first) / (2**bits - 1), 1)
            if pads:  # zero stays on a level
                first = rest - step * min(round((rest - first) / step), rest // step)
            return narrowing_for(bits, round(first), round(first) + step * (2**bits - 1))

        return candidate(*search_range(lambda *ends: self._measure(candidate(*ends), count).error, rest > 0))
