"""Rules for operators that move values about."""

import math

import numpy as np
import onnx_ir as ir

from adder_export.graph import TO_CHANNELS_FIRST, TO_CHANNELS_LAST, attribute, constant_of, dimensions, operands
from adder_export.lowering.layout import Declined, Layout, Lowered, as_planes, image_shape, on_four_sides, same_shape
from adder_export.shuffling import Shuffle


def _axis_of_counterpart(axis: int, rank: int) -> int:
    axis %= rank
    return TO_CHANNELS_FIRST[axis if axis < 2 else axis + 4 - rank]


def reshape(layout: Layout, node: ir.Node) -> Lowered:
    """Only between two forms of one image, or from an image to a vector."""
    x, result = operands(node)[0], node.outputs[0]
    source, shape = layout.flattened.get(x) or layout.counterparts.get(x), image_shape(result)
    if same_shape(image_shape(x), shape) and x not in layout.flattened:
        if x in layout.padded:
            layout.padded[result] = layout.padded[x]
        return [source] if source else None
    if source is None:
        return None
    sizes = dimensions(source)[1:]
    if shape[1:3] != (1, 1) or not all(isinstance(size, int) for size in sizes) or math.prod(sizes) != shape[3]:
        return None
    if sizes == shape[1:]:
        return [source]
    layout.flattened[result] = source
    return None


def along_axis(layout: Layout, node: ir.Node) -> Lowered:
    count = len(node.inputs) if node.op_type == "Concat" else 1
    data = operands(node)[:count]
    if not layout.has_any(data) or not all(map(image_shape, [*data, *node.outputs])):
        return None
    axis = _axis_of_counterpart(attribute(node, "axis", 0), len(dimensions(data[0])))
    return layout.copy(node, [*map(layout.channels_last, data), *node.inputs[count:]], axis=axis)


def crop(layout: Layout, node: ir.Node) -> Lowered:
    x, starts, ends, axes, steps = (*node.inputs, None, None)[:5]
    if x is None or x not in layout.counterparts or (numbers := constant_of(axes)) is None:
        return None
    if same_shape(dimensions(x), dimensions(node.outputs[0])) and np.all(constant_of(steps) == 1):
        return [layout.counterparts[x]]
    turned = layout.build.constant([_axis_of_counterpart(axis, len(dimensions(x))) for axis in numbers], numbers.dtype)
    return layout.copy(node, [layout.counterparts[x], starts, ends, turned, steps])


def pad(layout: Layout, node: ir.Node) -> Lowered:
    x, sizes, *rest = operands(node)
    amounts, fill = constant_of(sizes), constant_of(rest[0]) if rest else np.zeros(1)
    if len(rest) > 1 or amounts is None or fill is None or not image_shape(x):
        return None
    by_side = amounts.reshape(2, -1)
    if (amounts < 0).any() or by_side[:, :2].any():
        return None
    top, left, bottom, right = pads = on_four_sides(by_side[:, 2:].ravel().tolist())
    if attribute(node, "mode", "constant") == "constant":
        if not fill.any():
            layout.padded[node.outputs[0]] = (x, pads)
        return None
    if x not in layout.counterparts:
        return None
    turned = layout.build.constant([0, top, left, 0, 0, bottom, right, 0], np.int64)
    return layout.copy(node, [layout.counterparts[x], turned])


def resize(layout: Layout, node: ir.Node) -> Lowered:
    x, build = operands(node)[0], layout.build
    if x not in layout.counterparts or len(dimensions(x)) < 3 or "axes" in node.attributes or node.inputs[1]:
        return None
    if attribute(node, "mode", "nearest") not in ("nearest", "linear") or attribute(node, "antialias"):
        raise Declined("only nearest and linear resizing, without antialiasing, work channels last")

    def turned(by_axis: ir.Value, dtype: type) -> ir.Value:
        rank = len(dimensions(x))
        order = np.take(as_planes(range(rank), rank), TO_CHANNELS_LAST)  # a sequence's one row comes after its axes
        if (numbers := constant_of(by_axis)) is not None:
            return build.constant(np.array([*numbers, 1])[order], dtype)
        lengthened = build.op("Concat", by_axis, build.constant([1], dtype), axis=0)
        return build.op("Gather", lengthened, build.constant(order, np.int64))

    settings = [
        value and turned(value, dtype) for value, dtype in zip(node.inputs[2:], (np.float32, np.int64), strict=False)
    ]
    return layout.copy(node, [layout.counterparts[x], None, *settings])


def pixel_shuffle(layout: Layout, node: ir.Node) -> Lowered:
    x, side = operands(node)[0], attribute(node, "blocksize")
    if x not in layout.counterparts:
        return None
    shuffle = Shuffle((side, side), channels_outer=int(attribute(node, "mode") == "CRD"))
    return [shuffle.apply(layout.build, layout.counterparts[x], image_shape(node.outputs[0]))]
