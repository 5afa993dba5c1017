"""`export`: trace, lower, fuse, and check the file against PyTorch before it takes its name."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor, nn

from adder.low_bit import levels_of, unrounded_inputs
from adder.models.resnet import shortcut_coefficients
from adder.modes import in_eval_mode, unwrapped
from adder_export import expectations, frames, storage
from adder_export.checking import Checker, check_state
from adder_export.fusion import fuse
from adder_export.graph import TO_CHANNELS_FIRST, TO_CHANNELS_LAST, Builder, dimensions, layers, new_value, permuted
from adder_export.layer import MAX_RESIDUALS, Affine, Layer
from adder_export.lowering import Layout, lower
from adder_export.operators import Kind
from adder_export.tracing import trace
from adder_runtime.errors import InputError
from adder_runtime.files import StrPath, atomic_output, check_output
from adder_runtime.metadata import InputFormat, ModelInfo
from adder_runtime.preprocess import Preprocess
from adder_runtime.session import Session


@dataclass(frozen=True)
class ExportReport:
    path: Path
    bytes: int
    adder_layers: int
    max_error: float


def export(
    model: nn.Module,
    example_input: Tensor | Sequence[Tensor],
    path: StrPath,
    *,
    preprocess: Preprocess | None = None,
    class_names: Sequence[str] | None = None,
    input_format: InputFormat = "float32-nchw",
    bgr: bool = False,
    fallback: bool = True,
    dynamic_size: bool = False,
    provenance: dict[str, Any] | None = None,
) -> ExportReport:
    """Write `model`, as in eval mode, to one ONNX file that takes any batch size.

    `preprocess` and `class_names` travel in the file. With `input_format="uint8-nhwc"` the file takes frames of any
    size, in RGB or else `bgr`, and crops, resizes and normalises them itself. Without `fallback` it loads only with
    our library. `dynamic_size` runs the network itself at any height and width, or any length of a sequence.
    A model that is broken, or a file that differs from it, is refused.
    """
    check_output(path, kind="model")
    info = ModelInfo(preprocess, class_names, input_format, provenance, bgr)  # type: ignore[arg-type]
    if bgr and dynamic_size:
        raise InputError("BGR is turned to RGB while frames are resized, which a dynamic size leaves out")
    examples = (example_input,) if isinstance(example_input, Tensor) else tuple(example_input)
    if not examples or not all(isinstance(x, Tensor) and x.numel() for x in examples):
        raise InputError("the example input must be a tensor, or a tuple of tensors, with at least one sample")
    if any(x.is_floating_point() and x.dtype != torch.float32 for x in examples):
        raise InputError("the example input must be float32")

    with _bare(model) as model, in_eval_mode(model), unrounded_inputs(model), torch.no_grad():
        check_state(model)
        checker = Checker(model, examples, info)
        checker.check_model()
        axes = [
            ({0: "batch"} if is_batch else {}) | (_size_axes(index, x) if dynamic_size and is_batch else {})
            for index, (x, is_batch) in enumerate(zip(examples, checker.batched, strict=True))
        ]
        traced = trace(model, checker.probe(2).inputs, axes)  # two samples, since tracing fixes a size of 1
        content = _rewrite(traced.model, model, info, fallback, dynamic_size)
        with atomic_output(path) as temporary:
            temporary.write_bytes(content)
            max_error = checker.check_file(Session(temporary), traced, dynamic_size)
    adder_layers = sum(layer.kind is Kind.ADDER for _, layer in layers(traced.model.graph))
    return ExportReport(Path(path), len(content), adder_layers, max_error)


def _rewrite(graph_model: ir.Model, model: nn.Module, info: ModelInfo, fallback: bool, dynamic_size: bool) -> bytes:
    _name_ends(graph_model.graph)
    layout = Layout(graph_model.graph)
    if info.input_format == "uint8-nhwc":
        _take_pixels(layout, info.require_preprocess())
    lower(graph_model, layout)
    expectations.propagate(graph_model.graph)
    fuse(graph_model)
    if info.input_format == "uint8-nhwc" and not dynamic_size:
        frames.take_frames(graph_model.graph, info)
    _note_training(graph_model.graph, model)
    graph_model.metadata_props.update(info.to_props())
    graph_model.producer_name, graph_model.producer_version = "adderctl", version("adderctl")
    return storage.serialize(graph_model, fallback)


@contextlib.contextmanager
def _bare(model: nn.Module) -> Iterator[nn.Module]:
    """Without the wrappers that averaging, compiling and parallel training put around it or around its parts."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        pending = [model := unwrapped(model)]
        for parent in pending:
            for name, child in list(parent.named_children()):
                pending.append(inner := unwrapped(child))
                if inner is not child:
                    stack.callback(setattr, parent, name, child)
                    setattr(parent, name, inner)
        yield model


def _size_axes(index: int, x: Tensor) -> dict[int, str]:
    names = {3: ["length"], 4: ["height", "width"]}.get(x.dim(), [])
    return {axis: f"{name}{index or ''}" for axis, name in enumerate(names, 2)}


def _name_ends(graph: ir.Graph) -> None:
    for stem, values in (("input", graph.inputs), ("output", graph.outputs)):
        for index, value in enumerate(list(values)):
            if stem == "output":  # its own value, even if the model returns an input or one tensor twice
                value = values[index] = Builder(graph).op("Identity", value, shape=value.shape)  # type: ignore[arg-type]
            value.name = stem if len(values) == 1 else f"{stem}{index}"


def _take_pixels(layout: Layout, preprocess: Preprocess) -> None:
    graph = layout.build.graph
    planes = graph.inputs[0]
    shape = permuted(dimensions(planes), TO_CHANNELS_LAST) or []
    pixels = graph.inputs[0] = new_value(shape, ir.DataType.UINT8)
    pixels.name = planes.name
    mean, deviation = np.array(preprocess.mean), np.array(preprocess.std)
    normalise = Layer.elementwise(Affine(1 / (255 * deviation), -mean / deviation), byte_input=True)
    layout.build.anchor = graph[0]
    (normalised,) = layout.build.layer(normalise, [pixels], shape, "normalise")
    planes.replace_all_uses_with(layout.turn_back(normalised, permuted(shape, TO_CHANNELS_FIRST) or []))


def _note_training(graph: ir.Graph, model: nn.Module) -> None:
    levels = levels_of(model)
    for node, layer in layers(graph):
        if layer.kind is Kind.ADDER and (node.name or "") in levels:
            node.meta["layer"] = replace(layer, trained_levels=levels[node.name or ""])
    for block, k in shortcut_coefficients(model).items():
        for node, layer in layers(graph):
            if (node.name or "").startswith(f"{block}.") and len(layer.residual_weights) == MAX_RESIDUALS:
                node.meta["layer"] = layer.noting(k=round(k.item(), 6))
