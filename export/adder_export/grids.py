"""Which tensors become bytes, and the grid that each one's codes stand on: `value = scale * code + bias`."""

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from adder_export.graph import attribute, is_standard, layer_of
from adder_export.layer import NO_CLAMP, Affine, Array, Layer
from adder_export.operators import Kind

TOP_CODE = 255
# A single channel's extremes are poorly sampled, so its range is widened by this share at each end.
CHANNEL_MARGIN = 0.2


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


def moves_codes(node: ir.Node) -> bool:
    """A standard operator on channels-last tensors that only copies values."""
    if is_standard(node, "Concat", "Split"):
        return bool(attribute(node, "axis") == 3)
    return is_standard(node, "Resize") and attribute(node, "mode", "nearest") == "nearest"


def moved_inputs(node: ir.Node) -> list[ir.Value]:
    return [value for value in (node.inputs if node.op_type == "Concat" else node.inputs[:1]) if value]


def byte_tensors(graph: ir.Graph, float_layers: Collection[ir.Node]) -> set[ir.Value]:
    """The tensors that nothing needs in float."""
    accepting: set[ir.Node] = set()
    tensors: set[ir.Value] = set()
    for node in reversed(graph):
        if all(not value.is_graph_output() and accepting.issuperset(value.consumers()) for value in node.outputs):
            tensors.update(node.outputs)
        if layer_of(node):
            accepts = node not in float_layers
        else:
            accepts = moves_codes(node) and node.outputs[0] in tensors and _keeps_channels(node)
        if accepts:
            accepting.add(node)
    return tensors


def _keeps_channels(node: ir.Node) -> bool:
    shapes = [value.shape for value in (*moved_inputs(node), *node.outputs)]
    if not all(shape is not None and len(shape) == 4 and isinstance(shape[3], int) for shape in shapes):
        return False
    return node.op_type != "Resize" or len({shape[3] for shape in shapes if shape}) == 1


def choose_grid(value: ir.Value, seen: Range) -> Affine:
    """One grid for each group of channels that a reader sums over, holding zero exactly if a reader pads."""
    channels, readers, source = len(seen.low), _window_readers(value), layer_of(value.producer())
    if source and source.byte_input and all(layer.kind is not Kind.ADDER for layer in readers):
        return source.output  # pixels, which are codes already
    groups = math.gcd(channels, *(layer.group for layer in readers if layer.has_learned_weights))
    low, high = (
        np.repeat(extreme(bound.reshape(groups, -1), axis=1), channels // groups)
        for extreme, bound in ((np.min, seen.low), (np.max, seen.high))
    )
    floor, ceiling = source.clamp if source and value.index() == 0 else NO_CLAMP
    if seen.low.min() == 0:  # rectified further up
        floor = max(floor, 0)
    span = high - low
    # A channel that never moved during calibration may yet.
    margin = np.where(span > 0, span * CHANNEL_MARGIN * (groups > 1), span.max() or 1)
    low, high = np.maximum(low - margin, floor), np.minimum(high + margin, ceiling)
    pads = any(any(layer.window.pads) and layer.kind is not Kind.MAX for layer in readers)
    if pads:
        low, high = np.minimum(low, 0), np.maximum(high, 0)
    step = np.maximum(high - low, 1e-6 * np.maximum(np.abs(low), np.abs(high)) + 1e-20) / TOP_CODE
    return Affine(step, np.round(low / step) * step if pads else low)


def _window_readers(value: ir.Value) -> list[Layer]:
    """The layers that take `value` as their input, directly or through operators that keep its grid."""
    readers = []
    for node, index in value.uses():
        layer = layer_of(node)
        if layer and index == 0:
            readers.append(layer)
        if index == 0 and (_only_picks(layer) if layer else is_standard(node, "Resize")):
            readers += _window_readers(node.outputs[0])
    return readers


def _only_picks(layer: Layer) -> bool:
    """Max pooling with nothing fused into it."""
    return layer.kind is Kind.MAX and layer.output.is_identity and not layer.residual_weights


def to_codes(values: Array, grid: Affine) -> Array:
    codes: Array = np.clip(np.rint((values - grid.bias) / grid.scale), 0, TOP_CODE).astype(np.uint8)
    return codes
