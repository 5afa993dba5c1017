"""Converting with data: layer by layer, each fed by those already converted and aimed at the CNN's own values."""

import math
from collections.abc import Callable, Collection
from copy import deepcopy
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx, nn

from adder.conversion.fitting import Moments, fit, fit_convolution, places_needed
from adder.conversion.graph import Evaluation, Graph
from adder.conversion.levelling import divided_weight, level
from adder.conversion.modules import Converted, Trimmed, drop_blocks, replace_modules
from adder.conversion.report import Conversion
from adder.conversion.residuals import own_norm, shortcuts_first, sum_and_shortcut, sums_taken_over
from adder.conversion.samples import Samples
from adder.conversion.survey import poor_trades, survey

FEWEST_SAMPLES = 256  # for each layer, so that a few large pictures do not decide it
KEPT_BYTES = 2**29  # of activations; a batch beyond that starts again from the input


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
    later_sums = sums_taken_over(graph, conversion.dropped)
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
    walk = _Walk(graph, cnn, samples, conversion.dropped, later_sums)
    for name, side in conversion.trimmed.items():
        walk.trim(name, side)
    for done, node in enumerate(shortcuts_first(graph, nodes)):
        name = str(node.target)
        conversion.errors[name] = walk.convert(node, factors.get(name), eta)
        progress(done + 1, len(nodes))
    conversion.given_batch_norm = [str(node.target) for node in nodes if not own_norm(graph, node)]
    left = sum(
        measures[name].multiplications * _size(walk.student.get_submodule(name)) / _size(cnn.get_submodule(name))
        for name in conversion.left
        if name in measures
    )
    conversion.multiplications_removed = 1 - left / max(sum(each.multiplications for each in measures.values()), 1)
    return walk.student


def _size(layer: nn.Module) -> int:
    return max(parameter.numel() for parameter in layer.parameters())


class _Walk:
    """Takes batches through both networks side by side, only as far as the next layer needs."""

    def __init__(
        self, graph: Graph, cnn: nn.Module, samples: Samples, dropped: list[str], later_sums: dict[fx.Node, fx.Node]
    ) -> None:
        self.graph, self.cnn, self.student, self.samples = graph, cnn, deepcopy(cnn), samples
        drop_blocks(self.student, dropped)
        self._student_graph = Graph(self.student, samples[0][:2]) if dropped else graph
        self._later_sums = later_sums
        self._kept: dict[int, tuple[Evaluation, Evaluation]] = {}

    def trim(self, name: str, side: int) -> None:
        layer, (node, *_) = self.cnn.get_submodule(name), self.graph.calls(name)
        narrower = Trimmed(layer, side).requires_grad_(False)
        moments, batches = Moments(narrower.trimmed), self._batches_for(node)
        for number in range(batches):
            teacher = Evaluation(self.graph, self.cnn, self.samples[number].clone)
            moments.add(teacher[node.all_input_nodes[0]], teacher[node], places_needed(layer))
        fit_convolution(narrower.trimmed, moments)
        replace_modules(self.student, {self.student.get_submodule(name): narrower})

    def convert(self, node: fx.Node, factors: Tensor | None, eta: float | None) -> float:
        layer: Any = self.cnn.get_submodule(str(node.target))
        norm_node = own_norm(self.graph, node)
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
        (own,) = self._student_graph.calls(str(node.target))
        goal, shortcut = self._goal_and_shortcut(node, own)
        moments, batches = Moments(layer), self._batches_for(node)
        for number in range(batches):
            teacher, student = self._evaluations(number)
            inputs = student[own.all_input_nodes[0]]
            if shortcut:  # aiming at the CNN's sum corrects what earlier layers left in the shortcut
                targets = teacher[goal] - student[shortcut]
            else:
                targets = torch.addcmul(offset.reshape(along_channels), teacher[node], gain.reshape(along_channels))
            moments.add(
                inputs if factors is None else converted.scale(inputs), targets, -(-places_needed(layer) // batches)
            )
            if sum(side.bytes for pair in self._kept.values() for side in pair) > KEPT_BYTES:
                del self._kept[max(self._kept)]
        norm = self.student.get_submodule(str(norm_node.target)) if norm_node else converted.norm
        error = fit(converted.adder, norm, moments, weight * gain.reshape(-1, *[1] * (weight.dim() - 1)))
        replace_modules(self.student, {self.student.get_submodule(str(node.target)): converted})
        return error

    def _batches_for(self, node: fx.Node) -> int:
        layer = self.graph.module(node)
        places = self.graph.shapes[node].numel() // 2 // len(layer.weight) * self.samples.batch_size
        batches = max(places_needed(layer) / places, FEWEST_SAMPLES / self.samples.batch_size)
        return min(math.ceil(batches), self.samples.batches)

    def _goal_and_shortcut(self, node: fx.Node, own: fx.Node) -> tuple[fx.Node, fx.Node | None]:
        """For a layer that ends a block, the CNN's sum to aim at, and the shortcut in the student that helps."""
        theirs, ours = sum_and_shortcut(self.graph, node), sum_and_shortcut(self._student_graph, own)
        if not (theirs and ours):
            return node, None
        goal = theirs[0]
        while goal in self._later_sums:
            goal = self._later_sums[goal]
        return goal, ours[1]

    def _evaluations(self, number: int) -> tuple[Evaluation, Evaluation]:
        if number not in self._kept:
            batch = partial(self.samples.__getitem__, number)
            self._kept[number] = (
                Evaluation(self.graph, self.cnn, batch),
                Evaluation(self._student_graph, self.student, batch),
            )
        return self._kept[number]
