"""The grid that each tensor's codes stand on: `value = scale * code + bias`, by channel."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from adder_export.graph import layer_of
from adder_export.layer import NO_CLAMP, Affine, Array, Layer
from adder_export.operators import Kind
from adder_export.steps import Activate, Gate, Move, Steps

TOP_CODE, TOP_WEIGHT = 255, 127
DEVIATIONS_IN_RANGE = 10
# A single channel's extremes are poorly sampled, so its range is widened by this share at each end.
CHANNEL_MARGIN = 0.2
FEWEST_CODES = 48  # that a typical channel keeps, on a grid that was chosen for only one of its readers
GATE_TOLERANCE = 1e-3  # of a gate's range: where it moves by less, it counts as flat


@dataclass(frozen=True)
class Range:
    """By channel."""

    low: Array
    high: Array

    @classmethod
    def of(cls, channels_last: Array) -> Range:
        pixels = channels_last.reshape(-1, channels_last.shape[-1])
        return cls(pixels.min(0).astype(np.float64), pixels.max(0).astype(np.float64))

    @property
    def span(self) -> Array:
        span: Array = self.high - self.low
        return span

    def __or__(self, other: Range) -> Range:
        return Range(np.minimum(self.low, other.low), np.maximum(self.high, other.high))

    def widened_to(self, other: Range) -> Range:
        """A tensor that was never negative is taken to be rectified, and stays so."""
        both = self | other
        return Range(np.maximum(both.low, 0), both.high) if self.low.min() >= 0 else both

    def then(self, line: Affine) -> Range:
        return Range.of(np.array([self.low, self.high]) * line.scale + line.bias)


def to_codes(values: Array, grid: Affine) -> Array:
    codes: Array = np.clip(np.rint((values - grid.bias) / grid.scale), 0, TOP_CODE).astype(np.uint8)
    return codes


def open_ends(layer: Layer, grid: Affine) -> list[int]:
    """The ends of the layer's clamp, 0 and 1, that the grid passes by more than a step. Saturation does the others."""
    ends = (grid.bias + grid.scale < layer.clamp[0], grid.bias + (TOP_CODE - 1) * grid.scale > layer.clamp[1])
    return [end for end, passes in enumerate(ends) if passes.any()]


