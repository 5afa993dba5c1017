"""The modules that take a convolution's place."""

from collections import OrderedDict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from adder.adaptive_rate import DEFAULT_ETA
from adder.layers import AdderConv1d, AdderConv2d, AdderLinear

_CONV_SETTINGS = (
    "in_channels",
    "out_channels",
    "kernel_size",
    "stride",
    "padding",
    "dilation",
    "groups",
    "padding_mode",
)
_SETTINGS = (*_CONV_SETTINGS, "in_features", "out_features")

CONVERTIBLE = (nn.Conv1d, nn.Conv2d, nn.Linear)


class Normalised(nn.Sequential):
    """An adder layer and its new batch norm. It shows the layer's settings, which a forward pass may read."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self[0], name) if name in _SETTINGS else super().__getattr__(name)


class FeatureNorm(nn.BatchNorm1d):
    """Batch norm over the last axis, where a linear layer puts its features."""

    def forward(self, input: Tensor) -> Tensor:
        if input.dim() == 2:
            return super().forward(input)
        return super().forward(input.reshape(-1, self.num_features)).reshape(input.shape)


class ChannelScale(nn.Module):
    """A factor for each input channel of `layer`."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.weight = nn.Parameter(layer.weight.new_ones(layer.weight.shape[1] * getattr(layer, "groups", 1)))
        self.trailing_axes = layer.weight.dim() - 2

    def forward(self, input: Tensor) -> Tensor:
        return input * self.weight.reshape(-1, *[1] * self.trailing_axes)


class Converted(nn.Sequential):
    """An `adder` layer that was fitted to a CNN's, after a `scale` and before a `norm` where it needs its own.

    Its weights lie below or above every input, where `-|x - w|` is `sign(w) * x - |w|`.
    """

    adder: Any
    convolves = False

    def __init__(self, layer: Any, eta: float | None, *, scale: bool, norm: bool) -> None:
        parts = {
            "scale": ChannelScale(layer) if scale else None,
            "adder": adder_like(layer, eta, bias=False),
            "norm": norm_after(layer) if norm else None,
        }
        super().__init__(OrderedDict((name, part) for name, part in parts.items() if part is not None))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.adder, name) if name in _SETTINGS else super().__getattr__(name)

    def forward(self, input: Tensor) -> Tensor:
        for part in self:
            by_signs = part is self.adder and self.convolves and self.training
            input = self._convolve(input) if by_signs else part(input)
        return input

    def _convolve(self, input: Tensor) -> Tensor:
        weight, input = self.adder.weight, self.adder.rounded_input(input)
        return apply_weights(self.adder, input, weight.detach().sign() + (weight - weight.detach()))


class Dropped(nn.Module):
    """Stands where a residual block was. Its key in the state dict tells it from a block whose weights are missing."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("dropped", torch.ones((), dtype=torch.bool))

    def forward(self, input: Tensor) -> Tensor:
        return input


class Trimmed(nn.Sequential):
    """A convolution like `layer` with a smaller window, of `side`, around the same centre."""

    trimmed: Any

    def __init__(self, layer: Any, side: int) -> None:
        padding = [pad - (old - side) // 2 for pad, old in zip(layer.padding, layer.kernel_size, strict=True)]
        settings = {name: getattr(layer, name) for name in _CONV_SETTINGS} | {"kernel_size": side, "padding": padding}
        super().__init__(OrderedDict(trimmed=type(layer)(**settings, device=layer.weight.device)))


def can_trim(layer: Any, side: int) -> bool:
    if type(layer) not in (nn.Conv1d, nn.Conv2d) or isinstance(layer.padding, str) or layer.groups > 1:
        return False
    windows = zip(layer.kernel_size, layer.padding, layer.dilation, strict=True)
    return all(0 < old - side <= 2 * pad and (old - side) % 2 == 0 and gap == 1 for old, pad, gap in windows)


def drop_blocks(model: nn.Module, names: Iterable[str]) -> None:
    replace_modules(model, {model.get_submodule(name): Dropped() for name in names})


@contextmanager
def as_convolutions(model: nn.Module) -> Iterator[None]:
    """Train converted layers as convolutions with the signs of their weights, which is faster and allows bfloat16.

    The two differ by a constant, which batch norm removes. Refresh its running statistics afterwards.
    """
    layers = [module for module in model.modules() if isinstance(module, Converted)]
    for layer in layers:
        layer.convolves = True
    try:
        yield
    finally:
        for layer in layers:
            del layer.convolves


def apply_weights(layer: Any, input: Tensor, weight: Tensor) -> Tensor:
    """The convolution or matrix product of the layer's shape."""
    if weight.dim() == 2:
        return functional.linear(input, weight)
    convolution: Any = nn.Conv2d if weight.dim() == 4 else nn.Conv1d
    return convolution._conv_forward(layer, input, weight, None)  # type: ignore[no-any-return]


def adder_like(layer: Any, eta: float | None, bias: bool) -> nn.Module:
    options = {"bias": bias, "eta": eta, "device": layer.weight.device, "dtype": layer.weight.dtype}
    if isinstance(layer, nn.Linear):
        return AdderLinear(layer.in_features, layer.out_features, **options)
    kind = AdderConv1d if isinstance(layer, nn.Conv1d) else AdderConv2d
    return kind(**{name: getattr(layer, name) for name in _CONV_SETTINGS}, **options)


def norm_after(layer: Any) -> nn.Module:
    kind = {2: FeatureNorm, 3: nn.BatchNorm1d, 4: nn.BatchNorm2d}[layer.weight.dim()]
    return kind(len(layer.weight), device=layer.weight.device, dtype=layer.weight.dtype)


def replace_modules(model: nn.Module, replacements: Mapping[nn.Module, nn.Module]) -> None:
    """Under every name that each one has."""
    for name, module in list(model.named_modules(remove_duplicate=False)):
        if module in replacements:
            model.set_submodule(name, replacements[module].train(module.training))


def is_converted(keys: Collection[str]) -> bool:
    """Whether a state dict is that of a network converted with data."""
    return any(key.endswith(".adder.weight") for key in keys)


def convert_like(model: nn.Module, state: Mapping[str, Tensor], eta: float | None = DEFAULT_ETA) -> None:
    """Give a CNN the modules that a converted state dict shows, with unset weights."""
    replacements: dict[nn.Module, nn.Module] = {}
    with torch.random.fork_rng([]):
        for name, layer in model.named_modules():
            if f"{name}.dropped" in state:
                replacements[layer] = Dropped()
            elif isinstance(layer, CONVERTIBLE) and f"{name}.adder.weight" in state:
                scale, norm = (f"{name}.{part}.weight" in state for part in ("scale", "norm"))
                replacements[layer] = Converted(layer, eta, scale=scale, norm=norm)
            elif (weight := state.get(f"{name}.trimmed.weight")) is not None and can_trim(layer, weight.shape[-1]):
                replacements[layer] = Trimmed(layer, weight.shape[-1])
    replace_modules(model, replacements)
