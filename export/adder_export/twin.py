"""A model's twin: the same network with ordinary convolutions, in standard operators, at the same precision.

It is for timing alone, so its weights are random. It is written as a user's export of that CNN would be: channels
first, with batch norm folded into the convolutions.
"""

import contextlib
import logging
import math
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import numpy as np
import onnx_ir as ir
import onnxruntime
from numpy.typing import ArrayLike
from onnxruntime import quantization

from adder_export import frames, storage
from adder_export.graph import (
    TO_CHANNELS_FIRST,
    TO_CHANNELS_LAST,
    Builder,
    constant_of,
    layer_of,
    layers,
    operands,
    replace_value,
)
from adder_export.layer import Array, Layer
from adder_export.operators import CHANNEL_GATE, DOMAIN, FLOAT_SHUFFLE, QUANTIZE_PLANES, Kind
from adder_export.shuffling import Shuffle
from adder_runtime.files import StrPath, atomic_output, check_output
from adder_runtime.ready import resolve_model

_CALIBRATION_SIZE = 64  # stands in for a free height or width


def write_twin(model_path: StrPath, out_path: StrPath) -> None:
    """For a quantized model the twin is static, per-channel int8, which is ONNX Runtime's fastest."""
    check_output(out_path, resolve_model(model_path))
    model, _ = storage.load(model_path)
    quantized = any(layer.byte_input and layer.has_learned_weights for _, layer in layers(model.graph))
    frames.take_fitted_pixels(model.graph)
    _standardize(model)
    with tempfile.TemporaryDirectory() as folder, atomic_output(out_path) as target:
        # ONNX Runtime's own rewrites cancel the changes of layout between layers.
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(Path(folder, "float.onnx") if quantized else target)
        session = onnxruntime.InferenceSession(storage.serialize(model), options)
        if quantized:
            with _no_advice():
                quantization.quantize_static(
                    options.optimized_model_filepath,
                    target,
                    _Noise(session),
                    per_channel=True,
                    activation_type=quantization.QuantType.QUInt8,
                    weight_type=quantization.QuantType.QInt8,
                )


@contextlib.contextmanager
def _no_advice() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)


class _Noise(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, session: onnxruntime.InferenceSession) -> None:
        rng, feed = np.random.default_rng(0), {}
        for spec in session.get_inputs():
            shape = [
                size if isinstance(size, int) else _CALIBRATION_SIZE if axis else 2
                for axis, size in enumerate(spec.shape)
            ]
            dtype = ir.DataType[spec.type.removeprefix("tensor(").rstrip(")").upper()].numpy()
            feed[spec.name] = (2 * rng.random(shape)).astype(dtype)
        self.feeds = iter([feed])

    def get_next(self) -> dict[str, Array] | None:
        return next(self.feeds, None)


def _standardize(model: ir.Model) -> None:
    graph, rng = model.graph, np.random.default_rng(0)
    for node in list(graph):
        build = Builder(graph, node)
        if layer := layer_of(node):
            inputs = [
                build.op("Cast", x, to=1) if x.is_graph_input() and layer.byte_input else x for x in operands(node)
            ]
            outputs = _convolutional(build, layer, [build.transpose(x, TO_CHANNELS_FIRST) for x in inputs], rng)
        elif node.op_type == QUANTIZE_PLANES:
            outputs = operands(node)[:1]
        elif node.op_type == CHANNEL_GATE:
            x, gates = (build.transpose(x, TO_CHANNELS_FIRST) for x in operands(node)[:2])
            outputs = [build.op("Mul", x, gates if _is_straight(node.inputs[3]) else build.op("Sigmoid", gates))]
        elif (shuffle := Shuffle.of(node)) and shuffle.block[0] == shuffle.block[1]:
            outputs = [_shuffled(build, shuffle, build.transpose(operands(node)[0], TO_CHANNELS_FIRST))]
        else:
            node.op_type = FLOAT_SHUFFLE if shuffle else node.op_type
            continue
        for old, new in zip(node.outputs, outputs, strict=False):
            replace_value(old, build.transpose(new, TO_CHANNELS_LAST))
        graph.remove(node, safe=True)
    for node in graph:
        for value in node.outputs:
            if not value.is_graph_output():
                value.type = value.shape = None  # bytes have become floats
    model.metadata_props.clear()
    model.opset_imports.pop(DOMAIN, None)


