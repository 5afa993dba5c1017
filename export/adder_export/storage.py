"""Between a graph under rewriting and the file: the operators' inputs and attributes, and the packing of weights."""

import contextlib
import json
import math
from dataclasses import asdict
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import DeduplicateInitializersPass

from adder_export import bodies
from adder_export.graph import Builder, constant_of, dimensions, element_type, layers, operands, remove_unused
from adder_export.layer import MAX_RESIDUALS, NO_CLAMP, Activation, Affine, Array, Layer, Narrowing, Window, index_bits
from adder_export.operators import (
    DOMAIN,
    NARROWING_ATTRIBUTES,
    OPERATORS,
    OPSET,
    RESIDUAL_ROWS,
    WINDOW_ATTRIBUTES,
    Ending,
    Kind,
)
from adder_runtime.errors import InputError
from adder_runtime.files import StrPath
from adder_runtime.levels import Levels
from adder_runtime.metadata import FORMAT_VERSION, VERSION_KEY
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
    values = asdict(layer.window) | asdict(layer.narrowing)
    values |= {"group": layer.group, "input_relu": int(layer.input_relu), "levels": layer.weight_levels}
    values["min"], values["max"] = map(float, layer.clamp)
    attributes = {name: values[name] for name in layer.operator.attributes}
    if layer.trained_levels and not layer.byte_input:
        attributes["trained_levels"] = layer.trained_levels.numbers()
    if layer.expected and not layer.byte_input:
        attributes["expected_mean"] = ir.tensor(layer.expected.bias.astype(np.float32))
        attributes["expected_deviation"] = ir.tensor(layer.expected.scale.astype(np.float32))
    return attributes


def _coefficients(layer: Layer) -> Array:
    rows = {"scale": layer.output.scale, "bias": layer.output.bias}
    rows.update(zip(RESIDUAL_ROWS, layer.residual_weights, strict=False))
    if second := layer.activation.after if layer.activation else layer.branch:
        rows |= {"second_scale": second.scale, "second_bias": second.bias}
    names = layer.operator.rows[: 1 + max(map(layer.operator.rows.index, rows))]  # missing rows count as zero
    return np.array([rows.get(name, np.zeros(layer.out_channels)) for name in names], np.float32)


def stored_constants(layer: Layer) -> dict[str, Array]:
    """The constant inputs of a layer's node."""
    constants = {"coefficients": _coefficients(layer)}
    if layer.kind is not Kind.MEAN:
        neutral = -np.inf if layer.kind is Kind.MAX and not layer.byte_input else 0
        padding = neutral if layer.padding is None or not any(layer.window.pads) else layer.padding
        constants["padding"] = np.full(layer.in_channels, padding, np.uint8 if layer.byte_input else np.float32)
    if layer.weights is not None:
        levels = layer.weight_levels
        stored = np.searchsorted(levels, layer.weights).astype(np.uint8) if levels else layer.weights
        constants["W"] = pack_bits(stored, index_bits(levels) or layer.narrowing.bits)
    if activation := layer.activation:
        size = len(activation.values) if activation.ending is Ending.CURVE else layer.out_channels
        constants["activation"] = np.full(size, activation.values, np.float32)
    return constants


def _store_layer(node: ir.Node, layer: Layer, build: Builder) -> None:
    inputs, constants = operands(node), stored_constants(layer)
    absent = build.constant(0, np.uint8 if layer.byte_input else np.float32)
    inputs += [absent] * (1 + MAX_RESIDUALS - len(inputs))
    _set_inputs(node, inputs + [build.constant(constants[name]) for name in layer.operator.constants])
    node.op_type = layer.operator.name
    node.attributes.update({item.name: item for item in ir.convenience.convert_attributes(_attributes(layer))})
    node.doc_string = json.dumps(layer.notes, separators=(",", ":")) if layer.notes else None


def _set_inputs(node: ir.Node, inputs: list[ir.Value]) -> None:
    node.resize_inputs(len(inputs))
    for index, value in enumerate(inputs):
        node.replace_input_with(index, value)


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
        _store_layer(node, layer, Builder(stored.graph))
    remove_unused(stored)
    if fallback:
        for name in dict.fromkeys(node.op_type for node in stored.graph if node.domain == DOMAIN):
            stored.functions[DOMAIN, name, ""] = bodies.body(name)
    if VERSION_KEY in stored.metadata_props:
        stored.metadata_props[VERSION_KEY] = str(FORMAT_VERSION)
    DeduplicateInitializersPass(size_limit=1 << 16)(stored)
    _name_everything(stored.graph)
    stored.ir_version = IR_VERSION
    stored.opset_imports.update({"": OPSET, DOMAIN: 1})
    proto = ir.to_proto(stored)
    described = [info for info in proto.graph.value_info if info.name not in stored.graph.initializers]
    del proto.graph.value_info[:]
    proto.graph.value_info.extend(described)
    return bytes(proto.SerializeToString())