class GridChooser:
    """A weighted layer dictates the form of its input's grid. Scaling and moving leave codes as they are, so where
    they come between, the wish is handed back through them, and the layer before writes the right codes at once."""

    def __init__(
        self, graph: ir.Graph, steps: Steps, ranges: Mapping[ir.Value, Range], pixel_grids: Mapping[ir.Value, Affine]
    ) -> None:
        self.steps, self.ranges, self.pixel_grids = steps, ranges, pixel_grids
        self.gates = {step.inputs[1]: step for step in steps.values() if isinstance(step, Gate)}
        self.grids: dict[ir.Value, Affine] = {}
        for value in reversed(
            [*graph.initializers.values(), *graph.inputs, *(y for node in graph for y in node.outputs)]
        ):
            if value in ranges:
                self.grids[value] = self._choose(value)

    def _choose(self, value: ir.Value) -> Affine:
        readers = [layer for node, index in value.uses() if index == 0 and (layer := layer_of(node))]
        if value in self.gates:
            return self._for_gate(self.gates[value], self.ranges[value])
        if value in self.pixel_grids and all(layer.kind is not Kind.ADDER for layer in readers):
            return self.pixel_grids[value]
        if not any(layer.has_learned_weights or _pads(layer) for layer in readers):
            for grid in self._wishes(value):
                if self._suits(value, grid):
                    return grid
        return self._own(value, readers)

    def _wishes(self, value: ir.Value) -> Iterator[Affine]:
        for node, index in value.uses():
            layer, step = layer_of(node), self.steps.get(node)
            if (wanted := self.grids.get(node.outputs[0])) is None:
                continue
            if layer and (layer.only_scales or (_only_picks(layer) and len(value.uses()) == 1)):
                yield wanted.then(layer.output.inverse())
            elif isinstance(step, Move) and len(step.outputs) == 1 and all(x in self.ranges for x in step.inputs):
                widths = [len(self.ranges[x].low) for x in step.inputs]
                numbers = np.split(np.arange(sum(widths)), np.cumsum(widths)[:-1])
                (sources,) = step.sources(numbers)
                if sources.size == sum(widths):
                    yield wanted.take((np.argsort(sources.ravel()) // sources.shape[1])[numbers[index]])

    def _suits(self, value: ir.Value, grid: Affine) -> bool:
        source = layer_of(value.producer()) if value.index() == 0 else None
        if source and len(open_ends(source, grid)) > source.can_activate:
            return False
        if len(value.uses()) == 1:
            return True
        seen = self.ranges[value]  # the other readers need all of it, and finely enough
        codes = seen.then(grid.inverse())
        covers = codes.low.min() >= -1 and codes.high.max() <= TOP_CODE + 1
        return bool(covers and FEWEST_CODES * np.linalg.norm(grid.scale) <= np.linalg.norm(seen.span))

    def _own(self, value: ir.Value, readers: list[Layer]) -> Affine:
        """One grid for each group of channels that an adder layer sums over. A convolution can take one for each
        channel, but then its weights absorb the differences and lose precision, so it gets a compromise."""
        seen, bounds, pads = self.ranges[value], self._bounds(value), any(map(_pads, readers))
        weighted = [layer for layer in readers if layer.has_learned_weights]
        groups = math.gcd(len(seen.low), *(layer.group for layer in weighted))
        shared = _covering(seen, groups, bounds)
        if groups == len(seen.low) or any(layer.kind is Kind.ADDER for layer in weighted):
            return _grid(shared, pads)
        own, whole = _covering(seen, len(seen.low), bounds), shared.span
        options = [shared]
        for share in (0.4, 0.7):
            span = np.minimum(own.span, whole) ** share * whole ** (1 - share)
            low = np.clip(own.low - (span - own.span) / 2, shared.low, shared.high - span)
            options.append(Range(low, low + span))
        grids = [_grid(option, pads) for option in options]
        return min(grids, key=lambda grid: sum(_noise(layer, grid, seen) for layer in weighted))

    def _bounds(self, value: ir.Value) -> tuple[float, float]:
        """That the values cannot pass."""
        node = value.producer()
        source, step = layer_of(node), node and self.steps.get(node)
        floor, ceiling = source.clamp if source and value.index() == 0 else NO_CLAMP
        if isinstance(step, Activate):
            floor = step.activation.floor
        return max(floor, 0) if self.ranges[value].low.min() == 0 else floor, ceiling  # rectified further up

    def _for_gate(self, gate: Gate, seen: Range) -> Affine:
        """One table serves all channels. It leaves out the ends where the gate is flat."""
        floor, ceiling = self._bounds(gate.inputs[1])
        points = np.linspace(max(seen.low.min(), floor), min(seen.high.max(), ceiling), 4 * TOP_CODE)
        values = gate.formula(points)
        left, right = (np.abs(values - end) > GATE_TOLERANCE * np.ptp(values) for end in values[[0, -1]])
        if len(gate.inputs[1].uses()) == 1 and left.any() and right.any():
            points = points[np.flatnonzero(left)[0] - 1 : np.flatnonzero(right)[-1] + 2]
        return Affine.of(len(seen.low), _step(points[0], points[-1]), points[0])


def _covering(seen: Range, groups: int, bounds: tuple[float, float]) -> Range:
    low, high = (
        np.repeat(extreme(bound.reshape(groups, -1), axis=1), len(bound) // groups)
        for extreme, bound in ((np.min, seen.low), (np.max, seen.high))
    )
    span = high - low
    # A channel that never moved during calibration may yet.
    margin = np.where(span > 0, span * CHANNEL_MARGIN * (groups > 1), span.max() or 1)
    return Range(np.maximum(low - margin, bounds[0]), np.minimum(high + margin, bounds[1]))


def _grid(covered: Range, holds_zero: bool) -> Affine:
    if not holds_zero:
        return Affine(_step(covered.low, covered.high), covered.low)
    step = _step(low := np.minimum(covered.low, 0), np.maximum(covered.high, 0))
    return Affine(step, np.round(low / step) * step)


def _noise(layer: Layer, grid: Affine, seen: Range) -> float:
    """What rounding its inputs and its weights adds to a convolution's outputs, as a share of their variance."""
    assert layer.weights is not None
    weights = layer.weights.reshape(layer.group, layer.out_channels // layer.group, -1, layer.weights.shape[3])
    squares, largest = np.einsum("gotc,gotc->goc", weights, weights), np.abs(weights).max(2)
    steps, deviations = (part.reshape(layer.group, 1, -1) for part in (grid.scale, seen.span / DEVIATIONS_IN_RANGE))
    weight_steps = (largest * steps).max(2) / TOP_WEIGHT
    of_weights = weight_steps**2 * weights.shape[2] * ((deviations / steps) ** 2).sum(2)
    return float((((squares * steps**2).sum(2) + of_weights) / ((squares * deviations**2).sum(2) + 1e-30)).mean())


def _step(low: Array, high: Array) -> Array:
    step: Array = np.maximum(high - low, 1e-6 * np.maximum(np.abs(low), np.abs(high)) + 1e-20) / TOP_CODE
    return step


def _pads(layer: Layer) -> bool:
    return any(layer.window.pads) and layer.kind is not Kind.MAX


def _only_picks(layer: Layer) -> bool:
    """Max pooling with nothing but a positive scale fused into it."""
    return (
        layer.kind is Kind.MAX and bool((layer.output.scale > 0).all()) and not (layer.residual_weights or layer.branch)
    )
