"""The channels-last counterparts of a graph's tensors. A sequence is an image of one row, and a vector of one pixel."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from adder_export.graph import (
    TO_CHANNELS_FIRST,
    TO_CHANNELS_LAST,
    Builder,
    Dimension,
    attribute,
    dimensions,
    is_standard,
    new_value,
    operands,
)
from adder_export.layer import Layer

Lowered = Sequence[ir.Value] | None


class Declined(Exception):
    """Why a rule leaves a node as it is. The words go into the file, and `inspect` shows them."""


def on_both_axes[Item](by_axis: Sequence[Item], neutral: Item) -> tuple[Item, ...]:
    return (neutral, neutral, *by_axis)[-2:]


def on_four_sides(pads: Sequence[int]) -> tuple[int, ...]:
    middle = len(pads) // 2
    return (*on_both_axes(pads[:middle], 0), *on_both_axes(pads[middle:], 0))


def as_planes[Item](shape: Sequence[Item], neutral: Item) -> tuple[Item, ...]:
    """Batch, channels, height and width."""
    return (*shape[:2], *on_both_axes(shape[2:], neutral))


def image_shape(value: ir.Value) -> tuple[Dimension, ...]:
    """Channels last. It is empty for a tensor that is no batch of images, sequences or vectors."""
    shape = dimensions(value)
    if value.dtype != ir.DataType.FLOAT or len(shape) not in (2, 3, 4) or not isinstance(shape[1], int):
        return ()
    return tuple(as_planes(shape, 1)[axis] for axis in TO_CHANNELS_LAST)


def same_shape(a: Sequence[Dimension], b: Sequence[Dimension]) -> bool:
    return all(isinstance(size, int) or size.value is not None for size in a) and tuple(a) == tuple(b)


def channels_of(value: ir.Value) -> int:
    return int(dimensions(value)[1])  # type: ignore[arg-type]


def used_outputs(node: ir.Node) -> list[ir.Value]:
    return [node.outputs[0], *(value for value in node.outputs[1:] if value.uses() or value.is_graph_output())]


class Layout:
    def __init__(self, graph: ir.Graph) -> None:
        self.build = Builder(graph)
        self.counterparts: dict[ir.Value, ir.Value] = {}
        # A flattened image has no counterpart, but a linear layer can read the image as one window.
        self.flattened: dict[ir.Value, ir.Value] = {}
        # Nor has an image with zeros around it, but a convolution can pad the bare one.
        self.padded: dict[ir.Value, tuple[ir.Value, tuple[int, ...]]] = {}

    def turn_back(self, counterpart: ir.Value, shape: Sequence[Dimension]) -> ir.Value:
        if len(shape) == 2:
            result = self.build.op("Flatten", counterpart)
        elif all(size == 1 for size in shape[2:]):
            result = self.build.reshape(counterpart, *shape[1:], batch=shape[0])
        else:
            result = self.build.transpose(counterpart, TO_CHANNELS_FIRST)
            if len(shape) == 3:
                result = self.build.op("Squeeze", result, self.build.constant([2], np.int64))
        result.shape = ir.Shape(shape)
        self.counterparts[result] = counterpart
        return result

    def channels_last(self, value: ir.Value) -> ir.Value:
        if value not in self.counterparts:
            self.counterparts[value] = self._turned(value)
        return self.counterparts[value]

    def _turned(self, value: ir.Value) -> ir.Value:
        batch, height, width, channels = shape = image_shape(value)
        if (height, width) == (1, 1):
            while (node := value.producer()) and is_standard(node, "Reshape", "Flatten"):
                value = operands(node)[0]
            return self.build.reshape(value, 1, 1, channels, batch=batch)
        node = value.producer()
        if node and is_standard(node, "Unsqueeze") and same_shape(image_shape(operands(node)[0]), shape):
            return self.channels_last(operands(node)[0])
        if node and is_standard(node, "Transpose") and tuple(attribute(node, "perm", ())) == (0, 2, 1):
            return self.build.op("Unsqueeze", operands(node)[0], self.build.constant([1], np.int64), shape=shape)
        if len(dimensions(value)) == 3:
            row = self.build.constant([2], np.int64)
            value = self.build.op("Unsqueeze", value, row, shape=(batch, channels, 1, width))
        return self.build.transpose(value, TO_CHANNELS_LAST)

    def has_any(self, values: Sequence[ir.Value | None]) -> bool:
        """Cheap operators are not worth a change of layout."""
        return any(value in self.counterparts for value in values)

    def emit(
        self, node: ir.Node, layer: Layer, *inputs: ir.Value, shape: Sequence[Dimension] = ()
    ) -> Sequence[ir.Value]:
        numbers = (layer.weights, layer.output.scale, layer.output.bias)
        if not all(array is None or np.isfinite(array).all() for array in numbers):
            raise Declined("its constants are not all finite")
        return self.build.layer(layer, inputs, shape or image_shape(node.outputs[0]), node.name)

    def copy(self, node: ir.Node, inputs: Sequence[ir.Value | None], **changes: Any) -> Lowered:
        outputs = [new_value(image_shape(value)) for value in node.outputs]
        self.build.add(ir.node(node.op_type, inputs, {**node.attributes, **changes}, outputs=outputs, name=node.name))
        return outputs
