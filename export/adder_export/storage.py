"""Between a graph under rewriting and the file: the operators' inputs and attributes, and the packing of weights."""

import json
from dataclasses import asdict, fields
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import DeduplicateInitializersPass

from adder_export import bodies
from adder_export.graph import (
    DOMAIN,
    QUANTIZE_PLANES,
    Builder,
    attribute,
    constant_of,
    layers,
    operands,
    remove_unused,
)
from adder_export.layer import MAX_RESIDUALS, NO_CLAMP, Affine, Array, Kind, Layer, Narrowing, Window
from adder_runtime.errors import InputError
from adder_runtime.files import StrPath
from adder_runtime.ready import resolve_model
from adder_runtime.session import Session

IR_VERSION = 8  # with the bodies' opset, the newest that the oldest ONNX Runtime we support loads


def pack_bits(codes: Array, bits: int) -> Array:
    """A little-endian stream of `bits` bits for each code."""
    if bits == 8:
        return codes.ravel()
    return np.packbits(np.unpackbits(codes.reshape(-1, 1), axis=1, count=bits, bitorder="little"), bitorder="little")


def unpack_bits(stream: Array, bits: int, count: int) -> Array:
    if bits == 8:
        return stream
    digits = np.unpackbits(stream, count=count * bits, bitorder="little").reshape(count, bits)
    return np.packbits(digits, axis=1, bitorder="little").ravel()


def _attributes(layer: Layer) -> dict[str, Any]:
    """All of them on every node: a function's defaults never reach a kernel."""
    attributes: dict[str, Any] = {} if layer.kind is Kind.MEAN else asdict(layer.window)
    if layer.weights is not None:
        attributes["group"] = layer.group
    if layer.kind is Kind.ADDER:
        attributes |= asdict(layer.narrowing) if layer.byte_input else {"input_relu": int(layer.input_relu)}
    if not layer.byte_output:
        attributes["min"], attributes["max"] = map(float, layer.clamp)
    return attributes


def stored_constants(layer: Layer) -> dict[str, Array]:
    """The constant inputs of a layer's node."""
    coefficients = np.zeros((6, layer.out_channels), np.float32)
    rows = (layer.output.scale, layer.output.bias, *layer.residual_weights)
    coefficients[: len(rows)] = rows
    if layer.branch:
        coefficients[4:] = layer.branch.scale, layer.branch.bias
    constants: dict[str, Array] = {"coefficients": coefficients}
    if layer.kind is not Kind.MEAN:
        neutral = -np.inf if layer.kind is Kind.MAX and not layer.byte_input else 0
        padding = neutral if layer.padding is None or not any(layer.window.pads) else layer.padding
        constants["padding"] = np.full(layer.in_channels, padding, np.uint8 if layer.byte_input else np.float32)
    if layer.weights is not None:
        constants["W"] = pack_bits(layer.weights, layer.narrowing.bits)
    return constants


def _store_layer(model: ir.Model, node: ir.Node, layer: Layer, fallback: bool) -> None:
    build = Builder(model.graph)
    inputs, constants, attributes = operands(node), stored_constants(layer), _attributes(layer)
    absent = build.constant(0, np.uint8 if layer.byte_input else np.float32)
    inputs += [absent] * (1 + MAX_RESIDUALS - len(inputs)) + [build.constant(array) for array in constants.values()]
    node.resize_inputs(len(inputs))
    for index, value in enumerate(inputs):
        node.replace_input_with(index, value)
    node.op_type = layer.operator
    node.attributes.update({item.name: item for item in ir.convenience.convert_attributes(attributes)})
    node.doc_string = json.dumps(layer.notes, separators=(",", ":")) if layer.notes else None
    if fallback and (DOMAIN, node.op_type, "") not in model.functions:
        body = bodies.layer_body(layer, list(attributes), ["X", "A", "B", *constants])
        model.functions[body.identifier()] = body


def _name_everything(graph: ir.Graph) -> None:
    """Short unique names for values, and unique ones for nodes. The model's inputs and outputs keep theirs."""
    kept = {*graph.inputs, *graph.outputs}
    nodes = list(ir.traversal.RecursiveGraphIterator(graph))
    initializers = list(graph.initializers.values())
    graph.initializers.clear()
    for number, value in enumerate([*initializers, *(output for node in nodes for output in node.outputs)]):
        if value not in kept and value.name != "":
            value.name = f"_{number}"
    for value in initializers:
        graph.register_initializer(value)
    taken = set()
    for number, node in enumerate(nodes):
        name = node.name if node.name and not node.name.startswith("node_") else node.op_type
        node.name = f"{name}#{number}" if name in taken else name
        taken.add(node.name)


