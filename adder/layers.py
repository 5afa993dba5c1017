"""Adder layers: drop-in counterparts of convolutions and `nn.Linear` that measure L1 distance instead of correlation.

They are not subclasses of those, so that code which initialises or fuses convolutions leaves them alone.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules.conv import _ConvNd
from torch.nn.modules.utils import _pair, _single

from adder.adaptive_rate import DEFAULT_ETA, AdderLayer
from adder.ops import adder_conv2d
from adder_runtime.errors import InputError

Size = int | tuple[int, int]

_16_BITS = (torch.float16, torch.bfloat16)


class _AdderConvNd(AdderLayer, _ConvNd):
    _axes: int

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] = 1,
        padding: int | Sequence[int] | str = 0,
        dilation: int | Sequence[int] = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: Any = "zeros",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        eta: float | None = DEFAULT_ETA,
    ) -> None:
        each_axis = _single if self._axes == 1 else _pair
        super().__init__(
            in_channels,
            out_channels,
            each_axis(kernel_size),
            each_axis(stride),
            padding if isinstance(padding, str) else each_axis(padding),
            each_axis(dilation),
            transposed=False,
            output_padding=each_axis(0),
            groups=groups,
            bias=bias,
            padding_mode=padding_mode,
            device=device,
            dtype=dtype,
        )
        self._join_updates(eta)

    def reset_parameters(self) -> None:
        _initialise(self.weight, self.bias)

    def _padded(self, x: Tensor) -> tuple[Tensor, list[int]]:
        """The input with the padding that the operator cannot add, and the zeros on each axis that it can."""
        sides = self._reversed_padding_repeated_twice
        if self.padding_mode == "zeros" and sides[::2] == sides[1::2]:
            return x, list(sides[::-2])
        mode = "constant" if self.padding_mode == "zeros" else self.padding_mode
        return functional.pad(x, sides, mode), [0] * self._axes


class AdderConv1d(_AdderConvNd):
    """`bias - sum |x - weight|` over each window of a sequence. Follow it with batch norm."""

    _axes = 1

    def forward(self, input: Tensor) -> Tensor:
        if input.dim() == 2:
            return self.forward(input.unsqueeze(0)).squeeze(0)
        if input.dim() != 3:
            raise RuntimeError(f"expected a 2-D or 3-D input, got {list(input.shape)}")
        x, padding = self._padded(input)
        geometry = ((1, *self.stride), (0, *padding), (1, *self.dilation), self.groups)
        return _apply(self, x.unsqueeze(2), self.weight.unsqueeze(2), *geometry).squeeze(2)


class AdderConv2d(_AdderConvNd):
    """`bias - sum |x - weight|` over each window. Follow it with batch norm."""

    _axes = 2

    def forward(self, input: Tensor) -> Tensor:
        if input.dim() == 3:
            return self.forward(input.unsqueeze(0)).squeeze(0)
        x, padding = self._padded(input)
        return _apply(self, x, self.weight, self.stride, padding, self.dilation, self.groups)


class AdderLinear(AdderLayer):
    """`bias - sum |x - weight|` over the last axis. Follow it with batch norm."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        eta: float | None = DEFAULT_ETA,
    ) -> None:
        super().__init__()
        self.in_features = in_features
        self.out_features = out_features
        self.weight = nn.Parameter(torch.empty(out_features, in_features, device=device, dtype=dtype))
        self.bias: nn.Parameter | None
        self.register_parameter(
            "bias", nn.Parameter(torch.empty(out_features, device=device, dtype=dtype)) if bias else None
        )
        self.reset_parameters()
        self._join_updates(eta)

    def reset_parameters(self) -> None:
        _initialise(self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        pixels = input.reshape(-1, input.shape[-1], 1, 1)
        weight = self.weight.reshape(self.out_features, self.in_features, 1, 1)
        output = _apply(self, pixels, weight, (1, 1), (0, 0), (1, 1), 1)
        return output.reshape(*input.shape[:-1], self.out_features)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}, bias={self.bias is not None}"


AUTHORS_NAMES = {"weight": "adder", "bias": "b"}


class adder2d(AdderConv2d):
    """`AdderConv2d` with the signature of the AdderNet authors' layer, and their parameter names `adder` and `b`."""

    adder: nn.Parameter
    b: nn.Parameter | None

    def __init__(
        self,
        input_channel: int,
        output_channel: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size = 0,
        bias: bool = False,
    ) -> None:
        super().__init__(input_channel, output_channel, kernel_size, stride, padding, bias=bias)
        self.input_channel = input_channel
        self.output_channel = output_channel

    def register_parameter(self, name: str, param: nn.Parameter | None) -> None:
        super().register_parameter(AUTHORS_NAMES.get(name, name), param)

    @property
    def weight(self) -> Tensor:  # type: ignore[override]
        return self.adder

    @property
    def bias(self) -> Tensor | None:  # type: ignore[override]
        return self.b

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "eta" not in state:  # pickled by the authors' class, which keeps only its arguments and parameters
            arguments = ("input_channel", "output_channel", "kernel_size", "stride", "padding", "bias")
            adder2d.__init__(self, *(state[name] for name in arguments))
            state = {"training": state["training"], "_parameters": self._parameters | state["_parameters"]}
        super().__setstate__(state)


def use_fast_gradient(model: nn.Module, enabled: bool = True) -> None:
    """Set `fast_gradient` on every adder layer: on a CPU, the gradient of its input is then computed on bytes."""
    for module in model.modules():
        if isinstance(module, AdderLayer):
            module.fast_gradient = enabled


def _apply(layer: AdderLayer, x: Tensor, weight: Tensor, *geometry: Any) -> Tensor:
    # An output is a large constant plus a small signal. 16 bits would round the signal away, and batch norm's mean too.
    if weight.dtype in _16_BITS:
        raise InputError(
            f"an AdderNet cannot be held in {weight.dtype}, which is too coarse for the batch norm after an adder "
            "layer: load the model again in float32, and run it under torch.autocast"
        )
    if x.dtype in _16_BITS:  # under autocast, on any device
        x = x.to(weight.dtype)
    x, weight = layer.rounded(x, weight)
    y: Tensor = adder_conv2d(x, weight, layer.bias, *geometry, layer.fast_gradient and torch.is_grad_enabled())
    if layer.moves_running_mean:
        layer._drift.observe(layer, x, y)
    return y


def _initialise(weight: Tensor, bias: Tensor | None) -> None:
    # Weights are compared with batch-normed activations, so they start on the same scale.
    nn.init.normal_(weight)
    if bias is not None:
        nn.init.zeros_(bias)
