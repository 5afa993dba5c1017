"""Merges elementwise layers into the layers that feed them.

An elementwise layer is `clamp(sum_i w_i * t_i + b)`. Where an operand t is another layer's unclamped output,
`s * sum + c + sum_j r_j * u_j`, the two are one layer:

    clamp((w s) * sum + (w c + b) + sum_j (w r_j) * u_j + the other operands)

as long as at most two residuals remain. If t has later readers too, they get it as the merged layer's second output.
"""

from dataclasses import replace

import onnx_ir as ir

from adder_export.graph import (
    Builder,
    attribute,
    dimensions,
    is_standard,
    layer_of,
    layers,
    operands,
    remove_unused,
    replace_value,
)
from adder_export.layer import MAX_RESIDUALS, NO_CLAMP, Affine, Array, Layer
from adder_export.operators import Kind
from adder_export.shuffling import Shuffle

Term = tuple[ir.Value, Array]

_KEEPS_SIGN = ("Concat", "Split", "Resize", "Transpose", "Reshape", "Flatten", "MaxPool", "AveragePool", "Slice")


def _only_reader(value: ir.Value) -> bool:
    return len(value.uses()) == 1 and not value.is_graph_output()


def _unclamped_source(value: ir.Value) -> tuple[ir.Node, Layer] | None:
    node = value.producer()
    layer = layer_of(node)
    if node is None or layer is None or value.index() != 0 or layer.clamp != NO_CLAMP or layer.byte_input:
        return None
    return node, layer


def _terms(node: ir.Node, layer: Layer) -> tuple[list[Term], Array, list[str]]:
    """An elementwise layer's weighted operands and bias, looking through operands that only scale and shift."""
    terms, bias = [], layer.output.bias
    fused: list[str] = []
    for value, weight in zip(operands(node), (layer.output.scale, *layer.residual_weights), strict=True):
        source = _unclamped_source(value)
        if source and source[1].is_elementwise and not source[1].residual_weights:
            fused += source[1].fused
            bias = bias + weight * source[1].output.bias
            value, weight = operands(source[0])[0], weight * source[1].output.scale
        terms.append((value, weight))
    return terms, bias, fused


def _can_absorb(value: ir.Value, reader: ir.Node, others: int, order: dict[ir.Node, int]) -> bool:
    if not (source := _unclamped_source(value)) or len(source[1].residual_weights) + others > MAX_RESIDUALS:
        return False
    # The merged layer takes the reader's place, so all else that reads the source must come later.
    readers = [use.node for output in source[0].outputs for use in output.uses()]
    if readers.count(reader) != 1 or reader not in value.consumers():
        return False
    if any(order.get(other, -1) < order[reader] for other in readers):
        return False
    return _only_reader(value) or not (source[1].branch or source[1].residual_weights)


def _prepares_an_input(node: ir.Node) -> bool:
    """For a weighted layer, perhaps through the clip that fine-tuning adds."""
    readers = [(reader, layer_of(reader)) for reader in node.outputs[0].consumers()]
    return all(
        layer and (layer.has_learned_weights or (layer.fused == ("clip",) and _prepares_an_input(reader)))
        for reader, layer in readers
    )