def serialize(model: ir.Model, fallback: bool = True) -> bytes:
    """The file's bytes. `fallback` attaches the operators' bodies."""
    stored = model.clone()
    for (_, layer), node in zip(layers(model.graph), _layer_nodes(stored.graph), strict=True):
        _store_layer(stored, node, layer, fallback)
    if fallback and any(node.op_type == QUANTIZE_PLANES for node in stored.graph):
        body = bodies.quantize_planes_body()
        stored.functions[body.identifier()] = body
    remove_unused(stored)
    DeduplicateInitializersPass(size_limit=1 << 16)(stored)
    _name_everything(stored.graph)
    stored.ir_version = IR_VERSION
    stored.opset_imports.update({"": bodies.OPSET, DOMAIN: 1})
    proto = ir.to_proto(stored)
    described = [info for info in proto.graph.value_info if info.name not in stored.graph.initializers]
    del proto.graph.value_info[:]
    proto.graph.value_info.extend(described)
    return bytes(proto.SerializeToString())


def _layer_nodes(graph: ir.Graph) -> list[ir.Node]:
    return [node for node in graph if node.domain == DOMAIN and node.op_type != QUANTIZE_PLANES]


def _notes(node: ir.Node) -> dict[str, Any]:
    try:
        return dict(json.loads(node.doc_string or "{}"))
    except (ValueError, TypeError):
        return {}  # another tool's remark


def _load_layer(node: ir.Node) -> None:
    x, *residuals = node.inputs[: 1 + MAX_RESIDUALS]
    table, padding, stream, *_ = *map(constant_of, node.inputs[1 + MAX_RESIDUALS :]), None, None
    assert table is not None
    coefficients = table.astype(np.float64)

    def settings(kind: type[Window] | type[Narrowing]) -> dict[str, Any]:
        return {field.name: attribute(node, field.name, field.default) for field in fields(kind)}

    byte_input = node.op_type.startswith("Q")
    window = Window(**{name: tuple(sizes) for name, sizes in settings(Window).items()})
    narrowing, group, weights = Narrowing(**settings(Narrowing)), attribute(node, "group", 1), None
    if stream is not None and padding is not None:
        shape = (table.shape[1], *window.kernel_shape, len(padding) // group)
        weights = unpack_bits(stream, narrowing.bits, int(np.prod(shape))).reshape(shape)
    used = [index for index in range(MAX_RESIDUALS) if coefficients[2 + index].any()]
    node.meta["layer"] = Layer(
        kind=next(kind for kind in Kind if kind.value in node.op_type),
        output=Affine(*coefficients[:2]),
        weights=weights,
        window=window,
        group=group,
        padding=padding,
        residual_weights=tuple(coefficients[2 + index] for index in used),
        branch=Affine(*coefficients[4:]) if len(node.outputs) > 1 else None,
        clamp=(attribute(node, "min", NO_CLAMP[0]), attribute(node, "max", NO_CLAMP[1])),
        input_relu=bool(attribute(node, "input_relu")),
        byte_input=byte_input,
        byte_output="ToFloat" not in node.op_type if byte_input else "ToBytes" in node.op_type,
        narrowing=narrowing,
        notes=_notes(node),
    )
    node.attributes.clear()
    node.resize_inputs(1 + len(used))
    for position, value in enumerate([x, *(residuals[index] for index in used)]):
        node.replace_input_with(position, value)


def load(path: StrPath) -> tuple[ir.Model, bool]:
    """A file's graph, ready for rewriting, and whether the file holds the operators' bodies."""
    Session(path, threads=1)  # the library checks every node, and names what is wrong
    try:
        model = ir.from_proto(onnx.load(resolve_model(path), format="protobuf"))
    except Exception as error:
        raise InputError(f"cannot read {path}: {error}") from error
    assert isinstance(model, ir.Model)
    own_functions = [key for key in model.functions if key[0] == DOMAIN]
    for key in own_functions:
        del model.functions[key]
    for node in _layer_nodes(model.graph):
        _load_layer(node)
    remove_unused(model)
    return model, bool(own_functions)
