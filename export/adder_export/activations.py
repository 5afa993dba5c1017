"""Finds activations among standard operators by what they compute, so that any spelling of them will do.

SiLU, Hardswish and GELU are `v * s(v)` with `s(v) + s(-v) = 1`. So each is `max(v, 0)` plus a function of `|v|` that
dies away, which the kernels take as a polynomial of `min(|v|, limit)`.
"""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime

from adder_export.graph import attribute, constant_of, is_standard, operands
from adder_export.layer import Activation, Array
from adder_export.operators import CURVE_DEGREE, OPSET, Ending

POINTWISE = (
    *("Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Abs", "Neg", "Exp", "Log", "Sqrt", "Reciprocal", "Erf"),
    *("Relu", "Clip", "LeakyRelu", "PRelu", "Elu", "Celu", "Selu", "Mish", "Softplus", "Softsign"),
    *("Sigmoid", "HardSigmoid", "HardSwish", "Tanh"),
)
LONGEST_FORMULA = 12  # operators
CURVE_TOLERANCE = 0.005
EXACT = 1e-4

_FAR = np.geomspace(17, 500, 12)
_POINTS = np.concatenate([-_FAR[::-1], np.linspace(-16, 16, 257), _FAR]).astype(np.float32)


@dataclass(frozen=True)
class Formula:
    """Nodes that turn each value of `source` into one of `result` alike, and whose other results nothing else reads."""

    source: ir.Value
    result: ir.Value
    nodes: tuple[ir.Node, ...] = ()

    def __call__(self, x: Array) -> Array:
        if not self.nodes:
            return x
        constants = {value.name: constant_of(value) for node in self.nodes for value in operands(node)}
        source, result = (onnx.helper.make_tensor_value_info(v.name or "", 1, None) for v in (self.source, self.result))
        tensors = [onnx.numpy_helper.from_array(array, name) for name, array in constants.items() if array is not None]
        nodes = [ir.serde.serialize_node(node) for node in self.nodes]
        for proto in nodes:
            proto.ClearField("name")  # those of one module share theirs
        graph = onnx.helper.make_graph(nodes, "formula", [source], [result], tensors)
        model = onnx.helper.make_model_gen_version(graph, opset_imports=[onnx.helper.make_opsetid("", OPSET)])
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        y: Array = session.run(None, {source.name: x.astype(np.float32).ravel()})[0]
        return y.reshape(x.shape)


def formulas_for(result: ir.Value, order: Mapping[ir.Node, int]) -> Iterator[Formula]:
    """From the shortest to the longest."""
    nodes: list[ir.Node] = []
    needed = {result}
    while len(nodes) < LONGEST_FORMULA and needed:
        latest = max(needed, key=lambda value: order.get(value.producer(), -1))  # type: ignore[arg-type]
        node = latest.producer()
        if node is None or not is_standard(node, *POINTWISE):
            return
        if nodes and (latest.is_graph_output() or not set(latest.consumers()) <= set(nodes)):
            return
        constants = {value: array for value in operands(node) if (array := constant_of(value)) is not None}
        if any(array.size != 1 for array in constants.values()):
            return
        nodes.insert(0, node)
        needed = needed - {latest} | set(operands(node)) - set(constants)
        if len(needed) == 1 and (source := next(iter(needed))).dtype == ir.DataType.FLOAT:
            yield Formula(source, result, tuple(nodes))


def find_activations(graph: ir.Graph) -> list[tuple[Formula, Activation]]:
    order = {node: position for position, node in enumerate(graph)}
    found: list[tuple[Formula, Activation]] = []
    taken: set[ir.Node] = set()
    for node in reversed(graph):
        if node not in taken and (match := _with_slopes(node) or _with_curve(node, order)):
            found.append(match)
            taken.update(match[0].nodes)
    return found


def _with_slopes(node: ir.Node) -> tuple[Formula, Activation] | None:
    if is_standard(node, "LeakyRelu"):
        name, slopes = "leaky relu", np.array([attribute(node, "alpha", 0.01)])
    elif is_standard(node, "PRelu") and (array := constant_of(node.inputs[1])) is not None:
        name, slopes = "prelu", np.atleast_1d(array)
    else:
        return None
    if slopes.size != slopes.shape[-1]:
        return None
    return Formula(operands(node)[0], node.outputs[0], (node,)), Activation(Ending.SLOPES, slopes.ravel(), name=name)


def _with_curve(node: ir.Node, order: Mapping[ir.Node, int]) -> tuple[Formula, Activation] | None:
    for formula in formulas_for(node.outputs[0], order):
        kinds = {part.op_type for part in formula.nodes}
        curved = "HardSwish" in kinds or (len(kinds) > 1 and bool(kinds & {"Mul", "Div"}))
        if curved and (curve := _fit_curve(formula(_POINTS).tobytes())) is not None:
            name = "hardswish" if not curve[3:].any() else "gelu" if kinds & {"Erf", "Tanh"} else "silu"
            return formula, Activation(Ending.CURVE, curve, name=name)
    return None


@functools.cache
def _fit_curve(outputs: bytes) -> Array | None:
    """The limit and the coefficients, from the function's outputs at `_POINTS`."""
    bend: Array = np.frombuffer(outputs, np.float32) - np.maximum(_POINTS, 0).astype(np.float64)
    mirrored: Array = np.flip(bend)
    if not np.isfinite(bend).all() or abs(bend - mirrored).max() > CURVE_TOLERANCE or abs(bend).max() < EXACT:
        return None
    for degree, tolerance in ((2, EXACT), (CURVE_DEGREE, CURVE_TOLERANCE)):
        error, curve = min((_minimax(bend, limit / 4, degree) for limit in range(4, 41)), key=lambda fit: fit[0])
        if error <= tolerance:
            return np.pad(curve, (0, CURVE_DEGREE - degree))
    return None


def _minimax(bend: Array, limit: float, degree: int) -> tuple[float, Array]:
    """Lawson's method: least squares, weighted again and again by the errors."""
    powers = np.minimum(np.abs(_POINTS), limit).astype(np.float64)[:, None] ** np.arange(1, degree + 1)
    weights = np.ones(len(bend))
    for _ in range(8):
        coefficients = np.linalg.lstsq(powers * weights[:, None], bend * weights, rcond=None)[0]
        errors = np.abs(powers @ coefficients - bend)
        weights *= np.sqrt((errors + 1e-12) / (errors.max() + 1e-12))
    return float(errors.max()), np.array([limit, *coefficients])
