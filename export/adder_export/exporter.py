"""`export`: trace, lower, fuse, and check the file against PyTorch before it takes its name."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from adder.low_bit import levels_of, unrounded_inputs
from adder.models.resnet import shortcut_coefficients
from adder_export import storage
from adder_export.fusion import fuse
from adder_export.graph import TO_CHANNELS_FIRST, TO_CHANNELS_LAST, Builder, dimensions, layers, new_value, permuted
from adder_export.layer import MAX_RESIDUALS, Affine, Array, Kind, Layer
from adder_export.lowering import Lowering
from adder_export.tracing import trace
from adder_runtime.errors import CheckError, InputError
from adder_runtime.files import StrPath, atomic_output, check_output
from adder_runtime.metadata import InputFormat, ModelInfo
from adder_runtime.preprocess import Preprocess
from adder_runtime.session import Session

# Of an output's largest value. PyTorch rounds each adder output at the size of its large constant, and a deep network
# amplifies that; a wrong graph is off by far more.
TOLERANCE = 0.02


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
    fallback: bool = True,
    dynamic_size: bool = False,
    provenance: dict[str, Any] | None = None,
) -> ExportReport:
    """Write `model`, as in eval mode, to one ONNX file that takes any batch size.

    `preprocess` and `class_names` travel in the file. With `input_format="uint8-nhwc"` the file takes pixels and
    normalises them itself. Without `fallback` it loads only with our library. `dynamic_size` frees height and width.
    """
    check_output(path)
    info = ModelInfo(preprocess, class_names, input_format, provenance)  # type: ignore[arg-type]
    examples = (example_input,) if isinstance(example_input, Tensor) else tuple(example_input)
    if not examples or not all(isinstance(x, Tensor) and x.numel() for x in examples):
        raise InputError("the example input must be a tensor, or a tuple of tensors, with at least one sample")
    if any(t.is_floating_point() and t.dtype != torch.float32 for t in (*examples, *model.parameters())):
        raise InputError("only float32 models export: call .float() on the model and the example input")
    if broken := [name for name, t in model.named_parameters() if not t.isfinite().all()]:
        raise InputError(f"the model's {broken[0]} holds NaN or infinity")

    batched = [x.dim() > 0 and x.shape[:1] == examples[0].shape[:1] for x in examples]
    probes = tuple(_probe(x) if is_batch else x for x, is_batch in zip(examples, batched, strict=True))
    feeds = [x.detach().cpu().contiguous().numpy() for x in probes]
    if input_format == "uint8-nhwc":
        feeds[0] = _random_pixels(probes[0], info)
        probes = (torch.from_numpy(info.require_preprocess().normalize(feeds[0])).to(probes[0].device), *probes[1:])
    axes = [
        ({0: "batch"} if is_batch else {}) | (_size_axes(index) if dynamic_size and x.dim() == 4 else {})
        for index, (x, is_batch) in enumerate(zip(probes, batched, strict=True))
    ]
    with _in_eval_mode(model), unrounded_inputs(model), torch.no_grad():
        try:
            expected = [
                y.cpu().numpy() for y in tree_leaves(model(*(x.clone() for x in probes))) if isinstance(y, Tensor)
            ]
        except (RuntimeError, TypeError, ValueError) as error:
            raise InputError(f"the model does not run on a batch like the example input: {error}") from error
        graph_model = trace(model, probes, axes)

    _name_ends(graph_model.graph)
    lowering = Lowering(graph_model)
    if input_format == "uint8-nhwc":
        _take_pixels(lowering, info.require_preprocess())
    lowering.run()
    fuse(graph_model)
    _note_training(graph_model.graph, model)
    graph_model.metadata_props.update(info.to_props())
    graph_model.producer_name, graph_model.producer_version = "adderctl", version("adderctl")

    content = storage.serialize(graph_model, fallback)
    with atomic_output(path) as temporary:
        temporary.write_bytes(content)
        max_error = _largest_error(Session(temporary).run_all(*feeds), expected)
    adder_layers = sum(layer.kind is Kind.ADDER for _, layer in layers(graph_model.graph))
    return ExportReport(Path(path), len(content), adder_layers, max_error)


@contextlib.contextmanager
def _in_eval_mode(model: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        yield
    finally:
        for module, training in modes.items():
            module.training = training


def _probe(example: Tensor) -> Tensor:
    """Two samples, since tracing fixes a size of 1. The second is noise, in case the example is all zeros."""
    first = example.detach()[:1]
    noise = torch.randn(first.shape, generator=torch.Generator().manual_seed(0)).to(first.device)
    return torch.cat([first, noise if first.is_floating_point() else first]).contiguous()


def _random_pixels(probe: Tensor, info: ModelInfo) -> Array:
    if probe.dim() != 4 or probe.shape[1] != info.require_preprocess().channels:
        raise InputError("uint8-nhwc needs an NCHW example input with as many channels as the preprocessing has")
    return np.random.default_rng(0).integers(0, 256, probe.permute(TO_CHANNELS_LAST).shape, np.uint8)


def _size_axes(index: int) -> dict[int, str]:
    return {2: f"height{index or ''}", 3: f"width{index or ''}"}


def _name_ends(graph: ir.Graph) -> None:
    for stem, values in (("input", graph.inputs), ("output", graph.outputs)):
        for index, value in enumerate(list(values)):
            if stem == "output":  # its own value, even if the model returns an input or one tensor twice
                value = values[index] = Builder(graph).op("Identity", value, shape=value.shape)  # type: ignore[arg-type]
            value.name = stem if len(values) == 1 else f"{stem}{index}"


def _take_pixels(lowering: Lowering, preprocess: Preprocess) -> None:
    graph = lowering.model.graph
    planes = graph.inputs[0]
    shape = permuted(dimensions(planes), TO_CHANNELS_LAST) or []
    pixels = graph.inputs[0] = new_value(shape, ir.DataType.UINT8)
    pixels.name = planes.name
    mean, deviation = np.array(preprocess.mean), np.array(preprocess.std)
    normalise = Layer.elementwise(Affine(1 / (255 * deviation), -mean / deviation), byte_input=True)
    lowering.build.anchor = graph[0]
    (normalised,) = lowering.build.layer(normalise, [pixels], shape, "normalise")
    planes.replace_all_uses_with(lowering.turn_back(normalised, permuted(shape, TO_CHANNELS_FIRST) or []))


def _note_training(graph: ir.Graph, model: nn.Module) -> None:
    levels = levels_of(model)
    for node, layer in layers(graph):
        if layer.kind is Kind.ADDER and node.name in levels:
            node.meta["layer"] = layer.noting(levels=astuple(levels[node.name]))
    for block, k in shortcut_coefficients(model).items():
        for node, layer in layers(graph):
            if (node.name or "").startswith(f"{block}.") and len(layer.residual_weights) == MAX_RESIDUALS:
                node.meta["layer"] = layer.noting(k=round(k.item(), 6))


def _largest_error(actual: list[Array], expected: list[Array]) -> float:
    if [y.shape for y in actual] != [y.shape for y in expected]:
        raise CheckError("the exported model's outputs differ in shape from PyTorch's")
    largest = 0.0
    for ours, theirs in zip(actual, expected, strict=True):
        finite = np.isfinite(theirs)
        error = float(np.abs(ours[finite].astype(np.float64) - theirs[finite]).max(initial=0))
        if not error <= TOLERANCE * np.abs(theirs[finite]).max(initial=0) + 1e-5:
            raise CheckError(f"the exported model differs from PyTorch by up to {error:.3g}, so it was not written")
        largest = max(largest, error)
    return largest
