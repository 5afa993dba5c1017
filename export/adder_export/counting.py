"""How many additions and multiplications each node of a model takes for one sample."""

import math
from collections.abc import Mapping

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime

from adder_export.graph import attribute, dimensions, layer_of, operands
from adder_export.layer import Layer
from adder_export.operators import CHANNEL_GATE, Ending, Kind
from adder_runtime.files import StrPath
from adder_runtime.library import library_path
from adder_runtime.ready import resolve_model

Shape = tuple[int, ...]
Counts = tuple[int | None, int | None]  # additions and multiplications; None where they cannot be told

# Where the weights, or the right-hand matrix, are among an operator's inputs.
CONVOLUTIONS = {"Conv": 1, "ConvInteger": 1, "FusedConv": 1, "QLinearConv": 3, "ConvTranspose": 1}
PRODUCTS = {"MatMul": 1, "MatMulInteger": 1, "FusedMatMul": 1, "QLinearMatMul": 3}
PRODUCTS |= {"Gemm": 1, "FusedGemm": 1, "QGemm": 3}
_RECURRENT = ("RNN", "GRU", "LSTM")
_CONTROL_FLOW = ("If", "Loop", "Scan")
_FOR_EACH_OUTPUT = {
    **dict.fromkeys(("Add", "Sub", "QLinearAdd"), (1, 0)),
    **dict.fromkeys(("Mul", "Div", "QLinearMul", "LeakyRelu", "PRelu"), (0, 1)),
    **dict.fromkeys(("BatchNormalization", "HardSigmoid", CHANNEL_GATE), (1, 1)),
    "HardSwish": (1, 2),
}
_COUNTED = {*CONVOLUTIONS, *PRODUCTS, *_RECURRENT, *_CONTROL_FLOW, *_FOR_EACH_OUTPUT, "Einsum"}


class Counter:
    """The shapes come from a run, since files from elsewhere seldom state them. `size` fills an input's free sides."""

    def __init__(self, path: StrPath, size: Shape = ()) -> None:
        self.shapes: Mapping[str | None, Shape] = {}
        self.samples = 1
        proto = onnx.load(resolve_model(path), format="protobuf")
        graph = proto.graph
        constants = {tensor.name: tuple(tensor.dims) for tensor in graph.initializer}
        feeds = {}
        for spec in (spec for spec in graph.input if spec.name not in constants):
            stated, sides = [max(axis.dim_value, 0) for axis in spec.type.tensor_type.shape.dim], iter(size)
            sizes = [known or (next(sides, 0) if axis else 1) for axis, known in enumerate(stated)]
            if not all(sizes) or not spec.type.HasField("tensor_type"):
                return
            dtype = onnx.helper.tensor_dtype_to_np_dtype(spec.type.tensor_type.elem_type)
            feeds[spec.name] = np.zeros(sizes, dtype)
        names = [name for node in graph.node for name in node.output if name]
        for name in names:
            graph.node.append(onnx.helper.make_node("Shape", [name], [f"{name}.shape"]))
            graph.output.append(onnx.helper.make_tensor_value_info(f"{name}.shape", onnx.TensorProto.INT64, None))
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.register_custom_ops_library(library_path())
        try:
            session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
            found = session.run([f"{name}.shape" for name in names], feeds)
        except Exception:  # the model refuses zeros, or has values that are no tensors
            return
        measured = {name: tuple(shape.tolist()) for name, shape in zip(names, found, strict=True)}
        self.shapes = {**constants, **{name: x.shape for name, x in feeds.items()}, **measured}
        self.samples = next((len(x) for x in feeds.values() if x.ndim), 1)

    def shape_of(self, value: ir.Value | None) -> Shape | None:
        """From the run, or else as the file states it, with 1 for the batch."""
        if value is None:
            return None
        if value.name in self.shapes:
            return self.shapes[value.name]
        sizes = [size if isinstance(size, int) else None if axis else 1 for axis, size in enumerate(dimensions(value))]
        return None if value.shape is None or None in sizes else tuple(size or 0 for size in sizes)

    def count(self, node: ir.Node) -> Counts:
        layer, name = layer_of(node), node.op_type
        if not layer and name not in _COUNTED:
            return 0, 0
        inputs = [self.shape_of(value) for value in node.inputs if value is not None]
        shapes = [shape for shape in (self.shape_of(node.outputs[0]), *inputs) if shape is not None]
        if name in _CONTROL_FLOW or len(shapes) <= len(operands(node)):
            return None, None
        output, *known = shapes
        counts = _of_layer(layer, known[0], output) if layer else _of_standard(node, known, output)
        return counts[0] // self.samples, counts[1] // self.samples


def _of_layer(layer: Layer, x: Shape, output: Shape) -> tuple[int, int]:
    """As the AdderNet paper counts: two additions for an adder term, one of each for a dense one. To these comes one
    multiply-add per output for the scale and bias, and one for each residual and second output."""
    outputs = math.prod(output)
    terms = math.prod(x) if layer.kind is Kind.MEAN else outputs * (layer.depth or math.prod(layer.window.kernel_shape))
    finishing = outputs * (len(layer.operator.outputs) + len(layer.residual_weights) + _activation_terms(layer))
    if layer.is_elementwise:
        return finishing, finishing
    dense = layer.kind is Kind.DENSE and layer.has_learned_weights
    return terms * (2 if layer.kind is Kind.ADDER else 1) + finishing, terms * dense + finishing


def _activation_terms(layer: Layer) -> int:
    if layer.activation is None or layer.activation.ending is Ending.CEILING:
        return 0
    return int(np.count_nonzero(layer.activation.values)) if layer.activation.ending is Ending.CURVE else 2


def _of_standard(node: ir.Node, inputs: list[Shape], output: Shape) -> tuple[int, int]:
    name, outputs = node.op_type, math.prod(output)
    if name in _FOR_EACH_OUTPUT:
        additions, multiplications = _FOR_EACH_OUTPUT[name]
        return additions * outputs, multiplications * outputs
    if name in CONVOLUTIONS:
        terms = math.prod(inputs[0] if name == "ConvTranspose" else output) * math.prod(inputs[CONVOLUTIONS[name]][1:])
    elif name in PRODUCTS:
        terms = outputs * inputs[0][-2 if attribute(node, "transA") else -1]
    elif name in _RECURRENT:
        terms = math.prod(inputs[0][:2]) * (math.prod(inputs[1]) + math.prod(inputs[2]))
    else:
        sizes: dict[str, int] = {}
        for labels, shape in zip(attribute(node, "equation").partition("->")[0].split(","), inputs, strict=True):
            before, _, after = labels.replace(" ", "").partition("...")
            spare = [f"...{axis}" for axis in range(len(shape) - len(before + after), 0, -1)]
            sizes |= {label: size for label, size in zip([*before, *spare, *after], shape, strict=True) if size > 1}
        terms = math.prod(sizes.values()) * (len(inputs) > 1)
    return terms, terms
