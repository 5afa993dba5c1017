"""Rules for operators that work value by value. Those that are affine, up to a clamp, become elementwise layers."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from adder_export.activations import POINTWISE
from adder_export.graph import TO_CHANNELS_LAST, attribute, constant_of, dimensions, is_standard, operands
from adder_export.layer import Affine, Array, Layer
from adder_export.lowering.layout import Layout, Lowered, as_planes, channels_of, image_shape, same_shape
from adder_export.shuffling import Shuffle


def _elementwise(
    layout: Layout, node: ir.Node, what: str, output: Affine, *inputs: ir.Value, **changes: Any
) -> Lowered:
    if not layout.has_any(inputs):
        return None
    layer, x = Layer.elementwise(output, notes={"fused": [what]}, **changes), layout.channels_last(inputs[0])
    source = x.producer()
    if source and (shuffle := Shuffle.of(source)) and len(inputs) == len(inputs[0].uses()) == 1:
        # Before the shuffle, it can merge into the layer there.
        spread = Layer.elementwise(output.map(shuffle.spread), notes=layer.notes, clamp=layer.clamp)
        spread, before = (
            replace(spread, expected=layer.expected and layer.expected.map(shuffle.spread)),
            operands(source)[0],
        )
        (y,) = layout.emit(node, spread, before, shape=dimensions(before))
        return [shuffle.apply(layout.build, y, dimensions(x))]
    return layout.emit(node, layer, *map(layout.channels_last, inputs))


def batch_norm(layout: Layout, node: ir.Node) -> Lowered:
    x, *parameters = operands(node)
    constants = [array.astype(np.float64) for array in map(constant_of, parameters) if array is not None]
    if len(constants) != 4 or attribute(node, "training_mode"):
        return None
    gain, shift, mean, variance = constants
    scale = gain / np.sqrt(variance + attribute(node, "epsilon", 1e-5))
    fitted = mean.any() or (variance != 1).any()
    expected = Affine(np.abs(scale) * np.sqrt(variance), shift) if fitted else None
    return _elementwise(layout, node, "batch norm", Affine(scale, shift - scale * mean), x, expected=expected)


def _by_channel(node: ir.Node, value: ir.Value) -> Array | None:
    """A constant operand that varies along the channels alone."""
    array, rank = constant_of(value), len(dimensions(node.outputs[0]))
    if array is None or array.size != (*[1] * (rank - array.ndim), *array.shape)[1]:
        return None
    return array.ravel().astype(np.float64)


def arithmetic(layout: Layout, node: ir.Node) -> Lowered:
    left, right = operands(node)
    channels, sign = channels_of(node.outputs[0]), -1.0 if node.op_type == "Sub" else 1.0
    adds = node.op_type in ("Add", "Sub")
    fits = [same_shape(dimensions(node.outputs[0]), dimensions(x)) and constant_of(x) is None for x in (left, right)]
    if all(fits) and adds:
        weights = (np.full(channels, sign),)
        return _elementwise(layout, node, "residual", Affine.of(channels), left, right, residual_weights=weights)
    if all(fits):
        _skip_expansion(node)
        return None
    if fits[0] and (constant := _by_channel(node, right)) is not None and (node.op_type != "Div" or constant.all()):
        factor = 1 / constant if node.op_type == "Div" else constant
        x, output = left, Affine.of(channels, 1, sign * constant) if adds else Affine.of(channels, factor)
    elif fits[1] and (constant := _by_channel(node, left)) is not None and node.op_type != "Div":
        x, output = right, Affine.of(channels, sign, constant) if adds else Affine.of(channels, constant)
    else:
        return None
    return _elementwise(layout, node, "bias" if adds else "scale", output, x)


def _skip_expansion(node: ir.Node) -> None:
    """In `x * gates.expand_as(x)` the product broadcasts by itself."""
    for index, value in enumerate(operands(node)):
        if (source := value.producer()) and is_standard(source, "Expand"):
            node.replace_input_with(index, source.inputs[0])
            return


def clamp(layout: Layout, node: ir.Node) -> Lowered:
    x, given = node.inputs[0], [None, *node.inputs[1:]] if node.op_type == "Min" else list(node.inputs[1:])
    bounds = [0.0 if node.op_type == "Relu" else -math.inf, math.inf]
    if x is None or len(given) > (1 if node.op_type == "Max" else 2):
        return None
    for index, value in enumerate(given):
        if value is not None:
            if (bound := constant_of(value)) is None or bound.ndim:
                return None
            bounds[index] = bound.item()
    if not bounds[0] < bounds[1]:
        return None
    what, identity = "relu" if bounds == [0, math.inf] else "clip", Affine.of(channels_of(node.outputs[0]))
    return _elementwise(layout, node, what, identity, x, clamp=tuple(bounds))


def hard_sigmoid(layout: Layout, node: ir.Node) -> Lowered:
    line = Affine.of(channels_of(node.outputs[0]), attribute(node, "alpha", 0.2), attribute(node, "beta", 0.5))
    return _elementwise(layout, node, "hardsigmoid", line, operands(node)[0], clamp=(0.0, 1.0))


def in_any_layout(layout: Layout, node: ir.Node) -> Lowered:
    """The same operator, on the counterparts."""
    if not is_standard(node, *POINTWISE) or not layout.has_any(node.inputs):
        return None
    rank = len(dimensions(node.outputs[0]))
    variables = [value for value in operands(node) if constant_of(value) is None]
    if not all(image_shape(value) and len(dimensions(value)) == rank for value in variables):
        return None

    def convert(value: ir.Value | None) -> ir.Value | None:
        if value is None or (array := constant_of(value)) is None:
            return value and layout.channels_last(value)
        shape = as_planes((*[1] * (rank - array.ndim), *array.shape), 1)
        return layout.build.constant(array.reshape(shape).transpose(TO_CHANNELS_LAST)) if array.ndim else value

    return layout.copy(node, list(map(convert, node.inputs)))


def infer_shape(node: ir.Node) -> None:
    """PyTorch gives no shapes to the values inside an operation that it spells out, such as SiLU."""
    result, variables = node.outputs[0], [value for value in operands(node) if not _is_number(value)]
    if is_standard(node, *POINTWISE) and result.shape is None and len(set(map(dimensions, variables))) == 1:
        result.shape, result.type = variables[0].shape, variables[0].type


def _is_number(value: ir.Value) -> bool:
    return (array := constant_of(value)) is not None and not array.ndim
