"""Turns channels-first standard operators into channels-last layers.

One pass, in order. A node that can run channels-last gets a channels-last counterpart, and its readers get that
counterpart turned back; a reader that is lowered in turn takes the counterpart itself, and the way back dies unused.
Batch norm, arithmetic with constants, sums and ReLU become elementwise layers, which `fusion` then merges.
"""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from adder_export.activations import find_activations
from adder_export.graph import (
    Builder,
    attribute,
    dimensions,
    is_standard,
    new_value,
    operands,
    remove_unused,
    replace_value,
)
from adder_export.lowering import elementwise, moves, windows
from adder_export.lowering.layout import Declined, Layout, Lowered, image_shape, used_outputs
from adder_export.operators import DOMAIN
from adder_runtime.errors import InputError

__all__ = ["TRACED_ADDER", "Layout", "lower"]

TRACED_ADDER = "TracedAdder"

Rule = Callable[[Layout, ir.Node], Lowered]
_OPERATORS_OF: dict[Rule, tuple[str, ...]] = {
    windows.convolution: (TRACED_ADDER, "Conv"),
    windows.transposed_convolution: ("ConvTranspose",),
    windows.linear: ("Gemm", "MatMul"),
    windows.pool: ("MaxPool", "AveragePool"),
    windows.whole_image: ("ReduceMean", "ReduceMax", "GlobalAveragePool"),
    elementwise.batch_norm: ("BatchNormalization",),
    elementwise.arithmetic: ("Add", "Sub", "Mul", "Div"),
    elementwise.clamp: ("Relu", "Clip", "Max", "Min"),
    elementwise.hard_sigmoid: ("HardSigmoid",),
    moves.reshape: ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity"),
    moves.along_axis: ("Concat", "Split"),
    moves.crop: ("Slice",),
    moves.pad: ("Pad",),
    moves.resize: ("Resize",),
    moves.pixel_shuffle: ("DepthToSpace",),
}
_RULES = {name: rule for rule, names in _OPERATORS_OF.items() for name in names}


def lower(model: ir.Model, layout: Layout) -> None:
    graph = model.graph
    # An activation that is spelt out in several operators stays in one piece, for `quantize` to find.
    spelt_out = {node for formula, _ in find_activations(graph) for node in formula.nodes}
    for node in list(graph):
        layout.build.anchor = node
        elementwise.infer_shape(node)
        if is_standard(node, "Shape"):
            _read_batch_size_from_input(layout.build, node)
        elif node.domain in ("", DOMAIN):
            rule = None if node in spelt_out else _RULES.get(node.op_type)
            for old, counterpart in zip(node.outputs, _counterparts(layout, node, rule) or (), strict=False):
                replace_value(old, layout.turn_back(counterpart, dimensions(old)))
    remove_unused(model)
    for node in ir.traversal.RecursiveGraphIterator(graph):
        if node.op_type == TRACED_ADDER:
            raise InputError(
                f"cannot export {node.name or 'an adder layer'}: its weights must be finite float32 values that do "
                "not depend on the input, outside any control flow"
            )


def _counterparts(layout: Layout, node: ir.Node, rule: Rule | None) -> Lowered:
    if not all(map(image_shape, used_outputs(node))):
        if rule in (windows.convolution, windows.transposed_convolution, windows.pool):
            node.doc_string = "its input is no batch of images or sequences"
        return None
    try:
        return (rule(layout, node) if rule else None) or elementwise.in_any_layout(layout, node)
    except Declined as reason:
        node.doc_string = str(reason)
        return None


def _read_batch_size_from_input(build: Builder, node: ir.Node) -> None:
    """Otherwise a tensor would be kept channels-first, and in float, just to be measured."""
    first = build.graph.inputs[0]
    sizes = dimensions(operands(node)[0])[attribute(node, "start", 0) : attribute(node, "end")]
    if not (sizes and isinstance(sizes[0], ir.SymbolicDim) and sizes[0].value and sizes[:1] == dimensions(first)[:1]):
        return
    if all(isinstance(size, int) for size in sizes[1:]):
        batch = new_value([1], ir.DataType.INT64)
        build.add(ir.node("Shape", [first], {"end": 1}, outputs=[batch]))
        rest = build.constant(np.array(sizes[1:], np.int64))
        replace_value(node.outputs[0], build.op("Concat", batch, rest, shape=[len(sizes)], axis=0))