def _is_straight(table: ir.Value | None) -> bool:
    return bool(np.allclose(np.diff(np.asarray(constant_of(table)), 2), 0, atol=1e-6))


def _shuffled(build: Builder, shuffle: Shuffle, x: ir.Value) -> ir.Value:
    y = build.op("DepthToSpace", x, blocksize=shuffle.block[0], mode="CRD" if shuffle.channels_outer else "DCR")
    bounds = (shuffle.crop[:2], [-margin or sys.maxsize for margin in shuffle.crop[2:]], (2, 3))
    return build.op("Slice", y, *(build.constant(part, np.int64) for part in bounds)) if any(shuffle.crop) else y


def _activated(build: Builder, layer: Layer, y: ir.Value) -> ir.Value:
    def number(value: ArrayLike) -> ir.Value:
        return build.constant(value, np.float32)

    if "hardsigmoid" in layer.fused:
        y = build.op("HardSigmoid", y)
    elif "clip" in layer.fused:
        y = build.op("Clip", y, number(0), number(6))
    elif "relu" in layer.fused:
        y = build.op("Relu", y)
    match layer.fused[-1:]:
        case ("silu",):
            return build.op("Mul", y, build.op("Sigmoid", y))
        case ("gelu",):
            share = build.op("Add", build.op("Erf", build.op("Div", y, number(math.sqrt(2)))), number(1))
            return build.op("Mul", build.op("Mul", y, share), number(0.5))
        case ("hardswish",):
            return build.op("HardSwish", y)
        case ("leaky relu",):
            return build.op("LeakyRelu", y)
        case ("prelu",):
            return build.op("PRelu", y, number(np.full((layer.out_channels, 1, 1), 0.25)))
    return y


def _convolutional(build: Builder, layer: Layer, inputs: list[ir.Value], rng: np.random.Generator) -> list[ir.Value]:
    """The layer's output, and its sum before any residual."""
    x, *residuals = inputs
    window, channels = asdict(layer.window), layer.out_channels
    linear = layer.notes.get("linear") and not residuals and not layer.branch
    if layer.weights is not None and layer.has_learned_weights:
        shape = layer.weights.transpose(TO_CHANNELS_FIRST).shape
        weights = rng.standard_normal(shape, np.float32) / math.sqrt(math.prod(shape[1:]))
        bias = build.constant(rng.standard_normal(channels, np.float32) / 10)
        if linear:
            y = build.op("Gemm", build.op("Flatten", x), build.constant(weights.reshape(channels, -1)), bias, transB=1)
        else:
            y = build.op("Conv", x, build.constant(weights), bias, group=layer.group, **window)
    else:
        if layer.kind is Kind.MEAN:
            y = build.op("GlobalAveragePool", x)
        elif layer.kind is Kind.MAX:
            y = build.op("MaxPool", x, **window)
        elif layer.is_elementwise:
            y = x
        else:
            del window["dilations"]
            y = build.op("AveragePool", x, count_include_pad=1, **window)
        if "batch norm" in layer.fused:
            # All different: ONNX Runtime's quantizer renames a shared constant, and the new name may be taken.
            y = build.op("BatchNormalization", y, *map(build.constant, 0.5 + rng.random((4, channels), np.float32)))
    branch = y
    terms = [y, *residuals]
    if "scale" in layer.fused and len(residuals) > 1:  # both multistep shortcuts weigh two of their three terms
        terms[1:] = [build.op("Mul", term, build.constant(0.5, np.float32)) for term in residuals]
    for term in terms[1:]:
        y = build.op("Add", y, term)
    y = _activated(build, layer, y)
    return [build.op("Reshape", y, build.constant([-1, channels, 1, 1], np.int64)) if linear else y, branch]
