"""Quantization-aware training: adder layers that round their inputs and weights as the deployed model will."""

import contextlib
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor, nn

from adder.adaptive_rate import AdderLayer
from adder_runtime.levels import Levels, search_range

SEARCH_SAMPLES = 32


def levels_of(model: nn.Module) -> dict[str, Levels]:
    return {name: m.levels for name, m in model.named_modules() if isinstance(m, AdderLayer) and m.levels}


def set_levels(model: nn.Module, levels: Mapping[str, Levels]) -> None:
    for name, module in model.named_modules():
        if isinstance(module, AdderLayer):
            module.levels = levels.get(name)


@contextlib.contextmanager
def unrounded_inputs(model: nn.Module) -> Iterator[None]:
    """What a float export holds: inputs clipped to the levels' range, and weights on the levels."""
    layers = [module for module in model.modules() if isinstance(module, AdderLayer) and module.levels]
    for layer in layers:
        layer.rounds_inputs = False
    try:
        yield
    finally:
        for layer in layers:
            del layer.rounds_inputs


@torch.no_grad()
def choose_levels(model: nn.Module, images: Tensor, bits: int) -> None:
    """Search each ungrouped adder layer's range on a batch of training images. From then on the layers round."""

    def choose(layer: AdderLayer, inputs: tuple[Tensor]) -> None:
        if layer.levels is None:
            layer.levels = _best_levels(layer, inputs[0], bits)

    set_levels(model, {})
    with contextlib.ExitStack() as hooks:
        for module in model.modules():
            if isinstance(module, AdderLayer) and getattr(module, "groups", 1) == 1:
                hooks.enter_context(module.register_forward_pre_hook(choose))
        model.train()(images)  # on the batch's own statistics, which follow the rounding of earlier layers


def _best_levels(layer: AdderLayer, x: Tensor, bits: int) -> Levels:
    low, high = min(x.min().item(), 0), max(x.max().item(), 1e-6)
    x = x[:SEARCH_SAMPLES]
    target = layer.forward(x)
    others = [axis for axis in range(target.dim()) if axis != (1 if hasattr(layer, "kernel_size") else x.dim() - 1)]

    def candidate(below: float, above: float) -> Levels:
        step = (high * above - low * below) / (2**bits - 1)
        return Levels(round(low * below / step) * step, step, bits)  # zero, which pads, stays on a level

    def error(below: float, above: float) -> float:
        layer.levels = candidate(below, above)
        return float((layer.forward(x) - target).var(others).sum())  # batch norm removes the mean

    return candidate(*search_range(error, low < 0))
