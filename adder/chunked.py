"""The adder kernels in plain PyTorch, for any device and floating type, in bounded memory."""

from collections.abc import Iterator, Sequence
from itertools import product

import torch
from torch import Tensor
from torch.nn import functional

from adder.geometry import output_shape

CHUNK_ELEMENTS = 1 << 20  # what a CPU's cache holds
GPU_CHUNK_ELEMENTS = 1 << 26  # where each launch has its cost


def forward(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
) -> Tensor:
    batch, channels, height, width = output_shape(x, weight, stride, padding, dilation, groups)
    positions = batch * height * width
    output = x.new_zeros(positions, groups, channels // groups)
    for window, tap in _taps(_padded(x, padding), weight, (height, width), stride, dilation, groups):
        pixels = window.reshape(positions, groups, 1, weight.shape[1])
        for rows in _chunks(positions, tap):
            output[rows] -= (pixels[rows] - tap).abs_().sum(3)
    output = output.view(batch, height, width, channels)
    if bias is not None:
        output += bias
    return output.permute(0, 3, 1, 2)


def input_gradient(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
) -> Tensor:
    batch, channels, height, width = grad.shape
    positions = batch * height * width
    grad = grad.permute(0, 2, 3, 1).reshape(positions, groups, channels // groups, 1)
    padded = _padded(x, padding)
    result = padded.new_zeros(padded.shape)
    terms = x.new_empty(positions, groups, weight.shape[1])
    geometry = (weight, (height, width), stride, dilation, groups)
    for (window, tap), (target, _) in zip(_taps(padded, *geometry), _taps(result, *geometry), strict=True):
        pixels = window.reshape(positions, groups, 1, weight.shape[1])
        for rows in _chunks(positions, tap):
            terms[rows] = (tap - pixels[rows]).clamp_(-1, 1).mul_(grad[rows]).sum(2)
        target += terms.view(target.shape)
    top, left = padding
    return result[:, top : top + x.shape[2], left : left + x.shape[3]].permute(0, 3, 1, 2)


def _padded(x: Tensor, padding: Sequence[int]) -> Tensor:
    return functional.pad(x.permute(0, 2, 3, 1), (0, 0, padding[1], padding[1], padding[0], padding[0]))


def _taps(
    padded: Tensor, weight: Tensor, size: tuple[int, int], stride: Sequence[int], dilation: Sequence[int], groups: int
) -> Iterator[tuple[Tensor, Tensor]]:
    """For each kernel tap, a view of the NHWC pixels that it meets, and its weights as (group, output, input)."""
    for row, column in product(range(weight.shape[2]), range(weight.shape[3])):
        window = padded[:, row * dilation[0] :: stride[0], column * dilation[1] :: stride[1]]
        tap = torch.unflatten(weight[:, :, row, column], 0, (groups, -1)).contiguous()
        yield window[:, : size[0], : size[1]], tap


def _chunks(positions: int, tap: Tensor) -> Iterator[slice]:
    step = max(1, (CHUNK_ELEMENTS if tap.is_cpu else GPU_CHUNK_ELEMENTS) // tap.numel())
    return (slice(start, start + step) for start in range(0, positions, step))
