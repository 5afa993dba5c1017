"""Turns channels-first standard operators into channels-last layers.

One pass, in order. A node that can run channels-last gets a channels-last counterpart, and its readers get that
counterpart turned back; a reader that is lowered in turn takes the counterpart itself, and the way back dies unused.
Batch norm, arithmetic with constants, sums and ReLU become elementwise layers, which `fusion` then merges.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from adder_export.graph import (
    TO_CHANNELS_FIRST,
    TO_CHANNELS_LAST,
    Builder,
    Dimension,
    attribute,
    constant_of,
    dimensions,
    is_standard,
    new_value,
    operands,
    remove_unused,
    replace_value,
)
from adder_export.layer import Affine, Array, Layer, Window
from adder_export.operators import DOMAIN, Kind
from adder_runtime.errors import InputError

TRACED_ADDER = "TracedAdder"

_LAYOUT_BLIND = {
    *("Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Abs", "Neg", "Exp", "Log", "Sqrt", "Reciprocal", "Erf"),
    *("Relu", "Clip", "LeakyRelu", "PRelu", "Elu", "Celu", "Selu", "Mish", "Softplus", "Softsign"),
    *("Sigmoid", "HardSigmoid", "HardSwish", "Tanh"),
}

Lowered = Sequence[ir.Value] | None


def _image_shape(value: ir.Value) -> tuple[Dimension, ...] | None:
    """The channels-last shape of an image, or of a batch of vectors taken as 1x1 images."""
    shape = dimensions(value)
    if value.dtype != ir.DataType.FLOAT or len(shape) not in (2, 4) or not isinstance(shape[1], int):
        return None
    return (shape[0], *(shape[2:] or (1, 1)), shape[1])


def _same_shape(a: ir.Value, b: ir.Value) -> bool:
    known = all(isinstance(size, int) or size.value is not None for size in dimensions(a))
    return known and dimensions(a) == dimensions(b)


def _finite(*arrays: Array | None) -> bool:
    return all(array is None or np.isfinite(array).all() for array in arrays)


class Lowering:
    def __init__(self, model: ir.Model) -> None:
        self.model = model
        self.build = Builder(model.graph)
        self.counterparts: dict[ir.Value, ir.Value] = {}
        # A flattened image has no counterpart, but a linear layer can read the image as one window.
        self.flattened: dict[ir.Value, ir.Value] = {}
        self.rules: dict[str, Callable[[ir.Node], Lowered]] = {
            TRACED_ADDER: self.convolution,
            "Conv": self.convolution,
            "Gemm": self.linear,
            "MatMul": self.linear,
            "MaxPool": self.pool,
            "AveragePool": self.pool,
            "ReduceMean": self.mean,
            "GlobalAveragePool": self.mean,
            "BatchNormalization": self.batch_norm,
            **dict.fromkeys(("Add", "Sub", "Mul", "Div"), self.arithmetic),
            **dict.fromkeys(("Relu", "Clip"), self.clamp),
            **dict.fromkeys(("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity"), self.reshape),
            **dict.fromkeys(("Concat", "Split"), self.along_axis),
            "Resize": self.resize,
        }

    def run(self) -> None:
        for node in list(self.model.graph):
            if is_standard(node, "Shape"):
                self.read_batch_size_from_input(node)
            if node.domain not in ("", DOMAIN) or not all(map(_image_shape, self.used_outputs(node))):
                lowered = None
            else:
                self.build.anchor = node
                rule = self.rules.get(node.op_type)
                lowered = (rule and rule(node)) or self.layout_blind(node)
            for old, counterpart in zip(node.outputs, lowered or (), strict=False):
                replace_value(old, self.turn_back(counterpart, dimensions(old)))
        remove_unused(self.model)
        for node in ir.traversal.RecursiveGraphIterator(self.model.graph):
            if node.op_type == TRACED_ADDER:
                raise InputError(
                    f"cannot export {node.name or 'an adder layer'}: its weights must be finite float32 values that do "
                    "not depend on the input, outside any control flow"
                )

    def read_batch_size_from_input(self, node: ir.Node) -> None:
        """Otherwise a tensor would be kept channels-first, and in float, just to be measured."""
        first = self.model.graph.inputs[0]
        sizes = dimensions(operands(node)[0])[attribute(node, "start", 0) : attribute(node, "end")]
        if not (
            sizes and isinstance(sizes[0], ir.SymbolicDim) and sizes[0].value and sizes[:1] == dimensions(first)[:1]
        ):
            return
        if all(isinstance(size, int) for size in sizes[1:]):
            batch, result = new_value([1], ir.DataType.INT64), node.outputs[0]
            self.build.anchor = node
            self.build.add(ir.node("Shape", [first], {"end": 1}, outputs=[batch]))
            rest = self.build.constant(np.array(sizes[1:], np.int64))
            replace_value(result, self.build.op("Concat", batch, rest, shape=[len(sizes)], axis=0))

    @staticmethod
    def used_outputs(node: ir.Node) -> list[ir.Value]:
        return [node.outputs[0], *(value for value in node.outputs[1:] if value.uses() or value.is_graph_output())]

    def turn_back(self, counterpart: ir.Value, shape: Sequence[Dimension]) -> ir.Value:
        if len(shape) == 2:
            result = self.build.op("Flatten", counterpart)
        elif tuple(shape[2:]) == (1, 1):
            result = self.build.reshape(counterpart, *shape[1:], batch=shape[0])
        else:
            result = self.build.transpose(counterpart, TO_CHANNELS_FIRST)
        result.shape = ir.Shape(shape)
        self.counterparts[result] = counterpart
        return result

    def channels_last(self, value: ir.Value) -> ir.Value:
        if value not in self.counterparts:
            batch, channels, *size = dimensions(value)
            if size in ([], [1, 1]):
                source = value
                while (node := source.producer()) and is_standard(node, "Reshape", "Flatten"):
                    source = operands(node)[0]
                self.counterparts[value] = self.build.reshape(source, 1, 1, channels, batch=batch)
            else:
                self.counterparts[value] = self.build.transpose(value, TO_CHANNELS_LAST)
        return self.counterparts[value]

    def emit(self, node: ir.Node, layer: Layer, *inputs: ir.Value) -> Lowered:
        if not _finite(layer.weights, layer.output.scale, layer.output.bias):
            return None
        return self.build.layer(layer, inputs, _image_shape(node.outputs[0]) or (), node.name)

    def window(self, node: ir.Node, kernel: Sequence[int]) -> Window | None:
        if len(kernel) != 2 or attribute(node, "auto_pad", "NOTSET") != "NOTSET":
            return None
        default = Window()
        sizes = {
            name: tuple(attribute(node, name, getattr(default, name))) for name in ("strides", "dilations", "pads")
        }
        return Window(tuple(kernel), **sizes)

    def weighted(self, node: ir.Node, kind: Kind, weights: Array, window: Window, bias: Affine) -> Lowered:
        """`weights` are channels-first."""
        x, group = operands(node)[0], attribute(node, "group", 1)
        notes: dict[str, Any] = {"fused": ["bias"]} if bias.bias.any() else {}
        if node.op_type in ("Gemm", "MatMul") or is_standard(x.producer(), "Reshape", "Flatten"):
            notes["linear"] = window == Window() and group == 1 and dimensions(x)[2:] in ((), (1, 1))
        if x in self.flattened and window == Window() and group == 1:
            source = self.flattened[x]
            height, width, channels = map(int, dimensions(source)[1:])  # type: ignore[arg-type]
            weights, window = weights.reshape(-1, channels, height, width), Window((height, width))
        else:
            x, window = self.absorb_padding(x, window)
            source = self.channels_last(x)
        if kind is Kind.ADDER:  # the sum leaves out the distance to a zero input
            constant = np.abs(weights).sum((1, 2, 3), dtype=np.float64)
            bias = Affine.of(len(weights), -1, -constant).then(bias)
        layer = Layer(kind, bias, np.ascontiguousarray(weights.transpose(TO_CHANNELS_LAST)), window, group, notes=notes)
        return self.emit(node, layer, source)

    def absorb_padding(self, x: ir.Value, window: Window) -> tuple[ir.Value, Window]:
        pad = x.producer()
        if pad is None or not is_standard(pad, "Pad") or attribute(pad, "mode", "constant") != "constant":
            return x, window
        source, sizes, *rest = operands(pad)
        amounts, fill = constant_of(sizes), constant_of(rest[0]) if rest else np.zeros(1)
        if len(rest) > 1 or amounts is None or fill is None or fill.any() or len(amounts) != 8:
            return x, window
        if (amounts < 0).any() or amounts[[0, 1, 4, 5]].any():
            return x, window
        return source, replace(window, pads=tuple((amounts[[2, 3, 6, 7]] + window.pads).tolist()))

    def convolution(self, node: ir.Node) -> Lowered:
        x, weight, *bias = operands(node)
        weights, offset = constant_of(weight), constant_of(bias[0]) if bias else np.zeros(1)
        if (
            weights is None
            or offset is None
            or not _image_shape(x)
            or not (window := self.window(node, weights.shape[2:]))
        ):
            return None
        kind = Kind.DENSE if node.op_type == "Conv" else Kind.ADDER
        return self.weighted(node, kind, weights, window, Affine.of(len(weights), 1, offset))

    def linear(self, node: ir.Node) -> Lowered:
        x, weight, *bias = operands(node)
        weights, offset = constant_of(weight), constant_of(bias[0]) if bias else np.zeros(1)
        if weights is None or offset is None or offset.ndim > 1 or attribute(node, "transA"):
            return None
        if weights.ndim != 2 or len(dimensions(x)) != 2 or not _image_shape(x):
            return None
        weights = weights if attribute(node, "transB") else weights.T
        output = Affine.of(len(weights), attribute(node, "alpha", 1), attribute(node, "beta", 1) * offset)
        return self.weighted(node, Kind.DENSE, weights[:, :, None, None], Window(), output)

    def pool(self, node: ir.Node) -> Lowered:
        x = operands(node)[0]
        shape, window = _image_shape(x), self.window(node, attribute(node, "kernel_shape"))
        if not shape or not window or len(self.used_outputs(node)) > 1:
            return None
        channels, declared = int(shape[3]), window  # type: ignore[arg-type]
        if attribute(node, "ceil_mode"):
            sizes = zip(shape[1:3], dimensions(node.outputs[0])[2:], strict=True)
            ends = []
            for axis, (size, outputs) in enumerate(sizes):
                if not isinstance(size, int) or not isinstance(outputs, int):
                    return None
                reach = (
                    (outputs - 1) * window.strides[axis] + (window.kernel_shape[axis] - 1) * window.dilations[axis] + 1
                )
                ends.append(max(window.pads[2 + axis], reach - size - window.pads[axis]))
            window = replace(window, pads=(*window.pads[:2], *ends))
        if node.op_type == "MaxPool":
            return self.emit(node, Layer(Kind.MAX, Affine.of(channels), window=window), self.channels_last(x))
        if window != declared or (any(window.pads) and not attribute(node, "count_include_pad")):
            return None  # the divisor differs at the border
        ones = np.ones((channels, *window.kernel_shape, 1), np.float32)
        layer = Layer(Kind.DENSE, Affine.of(channels, 1 / math.prod(window.kernel_shape)), ones, window, channels)
        return self.emit(node, layer, self.channels_last(x))

    def mean(self, node: ir.Node) -> Lowered:
        x, *axes = operands(node)
        over = np.array([2, 3]) if node.op_type == "GlobalAveragePool" else constant_of(axes[0]) if axes else None
        if over is None or len(dimensions(x)) != 4 or not _image_shape(x) or sorted(over.ravel() % 4) != [2, 3]:
            return None
        return self.emit(node, Layer(Kind.MEAN, Affine.of(self.channels(node))), self.channels_last(x))

    @staticmethod
    def channels(node: ir.Node) -> int:
        return int(dimensions(node.outputs[0])[1])  # type: ignore[arg-type]

    def elementwise(self, node: ir.Node, what: str, output: Affine, *inputs: ir.Value, **changes: Any) -> Lowered:
        if not any(value in self.counterparts for value in inputs):
            return None  # not worth a change of layout
        layer = Layer.elementwise(output, notes={"fused": [what]}, **changes)
        return self.emit(node, layer, *map(self.channels_last, inputs))

    def batch_norm(self, node: ir.Node) -> Lowered:
        x, *parameters = operands(node)
        constants = [array.astype(np.float64) for array in map(constant_of, parameters) if array is not None]
        if len(constants) != 4 or attribute(node, "training_mode"):
            return None
        gain, shift, mean, variance = constants
        scale = gain / np.sqrt(variance + attribute(node, "epsilon", 1e-5))
        fitted = mean.any() or (variance != 1).any()
        expected = Affine(np.abs(scale) * np.sqrt(variance), shift) if fitted else None
        return self.elementwise(node, "batch norm", Affine(scale, shift - scale * mean), x, expected=expected)

    def by_channel(self, node: ir.Node, value: ir.Value) -> Array | None:
        """A constant operand that varies along the channels alone."""
        array, rank = constant_of(value), len(dimensions(node.outputs[0]))
        if array is None or array.size != (*[1] * (rank - array.ndim), *array.shape)[1]:
            return None
        return array.ravel().astype(np.float64)

    def arithmetic(self, node: ir.Node) -> Lowered:
        left, right = operands(node)
        channels, sign = self.channels(node), -1.0 if node.op_type == "Sub" else 1.0
        adds = node.op_type in ("Add", "Sub")
        fits = [_same_shape(node.outputs[0], value) and constant_of(value) is None for value in (left, right)]
        if all(fits) and adds:
            weight = np.full(channels, sign)
            return self.elementwise(node, "residual", Affine.of(channels), left, right, residual_weights=(weight,))
        if (
            fits[0]
            and (constant := self.by_channel(node, right)) is not None
            and (node.op_type != "Div" or constant.all())
        ):
            factor = 1 / constant if node.op_type == "Div" else constant
            x, output = left, Affine.of(channels, 1, sign * constant) if adds else Affine.of(channels, factor)
        elif fits[1] and (constant := self.by_channel(node, left)) is not None and node.op_type != "Div":
            x, output = right, Affine.of(channels, sign, constant) if adds else Affine.of(channels, constant)
        else:
            return None
        return self.elementwise(node, "bias" if adds else "scale", output, x)

    def clamp(self, node: ir.Node) -> Lowered:
        bounds = [0.0 if node.op_type == "Relu" else -math.inf, math.inf]
        for index, value in enumerate(node.inputs[1:]):
            if value is not None:
                if (bound := constant_of(value)) is None:
                    return None
                bounds[index] = bound.item()
        if not bounds[0] < bounds[1]:
            return None
        what = "relu" if bounds == [0, math.inf] else "clip"
        return self.elementwise(node, what, Affine.of(self.channels(node)), operands(node)[0], clamp=tuple(bounds))

    def reshape(self, node: ir.Node) -> Lowered:
        """Only between an image, a vector and a 1x1 image of the same values."""
        x, result = operands(node)[0], node.outputs[0]
        source, shape = self.flattened.get(x) or self.counterparts.get(x), _image_shape(result)
        if source is None or shape is None:
            return None
        sizes = dimensions(source)[1:]
        if _same_shape(x, result) and x in self.counterparts:
            return [self.counterparts[x]]
        if shape[1:3] != (1, 1) or not all(isinstance(size, int) for size in sizes) or math.prod(sizes) != shape[3]:
            return None
        if sizes == shape[1:]:
            return [source]
        self.flattened[result] = source
        return None

    def copy(self, node: ir.Node, inputs: Sequence[ir.Value | None], **changes: Any) -> Lowered:
        outputs = [new_value(_image_shape(value)) for value in node.outputs]
        attributes = {**node.attributes, **changes}
        self.build.add(ir.node(node.op_type, inputs, attributes, outputs=outputs, name=node.name))
        return outputs

    def layout_blind(self, node: ir.Node) -> Lowered:
        if node.op_type not in _LAYOUT_BLIND or not any(value in self.counterparts for value in node.inputs):
            return None
        rank = len(dimensions(node.outputs[0]))
        variables = [value for value in operands(node) if constant_of(value) is None]
        if not all(_image_shape(value) and len(dimensions(value)) == rank for value in variables):
            return None

        def convert(value: ir.Value | None) -> ir.Value | None:
            if value is None or (array := constant_of(value)) is None:
                return value and self.channels_last(value)
            shape = (*[1] * (rank - array.ndim), *array.shape, *[1] * (4 - rank))
            return self.build.constant(array.reshape(shape).transpose(TO_CHANNELS_LAST)) if array.ndim else value

        return self.copy(node, list(map(convert, node.inputs)))

    def along_axis(self, node: ir.Node) -> Lowered:
        count = len(node.inputs) if node.op_type == "Concat" else 1
        data = operands(node)[:count]
        if not any(value in self.counterparts for value in data) or not all(map(_image_shape, [*data, *node.outputs])):
            return None
        axis = attribute(node, "axis", 0) % len(dimensions(data[0]))
        return self.copy(node, [*map(self.channels_last, data), *node.inputs[count:]], axis=TO_CHANNELS_FIRST[axis])

    def resize(self, node: ir.Node) -> Lowered:
        x = operands(node)[0]
        if x not in self.counterparts or len(dimensions(x)) != 4 or "axes" in node.attributes or node.inputs[1]:
            return None
        if attribute(node, "mode", "nearest") not in ("nearest", "linear") or attribute(node, "antialias"):
            return None
        order = self.build.constant(TO_CHANNELS_LAST, np.int64)
        sizes = [value and self.build.op("Gather", value, order) for value in node.inputs[2:]]
        return self.copy(node, [self.counterparts[x], None, *sizes])
