"""Quantization-aware training: adder layers that round their inputs and weights as the deployed model will."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from adder.adaptive_rate import AdderLayer
from adder.batch_norm import refresh_batch_norm
from adder.geometry import by_channel
from adder.weight_levels import round_to_levels, sample_patches
from adder_runtime.levels import Levels, Rounding, cheap_to_mend, check_bits, search_range, usual_reach

SEARCH_SAMPLES = 32
REACH = 0.6  # how far a weight starts from its level, at most, as a share of the way to where it would round otherwise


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
def choose_levels(model: nn.Module, images: Tensor, bits: int = 4, weight_bits: int | None = None) -> None:
    """Search each ungrouped adder layer's range on a batch of training images. From then on the layers round.

    With `weight_bits=2` each layer's weights also move onto four levels, and batch norm is fitted to the batch. A
    small layer that this would hurt stays as it was, and `quantize` gives it 8 bits.
    """
    check_bits(bits, weight_bits)
    roundings: dict[Any, Rounding] = {}
    originals: dict[Any, Tensor] = {}

    def choose(layer: Any, inputs: tuple[Tensor]) -> None:
        if layer.levels is not None:
            return
        peaks = inputs[0].abs().reshape(len(inputs[0]), -1).amax(1)
        usual = inputs[0][~(peaks > usual_reach(peaks.tolist()))]
        x = usual[:SEARCH_SAMPLES]
        target = _outputs(layer, x)
        layer.levels = _best_levels(layer, usual, target, bits)
        if weight_bits == 2:
            originals[layer] = layer.weight.clone()
            layer.levels = _with_four_levels(layer, usual, layer.levels)
            missed = (_outputs(layer, x) - target).var(0) / (target.var(0) + 1e-12)
            roundings[layer] = Rounding(float(missed.mean().sqrt()), layer.weight.numel(), len(target))

    set_levels(model, {})
    with contextlib.ExitStack() as hooks:
        for module in model.modules():
            if isinstance(module, AdderLayer) and getattr(module, "groups", 1) == 1:
                hooks.enter_context(module.register_forward_pre_hook(choose))
        model.train()(images)  # on the batch's own statistics, which follow the rounding of earlier layers
    for layer in cheap_to_mend(roundings):
        layer.levels = None
        layer.weight.copy_(originals[layer])
    if weight_bits == 2:
        refresh_batch_norm(model, [images])


def _with_four_levels(layer: Any, x: Tensor, levels: Levels) -> Levels:
    """Moves each weight just far enough that its nearest level is the one that error feedback chose for it."""
    weight, top = layer.weight, 2**levels.bits - 1
    if hasattr(layer, "kernel_size"):
        mode = "constant" if layer.padding_mode == "zeros" else layer.padding_mode
        x = functional.pad(x, layer._reversed_padding_repeated_twice, mode)
        x = x.unsqueeze(2) if x.dim() == 3 else x
        window = [(1, *sizes)[-2:] for sizes in (layer.kernel_size, layer.stride, layer.dilation)]
    else:
        x, window = x.reshape(-1, x.shape[-1], 1, 1), [(1, 1)] * 3
    position = (weight - levels.low) / levels.step
    codes, chosen = round_to_levels(sample_patches((x - levels.low) / levels.step, *window), position.flatten(1), top)
    chosen, distinct = chosen.to(weight).view(weight.shape), weight.new_tensor(sorted(set(codes)))
    reach = REACH * distinct.diff() / 2
    index, endless = torch.searchsorted(distinct, chosen), reach.new_tensor([torch.inf])
    below, above = torch.cat([endless, reach])[index], torch.cat([reach, endless])[index]
    weight.add_(levels.step * (position.clamp(chosen - below, chosen + above) - position))
    return replace(levels, weight_codes=codes)


def _outputs(layer: AdderLayer, x: Tensor) -> Tensor:
    return by_channel(layer, layer.forward(x))


def _best_levels(layer: AdderLayer, x: Tensor, target: Tensor, bits: int) -> Levels:
    low, high = min(x.min().item(), 0), max(x.max().item(), 1e-6)
    x = x[:SEARCH_SAMPLES]

    def candidate(below: float, above: float) -> Levels:
        step = (high * above - low * below) / (2**bits - 1)
        return Levels(round(low * below / step) * step, step, bits)  # zero, which pads, stays on a level

    def error(below: float, above: float) -> float:
        layer.levels = candidate(below, above)
        return float((_outputs(layer, x) - target).var(0).sum())  # batch norm removes the mean

    return candidate(*search_range(error, low < 0))
