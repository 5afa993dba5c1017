"""What each node of a model does and costs, for one sample."""

from dataclasses import dataclass

import onnx_ir as ir

from adder_export import storage
from adder_export.counting import CONVOLUTIONS, PRODUCTS, Counter
from adder_export.graph import TO_CHANNELS_FIRST, constant_of, dimensions, is_standard, layer_of, layers
from adder_export.layer import Array
from adder_export.operators import DOMAIN
from adder_export.reasons import why_float
from adder_runtime.files import StrPath
from adder_runtime.metadata import ModelInfo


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
    why_float: str | None = None  # for a node that works in float, in a quantized model or among our layers


def summarize(path: StrPath, size: tuple[int, ...] | None = None) -> list[LayerSummary]:
    """`size` is the height and width, or the length, where the file leaves them free. The default is the size that
    the file prepares pictures at."""
    model, _ = storage.load(path)
    preprocess = ModelInfo.from_props(model.metadata_props).preprocess
    counter, own = (
        Counter(path, size or (preprocess.size if preprocess else ())),
        [layer for _, layer in layers(model.graph)],
    )
    quantized = any(layer.byte_input and layer.has_learned_weights for layer in own)
    summaries = []
    for node in model.graph:
        if node.op_type != "Constant":
            explained = quantized or (own and not layer_of(node) and node.doc_string)
            summaries.append(_summarize(node, counter, why_float(node) if explained else None))
    return summaries


def _summarize(node: ir.Node, counter: Counter, reason: str | None) -> LayerSummary:
    own, layer = node.domain == DOMAIN, layer_of(node)
    sizes = [size if isinstance(size, int) else None for size in dimensions(node.outputs[0])]
    if measured := counter.shape_of(node.outputs[0]):
        sizes = [sizes[0] if sizes else None, *measured[1:]]
    shape = tuple(sizes[axis] for axis in TO_CHANNELS_FIRST) if own and len(sizes) == 4 else tuple(sizes)
    additions, multiplications = counter.count(node)
    if layer is None:
        stored = sum(array.nbytes for array in map(_stored_array, node.inputs) if array is not None)
        position = (CONVOLUTIONS | PRODUCTS).get(node.op_type)
        weights = None if position is None else _stored_array(node.inputs[position])
        bits = None if weights is None else 8 * weights.itemsize
    else:
        stored = sum(array.nbytes for array in storage.stored_constants(layer).values())
        learned = layer.weights if layer.has_learned_weights else None
        weights = None if learned is None else learned.transpose(TO_CHANNELS_FIRST)
        bits = layer.weight_bits
    return LayerSummary(
        node.name or "",
        node.op_type,
        shape,
        bytes=stored,
        fast_path=own,
        weight_shape=None if weights is None else weights.shape,
        bits=bits,
        additions=additions,
        multiplications=multiplications,
        fused=layer.fused if layer else (),
        weights=weights if layer else None,
        shortcut_k=layer.notes.get("k") if layer else None,
        quantization_error=layer.notes.get("error") if layer else None,
        why_float=reason,
    )


def _stored_array(value: ir.Value | None) -> Array | None:
    """A constant, or the integers that ONNX Runtime's quantizer stores in its place."""
    source = value and value.producer()
    return constant_of(source.inputs[0] if source and is_standard(source, "DequantizeLinear") else value)
