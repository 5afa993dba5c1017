"""Fits one layer's integer form to what the float layer makes of the same inputs."""

from dataclasses import dataclass, replace

import numpy as np

from adder_export.graph import TO_CHANNELS_FIRST, TO_CHANNELS_LAST
from adder_export.grids import TOP_CODE, to_codes
from adder_export.integer_layers import adder_levels, integer_sums, narrowing_for
from adder_export.layer import Affine, Array, Layer, Narrowing
from adder_export.operators import Kind
from adder_export.running import run_layer
from adder_runtime.levels import Levels, search_range

SEARCH_VALUES = 1 << 19  # of a layer's output, for each trial of the range search
FEW, MANY = 8, 64  # values of a channel: the least that a large error, or a small one, is corrected from


def _energy(values: Array) -> Array:
    """The sum of squares, by channel."""
    sums: Array = np.einsum("pc,pc->c", values, values).astype(np.float64)
    return sums


@dataclass(frozen=True)
class Precision:
    """Of an adder layer. With `four_levels` its weights take only four of the inputs' codes, and so 2 bits each."""

    bits: int = 8
    four_levels: bool = False

    def raised(self) -> Precision:
        return Precision(self.bits if self.four_levels else 8)


@dataclass(frozen=True)
class Fit:
    sums: Layer
    error: float  # root mean square, as a share of the layer's own variation
    precision: Precision


class LayerFitter:
    """At 8 bits, only `typical` inputs are used to correct each channel's mean."""

    def __init__(self, layer: Layer, x: Array, grid: Affine, typical: bool) -> None:
        self.layer, self.x, self.grid, self.typical = layer, x, grid, typical
        self.codes = to_codes(x, Affine(grid.scale.astype(np.float32), grid.bias.astype(np.float32)))
        bare = Layer(layer.kind, Affine.of(layer.out_channels), layer.weights, layer.window, layer.group)
        self.target = run_layer(replace(bare, input_relu=layer.input_relu), x)

    def as_trained(self, trained: Levels) -> Fit:
        """The layers after it were trained on its errors, so nothing is corrected."""
        first, last = ((end - self.grid.bias[0]) / self.grid.scale[0] for end in (trained.low, trained.high))
        offset = int(np.clip(round(first), 0, TOP_CODE))
        sums = integer_sums(self.layer, self.grid, narrowing_for(trained.bits, offset, offset + last - first))
        return Fit(*self._measure(sums, correct=False), Precision(trained.bits, bool(trained.weight_codes)))

    def fit(self, precision: Precision) -> Fit:
        precision = precision if self.layer.kind is Kind.ADDER else Precision()
        narrowing = self._search(precision.bits) if precision.bits < 8 else Narrowing()
        sums = integer_sums(self.layer, self.grid, narrowing, slides=len(self.target) > len(self.x))
        if precision.four_levels and not sums.weight_levels:
            sums = integer_sums(self._on_four_levels(narrowing), self.grid, narrowing)
        if precision == Precision():
            return Fit(*self._measure(sums, correct=self.typical and len(self.target) >= MANY), precision)
        return Fit(*self._measure(sums, correct=len(self.target) >= FEW, rescale=len(self.target) >= MANY), precision)

    def _on_four_levels(self, narrowing: Narrowing) -> Layer:
        import torch  # which takes seconds, and which no other precision needs

        from adder.weight_levels import round_to_levels, sample_patches

        layer, window = self.layer, self.layer.window
        assert layer.weights is not None
        levels = adder_levels(layer, self.grid, narrowing)
        by_group = (part.ravel()[:: layer.out_channels // layer.group] for part in (levels.low, levels.step))
        low, step = (np.repeat(part, layer.in_channels // layer.group).astype(np.float32) for part in by_group)
        x = (np.pad(self.x, ((0, 0), window.pads[0::2], window.pads[1::2], (0, 0))) - low) / step
        planes = torch.from_numpy(x).permute(TO_CHANNELS_FIRST)
        patches = sample_patches(planes, window.kernel_shape, window.strides, window.dilations)
        weights = torch.from_numpy((layer.weights - levels.low) / levels.step).permute(TO_CHANNELS_FIRST)
        _, codes = round_to_levels(patches, weights.flatten(1), 2**narrowing.bits - 1)
        return replace(
            layer, weights=levels.low + levels.step * codes.view(weights.shape).permute(TO_CHANNELS_LAST).numpy()
        )

    def _measure(
        self, sums: Layer, correct: bool, rescale: bool = False, count: int | None = None
    ) -> tuple[Layer, float]:
        """Rounding and clipping shift each channel's mean and shrink its spread; both are free to undo."""
        estimate = run_layer(sums, self.codes[:count])
        target = self.target[: len(estimate)]
        means = [array.mean(0, dtype=np.float64) for array in (estimate, target)]
        estimate, target = estimate - means[0].astype(np.float32), target - means[1].astype(np.float32)
        own, wanted = _energy(estimate), _energy(target)
        gain = np.sqrt(np.divide(wanted, own, out=np.ones_like(own), where=rescale & (own > 0))).clip(0.5, 2)
        if correct:
            sums = replace(sums, output=sums.output.then(Affine(gain, means[1] - gain * means[0])))
        weight = self.layer.output.scale**2
        missed, variation = weight @ _energy(gain.astype(np.float32) * estimate - target), weight @ wanted
        return sums, float(np.sqrt(missed / variation)) if variation > 0 else 0.0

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

        def error(below: float, above: float) -> float:
            sums = integer_sums(self.layer, self.grid, candidate(below, above))
            return self._measure(sums, correct=False, rescale=len(self.target) >= MANY, count=count)[1]

        return candidate(*search_range(error, rest > 0))
