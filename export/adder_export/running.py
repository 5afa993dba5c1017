"""Runs a graph under rewriting, or one layer, with our kernels."""

from collections.abc import Sequence

import onnx_ir as ir
import onnxruntime

from adder_export import storage
from adder_export.graph import Builder, element_type, new_value
from adder_export.layer import Array, Layer
from adder_runtime.errors import InputError
from adder_runtime.library import library_path


def open_session(model: ir.Model, watched: Sequence[ir.Value] = ()) -> onnxruntime.InferenceSession:
    """The `watched` tensors follow the model's own outputs."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.enable_cpu_mem_arena = False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # numpy needs the cores in between
    options.register_custom_ops_library(library_path())
    graph, own = model.graph, len(model.graph.outputs)
    copies = [Builder(graph).op("Identity", value) for value in watched]
    graph.outputs.extend(copies)
    try:
        return onnxruntime.InferenceSession(storage.serialize(model, fallback=False), options)
    finally:
        while len(graph.outputs) > own:
            graph.outputs.pop()
        graph.remove([node for value in copies if (node := value.producer())], safe=True)


def run(session: onnxruntime.InferenceSession, inputs: Sequence[Array]) -> list[Array]:
    names = [spec.name for spec in session.get_inputs()]
    try:
        outputs: list[Array] = session.run(None, dict(zip(names, inputs, strict=True)))
    except Exception as error:  # ONNX Runtime's exceptions share no base class
        raise InputError(f"a calibration batch does not fit the model: {error}") from error
    return outputs


def run_layer(layer: Layer, x: Array) -> Array:
    """Its output, as [pixels, channels]."""
    source = new_value(x.shape, element_type(layer.byte_input))
    source.name = "x"
    graph = ir.Graph([source], [], nodes=[], name="layer")
    graph.outputs.extend(Builder(graph).layer(layer, [source], None))
    return run(open_session(ir.Model(graph, ir_version=storage.IR_VERSION)), [x])[0].reshape(-1, layer.out_channels)
