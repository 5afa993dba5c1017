"""What each node of a model does and costs, for one sample."""

import math
from dataclasses import dataclass

import onnx_ir as ir

from adder_export import storage
from adder_export.graph import DOMAIN, TO_CHANNELS_FIRST, constant_of, dimensions, layer_of, operands, permuted
from adder_export.layer import Array, Kind, Layer
from adder_runtime.files import StrPath


@dataclass(frozen=True)
class LayerSummary:
    """Shapes are PyTorch's, with None for a free size. A count that depends on a free size is None too."""

    name: str
    operator: str
    output_shape: tuple[int | None, ...]
    bytes: int
    fast_path: bool
    weight_shape: tuple[int, ...] | None = None
    bits: int | None = None
    additions: int | None = None
    multiplications: int | None = None
    fused: tuple[str, ...] = ()
    weights: Array | None = None  # codes, in a quantized layer
    shortcut_k: float | None = None
    quantization_error: float | None = None


def summarize(path: StrPath) -> list[LayerSummary]:
    model, _ = storage.load(path)
    return [_summarize(node) for node in model.graph if node.op_type != "Constant"]


def _summarize(node: ir.Node) -> LayerSummary:
    sizes = dimensions(node.outputs[0])
    own = node.domain == DOMAIN
    shape = tuple(
        size if isinstance(size, int) else None for size in (own and permuted(sizes, TO_CHANNELS_FIRST)) or sizes
    )
    layer = layer_of(node)
    if layer is None:
        stored = sum(array.nbytes for array in map(constant_of, node.inputs) if array is not None)
        return LayerSummary(node.name or "", node.op_type, shape, stored, own)
    weights = (
        layer.weights.transpose(TO_CHANNELS_FIRST) if layer.weights is not None and layer.has_learned_weights else None
    )
    additions, multiplications = _operations(node, layer)
    return LayerSummary(
        node.name or "",
        node.op_type,
        shape,
        bytes=sum(array.nbytes for array in storage.stored_constants(layer).values()),
        fast_path=True,
        weight_shape=None if weights is None else weights.shape,
        bits=layer.narrowing.bits if layer.byte_input else 32,
        additions=additions,
        multiplications=multiplications,
        fused=layer.fused,
        weights=weights,
        shortcut_k=layer.notes.get("k"),
        quantization_error=layer.notes.get("error"),
    )


def _operations(node: ir.Node, layer: Layer) -> tuple[int | None, int | None]:
    """As the AdderNet paper counts: two additions for an adder term, one of each for a dense one. To these comes one
    multiply-add per output for the scale and bias, and one for each residual and second output."""
    sizes = [*dimensions(node.outputs[0])[1:], *(dimensions(operands(node)[0])[1:3] if layer.kind is Kind.MEAN else ())]
    known = [size for size in sizes if isinstance(size, int)]
    if not sizes or len(known) < len(sizes):
        return None, None
    outputs = math.prod(known[:3])
    terms = (
        math.prod(known)
        * math.prod(layer.window.kernel_shape)
        * (layer.in_channels // layer.group if layer.has_learned_weights else 1)
    )
    finishing = outputs * (len(node.outputs) + len(layer.residual_weights))
    if layer.is_elementwise:
        return finishing, finishing
    dense = layer.kind is Kind.DENSE and layer.has_learned_weights
    return terms * (2 if layer.kind is Kind.ADDER else 1) + finishing, terms * dense + finishing
