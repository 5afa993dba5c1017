"""What can run on bytes between the layers of a float graph: activations, channel gates, and moves of values."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from adder_export.activations import Formula, find_activations, formulas_for
from adder_export.graph import attribute, constant_of, dimensions, is_standard, layer_of, operands
from adder_export.layer import Activation, Array
from adder_export.shuffling import Shuffle


@dataclass(frozen=True)
class Step:
    nodes: tuple[ir.Node, ...]
    inputs: tuple[ir.Value, ...]

    @property
    def outputs(self) -> tuple[ir.Value, ...]:
        return tuple(self.nodes[-1].outputs)


@dataclass(frozen=True)
class Activate(Step):
    activation: Activation


@dataclass(frozen=True)
class Gate(Step):
    """The first input times `formula` of the second, which has one pixel: the end of squeeze-and-excitation."""

    formula: Formula


@dataclass(frozen=True)
class Move(Step):
    """It copies or averages values, and never mixes channels. So codes keep their meaning."""

    def sources(self, by_input: list[Array]) -> list[Array]:
        """From numbers for the inputs' channels: for each output, [channels, the input channels that feed one]."""
        joined = np.concatenate(by_input)
        if shuffle := Shuffle.of(self.nodes[0]):
            return [shuffle.sources(joined)]
        if channels := _sliced_channels(self.nodes[0]):
            return [joined[channels, None]]
        widths: list[Any] = [dimensions(value)[3] for value in self.outputs]
        return np.split(joined[:, None], np.cumsum(widths)[:-1])


Steps = Mapping[ir.Node, Step]  # each by its last node


def find_steps(graph: ir.Graph) -> Steps:
    order = {node: position for position, node in enumerate(graph)}
    activations = {f.nodes[-1]: Activate(f.nodes, (f.source,), kind) for f, kind in find_activations(graph)}
    in_activations = {node for step in activations.values() for node in step.nodes}
    steps: dict[ir.Node, Step] = {}
    channels_last: set[ir.Value] = set()
    for node in graph:
        step = activations.get(node) if node in in_activations else _gate(node, order, in_activations) or _move(node)
        if step and channels_last.intersection(step.inputs):
            steps[node] = step
        if node in steps or layer_of(node):
            channels_last.update(node.outputs)
    return steps


def _gate(node: ir.Node, order: Mapping[ir.Node, int], taken: Collection[ir.Node]) -> Gate | None:
    if not is_standard(node, "Mul") or any(constant_of(value) is not None for value in node.inputs):
        return None
    for x, gates in (operands(node), operands(node)[::-1]):
        shape = dimensions(x)
        if x is not gates and len(shape) == 4 and dimensions(gates) == (shape[0], 1, 1, shape[3]):
            formulas = [Formula(gates, gates)]
            if len(gates.uses()) == 1 and not gates.is_graph_output():
                formulas += [each for each in formulas_for(gates, order) if not any(n in taken for n in each.nodes)]
            return Gate((*formulas[-1].nodes, node), (x, formulas[-1].source), formulas[-1])
    return None


def _move(node: ir.Node) -> Move | None:
    inputs = operands(node) if is_standard(node, "Concat") else operands(node)[:1]
    shapes = [dimensions(value) for value in (*inputs, *node.outputs)]
    if not all(len(shape) == 4 and isinstance(shape[3], int) for shape in shapes):
        return None
    if is_standard(node, "Concat", "Split"):
        moves = attribute(node, "axis") == 3
    elif is_standard(node, "Resize"):
        moves = attribute(node, "mode", "nearest") in ("nearest", "linear") and shapes[0][3] == shapes[1][3]
    elif is_standard(node, "Slice"):
        axes = constant_of((*node.inputs, None)[3])
        moves = axes is not None and (set(axes.tolist()) <= {1, 2} or _sliced_channels(node) is not None)
    elif is_standard(node, "Pad"):
        moves = attribute(node, "mode", "constant") != "constant" and shapes[0][3] == shapes[1][3]
    else:
        moves = Shuffle.of(node) is not None
    return Move((node,), tuple(inputs)) if moves else None


def _sliced_channels(node: ir.Node) -> slice | None:
    if not is_standard(node, "Slice"):
        return None
    match [array if (array := constant_of(value)) is None else array.tolist() for value in node.inputs[1:]]:
        case [[start], [end], [3], [step]]:
            return slice(start, end, step)
    return None


def byte_tensors(graph: ir.Graph, steps: Steps, float_layers: Collection[ir.Node]) -> set[ir.Value]:
    """The tensors that nothing needs in float."""
    accepting: set[ir.Node] = set()
    tensors: set[ir.Value] = set()
    for node in reversed(graph):
        if all(not value.is_graph_output() and accepting.issuperset(value.consumers()) for value in node.outputs):
            tensors.update(node.outputs)
        if layer_of(node) and node not in float_layers:
            accepting.add(node)
        elif node in steps and node.outputs[0] in tensors:
            accepting.update(steps[node].nodes)
    return tensors
