"""Adder layers: drop-in counterparts of `nn.Conv2d` and `nn.Linear` that measure L1 distance instead of correlation.

They are not subclasses of those two, so that code which initialises or fuses convolutions leaves them alone.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules.conv import _ConvNd
from torch.nn.modules.utils import _pair

from adder.adaptive_rate import DEFAULT_ETA, AdderLayer
from adder.ops import adder_conv2d

Size = int | tuple[int, int]


class AdderConv2d(AdderLayer, _ConvNd):
    """`bias - sum |x - weight|` over each window. Follow it with batch norm."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size | str = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: Any = "zeros",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        eta: float | None = DEFAULT_ETA,
    ) -> None:
        super().__init__(
            in_channels,
            out_channels,
            _pair(kernel_size),
            _pair(stride),
            padding if isinstance(padding, str) else _pair(padding),
            _pair(dilation),
            transposed=False,
            output_padding=(0, 0),
            groups=groups,
            bias=bias,
            padding_mode=padding_mode,
            device=device,
            dtype=dtype,
        )
        self._adapt_rate(eta)

    def reset_parameters(self) -> None:
        _initialise(self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        if input.dim() == 3:
            return self.forward(input.unsqueeze(0)).squeeze(0)
        left, right, top, bottom = self._reversed_padding_repeated_twice
        if self.padding_mode != "zeros" or left != right or top != bottom:
            mode = "constant" if self.padding_mode == "zeros" else self.padding_mode
            input = functional.pad(input, (left, right, top, bottom), mode)
            top = left = 0
        input, weight = _operands(self, input, self.weight)
        output: Tensor = adder_conv2d(input, weight, self.bias, self.stride, (top, left), self.dilation, self.groups)
        return output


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
        self._adapt_rate(eta)

    def reset_parameters(self) -> None:
        _initialise(self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        input, weight = _operands(self, input, self.weight)
        pixels = input.reshape(-1, input.shape[-1], 1, 1)
        weight = weight.reshape(self.out_features, self.in_features, 1, 1)
        output: Tensor = adder_conv2d(pixels, weight, self.bias, (1, 1), (0, 0), (1, 1), 1)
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


def _operands(layer: AdderLayer, x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Rounded, if the layer has levels. Gradients pass through the rounding as if it were not there."""
    if (levels := layer.levels) is None:
        return x, weight
    x = x.float().clamp(levels.low, levels.high)
    if layer.rounds_inputs:
        x.detach().copy_(levels.nearest(x.detach()))
    # A weight outside the range stays there. It adds only a constant, and keeps the gradient that it had in float.
    return x, weight + (levels.nearest(weight) - weight.clamp(levels.low, levels.high)).detach()


def _initialise(weight: Tensor, bias: Tensor | None) -> None:
    # Weights are compared with batch-normed activations, so they start on the same scale.
    nn.init.normal_(weight)
    if bias is not None:
        nn.init.zeros_(bias)