def _layer_nodes(graph: ir.Graph) -> list[ir.Node]:
    return [node for node in graph if node.domain == DOMAIN and node.op_type in OPERATORS]


def _notes(node: ir.Node) -> dict[str, Any]:
    try:
        return dict(json.loads(node.doc_string or "{}"))
    except ValueError, TypeError:
        return {}  # another tool's remark


def _load_layer(node: ir.Node) -> None:
    operator, notes = OPERATORS[node.op_type], _notes(node)
    settings = {name: item.value for name, item in node.attributes.items()}
    x, *residuals = operands(node)[: 1 + MAX_RESIDUALS]
    arrays = (np.asarray(constant_of(value)) for value in node.inputs[1 + MAX_RESIDUALS :])
    constants = dict(zip(operator.constants, arrays, strict=True))
    table = constants["coefficients"].astype(np.float64)
    channels = table.shape[1]
    rows = dict.fromkeys(operator.rows, np.zeros(channels)) | dict(zip(operator.rows, table, strict=False))
    used = {row: value for row, value in zip(RESIDUAL_ROWS, residuals, strict=True) if rows[row].any()}
    window = Window(**{name: tuple(settings[name]) for name in WINDOW_ATTRIBUTES if name in settings})
    narrowing = Narrowing(**{name: settings[name] for name in NARROWING_ATTRIBUTES if name in settings})
    group, weights = settings.get("group", 1), None
    if operator.kind.has_weights:
        shape = (channels, *window.kernel_shape, len(constants["padding"]) // group)
        levels = settings["levels"] if operator.level_weights else ()
        stored = unpack_bits(constants["W"], index_bits(levels) or narrowing.bits, math.prod(shape)).reshape(shape)
        weights = np.array(levels, np.uint8)[stored] if levels else stored
    ending = operator.ending
    second = Affine(*(rows[row] for row in ending.rows)) if ending.rows else None
    node.meta["layer"] = Layer(
        kind=operator.kind,
        output=Affine(rows["scale"], rows["bias"]),
        weights=weights,
        window=window,
        group=group,
        padding=constants.get("padding"),
        residual_weights=tuple(rows[row] for row in used),
        branch=second if ending is Ending.BRANCH else None,
        activation=Activation(ending, constants["activation"], second) if ending.activates else None,
        clamp=(settings.get("min", NO_CLAMP[0]), settings.get("max", NO_CLAMP[1])),
        input_relu=bool(settings.get("input_relu")),
        byte_input=operator.byte_input,
        byte_output=operator.byte_output,
        narrowing=narrowing,
        # Format 1 kept the levels among the notes.
        trained_levels=_levels(node, settings.get("trained_levels", notes.pop("levels", None))),
        expected=_expected(settings, channels),
        notes=notes,
    )
    node.attributes.clear()
    _set_inputs(node, [x, *used.values()])
    _describe(operands(node), operator.byte_input, node.meta["layer"].in_channels, channels)
    _describe(list(node.outputs), operator.byte_output, channels, channels)


def _levels(node: ir.Node, numbers: Any) -> Levels | None:
    try:
        return None if numbers is None else Levels.parse(numbers)
    except (TypeError, ValueError) as error:
        raise InputError(f"the fine-tuned levels of the layer {node.name} are damaged") from error


def _expected(settings: dict[str, Any], channels: int) -> Affine | None:
    with contextlib.suppress(KeyError, AttributeError, ValueError):
        parts = (settings[name].numpy() for name in ("expected_deviation", "expected_mean"))
        return Affine(*(part.astype(np.float64).reshape(channels) for part in parts))
    return None


def _describe(values: list[ir.Value], as_bytes: bool, first_channels: int, other_channels: int) -> None:
    """Other tools drop or guess the types and shapes around an operator that they do not know."""
    for index, value in enumerate(values):
        value.type = ir.TensorType(element_type(as_bytes))
        sizes = dimensions(value)[:3] if len(dimensions(value)) == 4 else (None,) * 3
        value.shape = ir.Shape([*sizes, other_channels if index else first_channels])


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
