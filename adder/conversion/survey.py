"""What converting each layer would save and cost, and which layers are better left."""

from collections.abc import Collection, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.conv import _ConvNd

from adder.conversion.graph import tensors_in
from adder.conversion.samples import Samples
from adder.geometry import by_channel

SURVEYED_SAMPLES = 64
SLICE = 8  # a backward pass keeps every activation
# A layer's harm for each multiplication that it saves, over the whole network's.
POOR_TRADE, HOPELESS_TRADE = 2, 12


@dataclass
class Measures:
    """`variances` are the input channels'. `harm` is what noise in the layer's outputs does to the network's."""

    multiplications: float = 0
    variances: Any = 0
    harm: float = 0


def survey(model: nn.Module, samples: Samples) -> dict[str, Measures]:
    layers = {name: module for name, module in model.named_modules() if isinstance(module, _ConvNd | nn.Linear)}
    measures: dict[nn.Module, Measures] = {layer: Measures() for layer in layers.values()}

    def measure(layer: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if not inputs:
            return
        found, transposed = measures[layer], getattr(layer, "transposed", False)
        found.multiplications += (inputs[0] if transposed else output).numel() * layer.weight[0].numel()
        if transposed or not output.requires_grad or not hasattr(layer, "bias"):
            return
        variances = by_channel(layer, inputs[0].detach()).var(0, correction=0)
        found.variances = found.variances + variances
        noise = (grouped_weight(layer).square().sum(3) * variances.reshape(groups_of(layer), 1, -1)).sum(2).flatten()

        def weigh(gradient: Tensor) -> None:
            found.harm += float(by_channel(layer, gradient).square().sum(0) @ noise)

        output.register_hook(weigh)  # type: ignore[no-untyped-call]

    random = torch.Generator().manual_seed(0)
    with ExitStack() as hooks, torch.enable_grad():
        for layer in measures:
            hooks.enter_context(layer.register_forward_hook(measure))
        for number in range(max(SURVEYED_SAMPLES // samples.batch_size, 1)):
            for batch in torch.split(samples[number], SLICE):
                outputs = [
                    output for output in tensors_in(model(batch.requires_grad_().clone())) if output.requires_grad
                ]
                probes = [torch.randn(output.shape, generator=random).to(output) for output in outputs]
                torch.autograd.grad(outputs, batch, probes, allow_unused=True)
    return {name: measures[layer] for name, layer in layers.items()}


def poor_trades(measures: Mapping[str, Measures], candidates: Collection[str], remove: float) -> list[str]:
    """The layers to leave. Poor trades are still made to `remove` this share, unless they are hopeless and tiny."""
    total = sum(each.multiplications for each in measures.values())
    removed = sum(measures[name].multiplications for name in candidates)
    rates = {name: measures[name].harm / measures[name].multiplications for name in candidates}
    # The rate of the middle multiplication: a mean would follow the very layers that are to be found.
    usual, counted = 0.0, 0.0
    for name in sorted(rates, key=rates.__getitem__):
        if counted < removed / 2:
            usual, counted = rates[name], counted + measures[name].multiplications
    left = []
    for name in sorted(rates, key=rates.__getitem__, reverse=True):
        work = measures[name].multiplications
        affordable = rates[name] > POOR_TRADE * usual and removed - work >= remove * total
        if affordable or (rates[name] > HOPELESS_TRADE * usual and work < total / 100 and remove < 1):
            left.append(name)
            removed -= work
    return left


def groups_of(layer: nn.Module) -> int:
    return getattr(layer, "groups", 1)


def grouped_weight(layer: Any) -> Tensor:
    """As [groups, outputs, input channels, taps]."""
    outputs, channels = layer.weight.shape[:2]
    weight: Tensor = layer.weight.detach().reshape(groups_of(layer), outputs // groups_of(layer), channels, -1)
    return weight
