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

TOP_CODE = 255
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
    def of(cls, channels_last: Array) -> "Range":
        pixels = channels_last.reshape(-1, channels_last.shape[-1])
        return cls(pixels.min(0).astype(np.float64), pixels.max(0).astype(np.float64))

    def __or__(self, other: "Range") -> "Range":
        return Range(np.minimum(self.low, other.low), np.maximum(self.high, other.high))

    def widened_to(self, other: "Range") -> "Range":
        """A tensor that was never negative is taken to be rectified, and stays so."""
        both = self | other
        return Range(np.maximum(both.low, 0), both.high) if self.low.min() >= 0 else both

    def then(self, line: Affine) -> "Range":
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

    def __init__(self, graph: ir.Graph, steps: Steps, ranges: Mapping[ir.Value, Range]) -> None:
        self.steps, self.ranges = steps, ranges
        self.gates = {step.inputs[1]: step for step in steps.values() if isinstance(step, Gate)}
        self.grids: dict[ir.Value, Affine] = {}
        for value in reversed(
            [*graph.initializers.values(), *graph.inputs, *(y for node in graph for y in node.outputs)]
        ):
            if value in ranges:
                self.grids[value] = self._choose(value)

    def _choose(self, value: ir.Value) -> Affine:
        readers = [layer for node, index in value.uses() if index == 0 and (layer := layer_of(node))]
        source = layer_of(value.producer())
        if value in self.gates:
            return self._for_gate(self.gates[value], self.ranges[value])
        if source and source.byte_input and all(layer.kind is not Kind.ADDER for layer in readers):
            return source.output  # pixels, which are codes already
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
                yield wanted.take((np.argsort(sources.ravel()) // sources.shape[1])[numbers[index]])

    def _suits(self, value: ir.Value, grid: Affine) -> bool:
        source = layer_of(value.producer()) if value.index() == 0 else None
        if source and len(open_ends(source, grid)) > source.can_activate:
            return False
        span = self.ranges[value].high - self.ranges[value].low
        return len(value.uses()) == 1 or bool(FEWEST_CODES * np.linalg.norm(grid.scale) <= np.linalg.norm(span))

    def _own(self, value: ir.Value, readers: list[Layer]) -> Affine:
        """One grid for each group of channels that a reader sums over, holding zero exactly if a reader pads."""
        seen, (floor, ceiling) = self.ranges[value], self._bounds(value)
        channels = len(seen.low)
        groups = math.gcd(channels, *(layer.group for layer in readers if layer.has_learned_weights))
        low, high = (
            np.repeat(extreme(bound.reshape(groups, -1), axis=1), channels // groups)
            for extreme, bound in ((np.min, seen.low), (np.max, seen.high))
        )
        span = high - low
        # A channel that never moved during calibration may yet.
        margin = np.where(span > 0, span * CHANNEL_MARGIN * (groups > 1), span.max() or 1)
        low, high = np.maximum(low - margin, floor), np.minimum(high + margin, ceiling)
        if pads := any(map(_pads, readers)):
            low, high = np.minimum(low, 0), np.maximum(high, 0)
        step = _step(low, high)
        return Affine(step, np.round(low / step) * step if pads else low)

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
