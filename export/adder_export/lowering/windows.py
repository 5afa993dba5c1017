"""Rules for operators that reduce a window: convolutions, linear layers and pooling."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from adder_export.graph import TO_CHANNELS_LAST, attribute, constant_of, dimensions, is_standard, operands
from adder_export.layer import Affine, Array, Layer, Window
from adder_export.lowering.layout import (
    Declined,
    Layout,
    Lowered,
    as_planes,
    channels_of,
    image_shape,
    on_both_axes,
    on_four_sides,
    used_outputs,
)
from adder_export.operators import Kind
from adder_export.shuffling import Shuffle


def _window(node: ir.Node, kernel: Sequence[int]) -> Window:
    if attribute(node, "auto_pad", "NOTSET") != "NOTSET":
        raise Declined("its padding depends on the input's size")
    strides, dilations = (on_both_axes(attribute(node, name, ()), 1) for name in ("strides", "dilations"))
    return Window(on_both_axes(kernel, 1), strides, dilations, on_four_sides(attribute(node, "pads", ())))


def _parameters(node: ir.Node) -> tuple[Array, Array]:
    """The weights and the bias."""
    x, weight, *bias = operands(node)
    weights, offset = constant_of(weight), constant_of(bias[0]) if bias else np.zeros(1)
    if weights is None or offset is None:
        raise Declined("its weights depend on the input")
    if not image_shape(x):
        raise Declined("its input is no batch of images, sequences or vectors with a fixed number of channels")
    return weights, offset


def _weighted(layout: Layout, node: ir.Node, kind: Kind, weights: Array, window: Window, bias: Affine) -> Lowered:
    """`weights` are channels-first."""
    x, group = operands(node)[0], attribute(node, "group", 1)
    notes: dict[str, Any] = {"fused": ["bias"]} if bias.bias.any() else {}
    if node.op_type in ("Gemm", "MatMul") or is_standard(x.producer(), "Reshape", "Flatten"):
        notes["linear"] = window == Window() and group == 1 and image_shape(x)[1:3] == (1, 1)
    if x in layout.flattened and window == Window() and group == 1:
        source = layout.flattened[x]
        height, width, channels = map(int, dimensions(source)[1:])  # type: ignore[arg-type]
        weights, window = weights.reshape(-1, channels, height, width), Window((height, width))
    else:
        x, pads = layout.padded.get(x, (x, (0, 0, 0, 0)))
        source, window = layout.channels_last(x), replace(window, pads=tuple(np.add(pads, window.pads).tolist()))
    if kind is Kind.ADDER:  # the sum leaves out the distance to a zero input
        constant = np.abs(weights).sum((1, 2, 3), dtype=np.float64)
        bias = Affine.of(len(weights), -1, -constant).then(bias)
    layer = Layer(kind, bias, np.ascontiguousarray(weights.transpose(TO_CHANNELS_LAST)), window, group, notes=notes)
    return layout.emit(node, layer, source)


def convolution(layout: Layout, node: ir.Node) -> Lowered:
    weights, offset = _parameters(node)
    kind, window = Kind.DENSE if node.op_type == "Conv" else Kind.ADDER, _window(node, weights.shape[2:])
    planes = weights.reshape(as_planes(weights.shape, 1))
    return _weighted(layout, node, kind, planes, window, Affine.of(len(weights), 1, offset))


def linear(layout: Layout, node: ir.Node) -> Lowered:
    weights, offset = _parameters(node)
    if offset.ndim > 1 or attribute(node, "transA") or weights.ndim != 2 or len(dimensions(operands(node)[0])) != 2:
        raise Declined("it does not take one vector for each sample")
    weights = weights if attribute(node, "transB") else weights.T
    output = Affine.of(len(weights), attribute(node, "alpha", 1), attribute(node, "beta", 1) * offset)
    return _weighted(layout, node, Kind.DENSE, weights[:, :, None, None], Window(), output)


def transposed_convolution(layout: Layout, node: ir.Node) -> Lowered:
    """Output `stride * q + r` sums `weight[stride * t + r] * x[q - t]` over t. So each r is an ordinary convolution,
    and a shuffle interleaves their results."""
    weights, offset = _parameters(node)
    x, group, window = operands(node)[0], attribute(node, "group", 1), _window(node, weights.shape[2:])
    if attribute(node, "output_shape"):
        raise Declined("its padding depends on the input's size")
    strides, extents = np.array(window.strides), (np.array(window.kernel_shape) - 1) * window.dilations + 1
    taps, (inputs, outputs) = -(-extents // strides), weights.shape[:2]
    spread = np.zeros((inputs, outputs, *(taps * strides)), np.float32)
    rows, columns = (slice(0, extent, gap) for extent, gap in zip(extents, window.dilations, strict=True))
    spread[:, :, rows, columns] = weights.reshape(as_planes(weights.shape, 1))
    phases = spread.reshape(group, -1, outputs, taps[0], strides[0], taps[1], strides[1])[:, :, :, ::-1, :, ::-1]
    # A group's outputs must stay together. Otherwise a pixel's do, which is faster to shuffle.
    order = (0, 2, 4, 6) if group > 1 else (0, 4, 6, 2)
    filters = np.ascontiguousarray(phases.transpose(*order, 3, 5, 1).reshape(-1, *taps, inputs // group))

    front = np.array(window.pads[:2])
    back = taps * strides - extents + window.pads[2:] - on_both_axes(attribute(node, "output_padding", ()), 0)
    # Padding that would only be cropped again is left out.
    before, after = (np.minimum(crop // strides, taps - 1) for crop in (front, back))
    pads = np.concatenate([taps - 1 - before, taps - 1 - after])
    crop = np.concatenate([front - before * strides, back - after * strides])
    shuffle = Shuffle(window.strides, tuple(crop.tolist()), int(group > 1))
    bias = Affine.of(len(filters), 1, shuffle.spread(np.broadcast_to(offset, group * outputs)))
    layer = Layer(Kind.DENSE, bias, filters, Window(tuple(taps.tolist()), pads=tuple(pads.tolist())), group)
    batch, *sides, _ = image_shape(x)
    growth = (pads[:2] + pads[2:] - taps + 1).tolist()
    sides = [
        side + more if isinstance(side, int) else ir.SymbolicDim(None) for side, more in zip(sides, growth, strict=True)
    ]
    (y,) = layout.emit(node, layer, layout.channels_last(x), shape=(batch, *sides, len(filters)))
    return [shuffle.apply(layout.build, y, image_shape(node.outputs[0]))]


def pool(layout: Layout, node: ir.Node) -> Lowered:
    x = operands(node)[0]
    declared = window = _window(node, attribute(node, "kernel_shape"))
    if not image_shape(x) or len(used_outputs(node)) > 1:
        raise Declined("the places of its maxima are used too")
    channels = channels_of(x)
    if attribute(node, "ceil_mode"):
        ends = []
        for axis, (size, outputs) in enumerate(zip(*(image_shape(v)[1:3] for v in (x, node.outputs[0])), strict=True)):
            if not isinstance(size, int) or not isinstance(outputs, int):
                raise Declined("with ceil_mode, its padding depends on the input's size")
            reach = (outputs - 1) * window.strides[axis] + (window.kernel_shape[axis] - 1) * window.dilations[axis] + 1
            ends.append(max(window.pads[2 + axis], reach - size - window.pads[axis]))
        window = replace(window, pads=(*window.pads[:2], *ends))
    if node.op_type == "MaxPool":
        return layout.emit(node, Layer(Kind.MAX, Affine.of(channels), window=window), layout.channels_last(x))
    if window != declared or (any(window.pads) and not attribute(node, "count_include_pad")):
        raise Declined("it averages fewer values at the border than inside")
    ones = np.ones((channels, *window.kernel_shape, 1), np.float32)
    layer = Layer(Kind.DENSE, Affine.of(channels, 1 / math.prod(window.kernel_shape)), ones, window, channels)
    return layout.emit(node, layer, layout.channels_last(x))


def whole_image(layout: Layout, node: ir.Node) -> Lowered:
    """The mean or the maximum of each channel."""
    x, *axes = operands(node)
    rank, over = len(dimensions(x)), constant_of(axes[0]) if axes else None
    if not image_shape(x) or (rank < 4 and x not in layout.counterparts):
        return None
    if node.op_type != "GlobalAveragePool":
        reduced = set() if over is None else set((over.ravel() % rank).tolist())
        if not reduced or not {axis for axis in range(2, rank) if dimensions(x)[axis] != 1} <= reduced <= {2, 3}:
            raise Declined("it does not reduce each channel to one value")
    layer, sides = Layer(Kind.MEAN, Affine.of(channels_of(x))), image_shape(x)[1:3]
    if node.op_type == "ReduceMax":
        if not all(isinstance(side, int) for side in sides):
            raise Declined("the size of its window is not fixed")
        layer = replace(layer, kind=Kind.MAX, window=Window(sides))  # type: ignore[arg-type]
    return layout.emit(node, layer, layout.channels_last(x))
