"""Scaling channels until a layer's weights are about equally large in each, as an adder layer's slopes are.

A positive factor passes through ReLU, sums and pooling. So it goes into the layers that write a channel and comes out
of those that read it, and the network computes what it did.
"""

import operator
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn import functional
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.dropout import _DropoutNd

from adder.conversion.graph import Graph
from adder.conversion.modules import CONVERTIBLE
from adder.conversion.survey import Measures, grouped_weight, groups_of

_UNCHANGING = (nn.Identity, _DropoutNd)
_PASSING_MODULES = (*_UNCHANGING, nn.ReLU, nn.LeakyReLU, nn.PReLU, nn.Upsample)
_PASSING_POOLS = (nn.MaxPool1d, nn.MaxPool2d, nn.AvgPool1d, nn.AvgPool2d)
_PASSING_CALLS = (
    *("relu", "relu_", "contiguous", "clone", torch.relu, torch.relu_, functional.relu, functional.leaky_relu),
    *(functional.max_pool1d, functional.max_pool2d, functional.interpolate),
)
_SUMS = (operator.add, operator.iadd, torch.add, "add", "add_")
WIDEST_SPREAD = 1000
LOUDEST = 3  # a levelled channel's deviation, over the root mean square of the live ones


@dataclass
class _Channels:
    """Tensors that must share their factors, and the layers at their edges."""

    nodes: set[fx.Node] = field(default_factory=set)
    writers: list[str] = field(default_factory=list)
    readers: list[str] = field(default_factory=list)
    scalable: bool = True


def level(
    model: nn.Module, graph: Graph, measures: Mapping[str, Measures], chosen: Collection[str], fixed: Collection[str]
) -> dict[str, Tensor]:
    """Level the inputs of the `chosen` layers, changing none of the `fixed` modules.

    Returns the factors that found no place in the model, for those layers to apply themselves.
    """
    sizes = {name: _column_sizes(model.get_submodule(name), measures[name].variances) for name in chosen}
    unplaced = {}
    while sizes:
        name = next(iter(sizes))
        layer: Any = model.get_submodule(name)
        channels = _connected(graph, graph.calls(name)[0].all_input_nodes[0], layer.weight.dim(), fixed)
        if not channels.scalable:
            unplaced[name] = _factors([sizes.pop(name)])
            continue
        factors = _factors([sizes.pop(reader) for reader in channels.readers if reader in sizes])
        for writer in map(model.get_submodule, channels.writers):
            for parameter in (writer.weight, writer.bias):
                if isinstance(parameter, Tensor):
                    parameter.mul_(factors.reshape(-1, *[1] * (parameter.dim() - 1)))
        for reader in map(model.get_submodule, channels.readers):
            reader.weight.copy_(divided_weight(reader, factors))  # type: ignore[operator]
    return unplaced


def divided_weight(layer: Any, factors: Tensor) -> Tensor:
    return (grouped_weight(layer) / factors.reshape(groups_of(layer), 1, -1, 1)).reshape(layer.weight.shape)


def is_sum(graph: Graph, node: fx.Node) -> bool:
    """Of two tensors of one shape."""
    shapes = [graph.shapes.get(operand) for operand in node.args if isinstance(operand, fx.Node)]
    return (
        node.op != "call_module" and node.target in _SUMS and not node.kwargs and shapes == [graph.shapes.get(node)] * 2
    )


def changes_nothing(module: nn.Module | None) -> bool:
    return isinstance(module, _UNCHANGING)


def _column_sizes(layer: nn.Module, variances: Tensor) -> Tensor:
    """The mean square weight of each input channel, with every output counted alike."""
    squares = grouped_weight(layer).square().mean(3)
    rows = (squares * variances.reshape(groups_of(layer), 1, -1)).sum(2, keepdim=True)
    sizes = (squares / (rows + 1e-6 * rows.mean() + 1e-30)).mean(1).flatten()
    # The channels will share one grid of codes, which a single loud one would make too coarse for the others.
    alive = sizes * variances >= 1e-6 * (sizes * variances).max()
    for _ in range(8):
        sizes = sizes.minimum((LOUDEST**2 * (sizes * variances)[alive].mean() + 1e-30) / variances)
    return sizes / (sizes @ variances / (variances.sum() + 1e-30) + 1e-30)


def _factors(sizes: list[Tensor]) -> Tensor:
    return torch.stack(sizes).mean(0).sqrt().clamp(1 / WIDEST_SPREAD, WIDEST_SPREAD)


def _connected(graph: Graph, start: fx.Node, weight_axes: int, fixed: Collection[str]) -> _Channels:
    channels, pending = _Channels(), [start]
    flat = weight_axes == 2

    def passes(node: fx.Node) -> bool:
        if node.op == "call_module":
            return isinstance(graph.module(node), _PASSING_MODULES if flat else _PASSING_MODULES + _PASSING_POOLS)
        return is_sum(graph, node) or (node.op.startswith("call") and node.target in _PASSING_CALLS)

    def is_free(node: fx.Node) -> bool:
        return node.target not in fixed and len(graph.calls(str(node.target))) == 1

    def is_layer(node: fx.Node) -> bool:
        module = graph.module(node)
        return type(module) in CONVERTIBLE and module.weight.dim() == weight_axes and is_free(node)

    while pending:
        if (node := pending.pop()) in channels.nodes:
            continue
        channels.nodes.add(node)
        module = graph.module(node)
        if passes(node):
            pending += [source for source in node.all_input_nodes if source in graph.shapes]
        elif is_layer(node) or (
            isinstance(module, _BatchNorm)
            and module.affine
            and is_free(node)
            and all(isinstance(part, _PASSING_MODULES) for part in module.children())  # timm's hold their activation
        ):
            channels.writers.append(str(node.target))
        else:
            channels.scalable = False
        channels.scalable &= len(graph.shapes.get(node, ())) == weight_axes
        for user in node.users:
            if passes(user):
                pending.append(user)
            elif is_layer(user):
                channels.readers.append(str(user.target))
            elif user in graph.shapes or user.op == "output" or user.target not in (getattr, "size", "dim"):
                channels.scalable = False
    return channels
