"""A graph under rewriting. A fused layer is a node whose inputs are its data alone, with a `Layer` attached."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike, DTypeLike
from onnx_ir.passes.common import RemoveUnusedNodesPass

from adder_export.layer import Affine, Array, Layer
from adder_export.operators import DOMAIN, QUANTIZE_PLANES

TO_CHANNELS_LAST = (0, 2, 3, 1)
TO_CHANNELS_FIRST = (0, 3, 1, 2)

Dimension = int | ir.SymbolicDim


def layer_of(node: ir.Node | None) -> Layer | None:
    layer: Layer | None = None if node is None else node.meta.get("layer")
    return layer


def layers(graph: ir.Graph) -> Iterator[tuple[ir.Node, Layer]]:
    return ((node, layer) for node in graph if (layer := layer_of(node)))


def operands(node: ir.Node) -> list[ir.Value]:
    return [value for value in node.inputs if value is not None]


def constant_of(value: ir.Value | None) -> Array | None:
    tensor = None if value is None else ir.convenience.get_const_tensor(value)
    return None if tensor is None else tensor.numpy()


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    return node.attributes[name].value if name in node.attributes else default


def is_standard(node: ir.Node | None, *op_types: str) -> bool:
    return node is not None and node.domain == "" and node.op_type in op_types


def dimensions(value: ir.Value) -> tuple[Dimension, ...]:
    return () if value.shape is None else tuple(value.shape)


def permuted(shape: Sequence[Dimension], order: Sequence[int]) -> list[Dimension] | None:
    return [shape[axis] for axis in order] if len(shape) == len(order) else None


def new_value(shape: Sequence[Dimension] | None, dtype: ir.DataType | None = ir.DataType.FLOAT) -> ir.Value:
    return ir.Value(
        shape=None if shape is None else ir.Shape(shape), type=None if dtype is None else ir.TensorType(dtype)
    )


def element_type(as_bytes: bool) -> ir.DataType:
    return ir.DataType.UINT8 if as_bytes else ir.DataType.FLOAT


def remove_unused(model: ir.Model) -> None:
    RemoveUnusedNodesPass()(model)


class Builder:
    """Adds nodes just before `anchor`, or at the end of the graph."""

    def __init__(self, graph: ir.Graph, anchor: ir.Node | None = None) -> None:
        self.graph = graph
        self.anchor = anchor

    def constant(self, array: ArrayLike, dtype: DTypeLike | None = None) -> ir.Value:
        tensor = ir.Tensor(np.asarray(array, dtype, order="C"))
        number = len(self.graph.initializers)
        while (name := f"constant{number}") in self.graph.initializers:
            number += 1
        value = ir.Value(name=name, shape=tensor.shape, type=ir.TensorType(tensor.dtype), const_value=tensor)
        self.graph.register_initializer(value)
        return value

    def add(self, node: ir.Node) -> ir.Node:
        if self.anchor is None:
            self.graph.append(node)
        else:
            self.graph.insert_before(self.anchor, node)
        return node

    def op(
        self, op_type: str, *inputs: ir.Value | None, shape: Sequence[Dimension] | None = None, **attributes: Any
    ) -> ir.Value:
        """A standard operator with one output, typed like its first input."""
        output = new_value(shape, inputs[0].dtype if inputs[0] else None)
        self.add(ir.node(op_type, inputs, attributes, outputs=[output]))
        return output

    def transpose(self, value: ir.Value, order: Sequence[int]) -> ir.Value:
        return self.op("Transpose", value, shape=permuted(dimensions(value), order), perm=list(order))

    def reshape(self, value: ir.Value, *sizes: Dimension, batch: Dimension) -> ir.Value:
        return self.op("Reshape", value, self.constant(np.array([-1, *sizes], np.int64)), shape=[batch, *sizes])

    def layer(
        self, layer: Layer, inputs: Sequence[ir.Value], shape: Sequence[Dimension] | None, name: str | None = None
    ) -> Sequence[ir.Value]:
        outputs = [new_value(shape, element_type(layer.byte_output)) for _ in range(2 if layer.branch else 1)]
        node = self.add(ir.Node(DOMAIN, layer.operator.name, inputs, outputs=outputs, name=name))
        node.meta["layer"] = layer
        return outputs

    def quantize_planes(self, planes: ir.Value, to_codes: Affine) -> ir.Value:
        output = new_value(permuted(dimensions(planes), TO_CHANNELS_LAST), ir.DataType.UINT8)
        coefficients = self.constant([to_codes.scale, to_codes.bias], np.float32)
        self.add(ir.Node(DOMAIN, QUANTIZE_PLANES, [planes, coefficients], outputs=[output], name="quantize"))
        return output


def replace_value(old: ir.Value, new: ir.Value) -> None:
    """Everything that read `old` reads `new`. An output of the graph keeps its name."""
    if old.is_graph_output():
        new.name, old.name = old.name, f"{old.name}.replaced"
    old.replace_all_uses_with(new, replace_graph_outputs=True)
