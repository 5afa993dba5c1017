"""The shape of an adder layer's output, and the checks that every kernel relies on."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def output_shape(
    x: Tensor, weight: Tensor, stride: Sequence[int], padding: Sequence[int], dilation: Sequence[int], groups: int
) -> tuple[int, int, int, int]:
    """The NCHW shape of the result. Raises RuntimeError where a convolution would."""
    if x.dim() != 4 or weight.dim() != 4:
        raise RuntimeError(f"expected a 4-D input and weight, got {list(x.shape)} and {list(weight.shape)}")
    if not len(stride) == len(padding) == len(dilation) == 2:
        raise RuntimeError("stride, padding and dilation take two values each")
    if min(*stride, *dilation, groups) < 1 or min(padding) < 0:
        raise RuntimeError("stride, dilation and groups must be positive, and padding must not be negative")
    if weight.numel() == 0 or weight.shape[0] % groups:
        raise RuntimeError(f"a weight of shape {list(weight.shape)} cannot be split into {groups} groups")
    if x.shape[1] != weight.shape[1] * groups:
        raise RuntimeError(f"expected an input with {weight.shape[1] * groups} channels, got {list(x.shape)}")
    height, width = (
        (x.shape[2 + axis] + 2 * padding[axis] - dilation[axis] * (weight.shape[2 + axis] - 1) - 1) // stride[axis] + 1
        for axis in range(2)
    )
    for size in (height, width):
        torch._check(size > 0, lambda: "the kernel is larger than the padded input")  # type: ignore[no-untyped-call, unused-ignore]
    return x.shape[0], weight.shape[0], height, width


def by_channel(layer: Any, values: Tensor) -> Tensor:
    """The layer's input or output as [places, channels]."""
    values = values.movedim(1 - layer.weight.dim(), -1)
    return values.reshape(-1, values.shape[-1])
