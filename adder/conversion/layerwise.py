"""Converting with data: layer by layer, each fed by those already converted and aimed at the CNN's own values."""

import math
from collections.abc import Callable, Collection
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn.modules.batchnorm import _BatchNorm

from adder.conversion.fitting import Moments, fit, places_needed
from adder.conversion.graph import Evaluation, Graph
from adder.conversion.levelling import changes_nothing, divided_weight, is_sum, level
from adder.conversion.modules import Converted, replace_modules
from adder.conversion.report import Conversion
from adder.conversion.samples import Samples
from adder.conversion.survey import poor_trades, survey

FEWEST_SAMPLES = 256  # for each layer, so that a few large pictures do not decide it
KEPT_BYTES = 2**30  # of activations; a batch beyond that starts again from the input


@torch.no_grad()
def transfer(
    cnn: nn.Module,
    samples: Samples,
    conversion: Conversion,
    fixed: Collection[str],
    eta: float | None,
    remove: float,
    progress: Callable[[int, int], object],
) -> nn.Module:
    """The AdderNet for the layers in `conversion`, which is filled in. `cnn` is a copy in eval mode, and is changed."""
    graph = Graph(cnn, samples[0][:2])
    measures = survey(cnn, samples)
    for name in conversion.converted:
        layer: Any = cnn.get_submodule(name)
        if len(graph.calls(name)) != 1:
            conversion.left[name] = "the forward pass does not call it exactly once in eval mode"
        elif layer.weight.shape[1] == 1:
            conversion.left[name] = "each output reads one channel, which signs alone cannot filter"
    candidates = [name for name in conversion.converted if name not in conversion.left]
    conversion.left |= dict.fromkeys(
        poor_trades(measures, candidates, remove), "it would cost much accuracy for little work"
    )
    nodes = [node for node in graph.nodes if node.op == "call_module" and node.target in candidates]
    nodes = [node for node in nodes if node.target not in conversion.left]
    conversion.converted = [str(node.target) for node in nodes]
    factors = level(cnn, graph, measures, conversion.converted, fixed)
    walk = _Walk(graph, cnn, samples)
    work = sum(measures[name].multiplications for name in conversion.converted)
    for done, node in enumerate(_shortcuts_first(graph, nodes)):
        name = str(node.target)
        conversion.errors[name] = walk.convert(node, factors.get(name), eta)
        progress(done + 1, len(nodes))
    conversion.given_batch_norm = [str(node.target) for node in nodes if not _own_norm(graph, node)]
    conversion.multiplications_removed = work / max(sum(each.multiplications for each in measures.values()), 1)
    return walk.student


class _Walk:
    """Takes batches through both networks side by side, only as far as the next layer needs."""

    def __init__(self, graph: Graph, cnn: nn.Module, samples: Samples) -> None:
        self.graph, self.cnn, self.student, self.samples = graph, cnn, deepcopy(cnn), samples
        self._kept: dict[int, tuple[Evaluation, Evaluation]] = {}

    def convert(self, node: fx.Node, factors: Tensor | None, eta: float | None) -> float:
        layer: Any = self.cnn.get_submodule(str(node.target))
        norm_node = _own_norm(self.graph, node)
        converted = Converted(layer, eta, scale=factors is not None, norm=norm_node is None).eval()
        weight = layer.weight
        if factors is not None:
            converted.scale.weight.copy_(factors)
            weight = divided_weight(layer, factors)
        gain, offset = weight.new_ones(len(weight)), weight.new_zeros(len(weight))
        if norm_node:
            old: Any = self.cnn.get_submodule(str(norm_node.target))
            gain = old.weight * (old.running_var + old.eps).rsqrt()
            offset = old.bias - gain * old.running_mean
        along_channels = (-1, *[1] * (weight.dim() - 2))
        shortcut = _shortcut(self.graph, node)
        places = self.graph.shapes[node].numel() // 2 // len(weight) * self.samples.batch_size
        batches = max(places_needed(layer) / places, FEWEST_SAMPLES / self.samples.batch_size)
        batches = min(math.ceil(batches), self.samples.batches)
        moments = Moments(layer)
        for number in range(batches):
            teacher, student = self._evaluations(number)
            inputs = student[node.all_input_nodes[0]]
            targets = torch.addcmul(offset.reshape(along_channels), teacher[node], gain.reshape(along_channels))
            if shortcut:  # aiming at the CNN's sum corrects what earlier layers left in the shortcut
                targets += teacher[shortcut] - student[shortcut]
            moments.add(
                inputs if factors is None else converted.scale(inputs), targets, -(-places_needed(layer) // batches)
            )
            if sum(side.bytes for pair in self._kept.values() for side in pair) > KEPT_BYTES:
                del self._kept[max(self._kept)]
        norm = self.student.get_submodule(str(norm_node.target)) if norm_node else converted.norm
        error = fit(converted.adder, norm, moments, weight * gain.reshape(-1, *[1] * (weight.dim() - 1)))
        replace_modules(self.student, {self.student.get_submodule(str(node.target)): converted})
        return error

    def _evaluations(self, number: int) -> tuple[Evaluation, Evaluation]:
        if number not in self._kept:
            batch = self.samples[number]
            self._kept[number] = (
                Evaluation(self.graph, self.cnn, batch),
                Evaluation(self.graph, self.student, batch.clone()),
            )
        return self._kept[number]


def _only_reader(node: fx.Node) -> fx.Node | None:
    readers = [user for user in node.users if user.users or user.op == "output"]
    return readers[0] if len(readers) == 1 else None


def _own_norm(graph: Graph, node: fx.Node) -> fx.Node | None:
    """The batch norm that serves this layer alone, along its channels."""
    reader = _only_reader(node)
    if reader is None or not isinstance(norm := graph.module(reader), _BatchNorm):
        return None
    along_channels = len(graph.shapes[node]) == graph.module(node).weight.dim()
    usable = norm.affine and norm.track_running_stats and len(graph.calls(str(reader.target))) == 1
    return reader if along_channels and usable else None


def _shortcut(graph: Graph, node: fx.Node) -> fx.Node | None:
    """What the layer's output is added to, if nothing else happens to it and it ends the longer of the two paths."""
    end = _own_norm(graph, node) or node
    if end is not node and not all(map(changes_nothing, graph.module(end).children())):
        return None
    while (reader := _only_reader(end)) and changes_nothing(graph.module(reader)):
        end = reader
    if reader is None or not is_sum(graph, reader) or len(reader.all_input_nodes) != 2:
        return None
    (other,) = set(reader.all_input_nodes) - {end}
    return other if len(_ancestors(other)) < len(_ancestors(end)) else None


def _ancestors(node: fx.Node) -> set[fx.Node]:
    found, pending = set(), [node]
    while pending:
        if (each := pending.pop()) not in found:
            found.add(each)
            pending += each.all_input_nodes
    return found


def _shortcuts_first(graph: Graph, nodes: list[fx.Node]) -> list[fx.Node]:
    """In the order of the graph, but each layer after those on its shortcut."""
    ordered: dict[fx.Node, None] = {}

    def place(node: fx.Node) -> None:
        if shortcut := _shortcut(graph, node):
            before = _ancestors(shortcut)
            for earlier in nodes:
                if earlier in before and earlier not in ordered:
                    place(earlier)
        ordered[node] = None

    for node in nodes:
        place(node)
    return list(ordered)