def _merge(graph: ir.Graph, node: ir.Node, layer: Layer, order: dict[ir.Node, int]) -> None:
    terms, bias, fused = _terms(node, layer)
    candidates = [term for term in terms if _can_absorb(term[0], node, len(terms) - 1, order)]
    if (
        not layer.residual_weights and {*fused, *layer.fused} <= {"scale", "clip"} and _prepares_an_input(node)
    ):  # on bytes it is free, where a second output is not
        candidates = [term for term in candidates if _only_reader(term[0])]
    if candidates:
        chosen = max(candidates, key=lambda term: _only_reader(term[0]))
        value, weight = chosen
        source, inner = _unclamped_source(value) or (node, layer)
        scaled = [(u, weight * r) for u, r in zip(operands(source)[1:], inner.residual_weights, strict=True)]
        x, residuals = operands(source)[0], scaled + [term for term in terms if term is not chosen]
        second = [value] if not _only_reader(value) else source.outputs[1:]
        merged = replace(
            inner,
            output=inner.output.then(Affine(weight, bias)),
            branch=inner.branch if _only_reader(value) else inner.output,
            clamp=layer.clamp,
            expected=layer.expected,
        ).noting(fused=list(dict.fromkeys([*inner.fused, *fused, *layer.fused])))
    else:
        (x, weight), *residuals = terms
        source, second = node, []
        merged = replace(layer, output=Affine(weight, bias)).noting(fused=list(dict.fromkeys([*fused, *layer.fused])))

    merged = replace(merged, residual_weights=tuple(weight for _, weight in residuals))
    inputs = [x, *(value for value, _ in residuals)]
    outputs = Builder(graph, node).layer(merged, inputs, dimensions(node.outputs[0]), source.name)
    replace_value(node.outputs[0], outputs[0])
    order[outputs[0].producer() or node] = order[node]
    _remove(graph, node)
    for old, new in zip(second, outputs[1:], strict=True):
        replace_value(old, new)
    if source.graph is graph:
        _remove(graph, source)


def _merge_clamps(graph: ir.Graph, node: ir.Node, layer: Layer) -> bool:
    """Two clamps in a row are one. PyTorch's `clamp` comes as such a pair."""
    x = operands(node)[0]
    source, inner = x.producer(), layer_of(x.producer())
    if not (source and inner and x.index() == 0 and _only_reader(x) and inner.clamp != NO_CLAMP):
        return False
    low, high = max(inner.clamp[0], layer.clamp[0]), min(inner.clamp[1], layer.clamp[1])
    if layer.residual_weights or not layer.output.is_identity or not low < high:
        return False
    fused = list(dict.fromkeys([*inner.fused, *layer.fused]))
    source.meta["layer"] = replace(inner, clamp=(low, high)).noting(fused=fused)
    replace_value(node.outputs[0], x)
    graph.remove(node, safe=True)
    return True


def _remove(graph: ir.Graph, node: ir.Node) -> None:
    """Also the layers that only this one read, so that counts of readers stay true."""
    sources = {value.producer() for value in operands(node)}
    graph.remove(node, safe=True)
    for source in filter(layer_of, sources):
        if (
            source is not None
            and source.graph is graph
            and not any(value.uses() or value.is_graph_output() for value in source.outputs)
        ):
            _remove(graph, source)


def _mark_non_negative_inputs(graph: ir.Graph) -> None:
    """`input_relu` changes nothing where the input is never negative, and lets the kernel round less."""
    proven: set[ir.Value] = set()
    for node in graph:
        inputs = operands(node)
        if layer := layer_of(node):
            if layer.kind is Kind.ADDER and inputs[0] in proven:
                node.meta["layer"] = replace(layer, input_relu=True)
            pools = not layer.has_learned_weights and not layer.residual_weights and inputs[0] in proven
            keeps_sign = pools and min(layer.output.scale.min(), layer.output.bias.min(), layer.clamp[1]) >= 0
            if layer.clamp[0] >= 0 or keeps_sign:
                proven.add(node.outputs[0])
        elif is_standard(node, "Relu", "Sigmoid", "HardSigmoid", "Abs") or (
            (is_standard(node, *_KEEPS_SIGN) or Shuffle.of(node))
            and attribute(node, "mode") != "cubic"
            and proven.issuperset(inputs if node.op_type == "Concat" else inputs[:1])
        ):
            proven.update(node.outputs)


def fuse(model: ir.Model) -> None:
    graph = model.graph
    order = {node: position for position, node in enumerate(graph)}
    for node, layer in list(layers(graph)):
        if layer.is_elementwise and not layer.byte_input and not _merge_clamps(graph, node, layer):
            _merge(graph, node, layer, order)
    remove_unused(model)
    _mark_non_negative_inputs(graph)
