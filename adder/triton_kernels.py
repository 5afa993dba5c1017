"""The forward pass and the input gradient in Triton, for float32 on a GPU. Imported only when one is used.

Both are one loop nest: for a tile of positions and result channels, sum a term over the taps and the source's
channels. Each step is an outer product of a column of the source and a row of the weights, held in registers.
"""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from adder.geometry import output_shape

TILE_POSITIONS = 128
MAX_TILE_CHANNELS = 64


@triton.jit  # type: ignore[untyped-decorator]
def adder_kernel(  # type: ignore[no-untyped-def]
    source,  # NCHW, so that neighbouring positions are neighbours in memory: x, or dY for the gradient
    weights,  # (tap, group, depth, result channel)
    x,  # NHWC, read only for the gradient
    result,  # NHWC
    positions,
    height,
    width,
    source_height,
    source_width,
    groups,
    depth,
    channels,  # of the result, in one group
    kernel_height,
    kernel_width,
    stride_y,
    stride_x,
    padding_y,
    padding_x,
    dilation_y,
    dilation_x,
    GRADIENT: tl.constexpr,
    POSITIONS: tl.constexpr,
    CHANNELS: tl.constexpr,
):
    tiles_in_group = (channels + CHANNELS - 1) // CHANNELS
    tile = tl.program_id(0).to(tl.int64)
    group = tile // tiles_in_group % groups
    channel = tile % tiles_in_group * CHANNELS + tl.arange(0, CHANNELS)
    position = tile // (tiles_in_group * groups) * POSITIONS + tl.arange(0, POSITIONS)
    image = position // (height * width)
    row = (position // width % height).to(tl.int32)
    column = (position % width).to(tl.int32)
    offsets = (position[:, None] * groups + group) * channels + channel[None, :]
    in_result = (position < positions)[:, None] & (channel < channels)[None, :]
    if GRADIENT:
        inputs = tl.load(x + offsets, mask=in_result, other=0.0)
    plane = source_height * source_width

    total = tl.full((POSITIONS, CHANNELS), 0.0, tl.float32)
    for tap in range(kernel_height * kernel_width):
        reach_y = tap // kernel_width * dilation_y - padding_y
        reach_x = tap % kernel_width * dilation_x - padding_x
        if GRADIENT:  # the output that meets this input at this tap, if the stride leaves one
            inside = ((row - reach_y) % stride_y == 0) & ((column - reach_x) % stride_x == 0)
            source_row = (row - reach_y) // stride_y
            source_column = (column - reach_x) // stride_x
            inside &= position < positions
        else:
            source_row = row * stride_y + reach_y
            source_column = column * stride_x + reach_x
            inside = position < positions
        inside &= (source_row >= 0) & (source_row < source_height)
        inside &= (source_column >= 0) & (source_column < source_width)
        values = source + (image * groups + group) * depth * plane + source_row * source_width + source_column
        taps = weights + (tap * groups + group) * depth * channels + channel
        partial = tl.full((POSITIONS, CHANNELS), 0.0, tl.float32)  # a sum for each tap keeps the rounding small
        for _ in range(depth):
            value = tl.load(values, mask=inside, other=0.0)[:, None]
            weight = tl.load(taps, mask=channel < channels, other=0.0)[None, :]
            if GRADIENT:
                partial += tl.minimum(tl.maximum(weight - inputs, -1.0), 1.0) * value
            else:
                partial -= tl.abs(value - weight)
            values += plane
            taps += channels
        total += partial
    tl.store(result + offsets, total, mask=in_result)


def forward(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
) -> Tensor:
    shape = output_shape(x, weight, stride, padding, dilation, groups)
    weights = torch.unflatten(weight, 0, (groups, -1)).permute(3, 4, 0, 2, 1)
    result = _launch(x, weights, None, shape, (*stride, *padding, *dilation))
    return result if bias is None else result.add_(bias.view(-1, 1, 1))


def input_gradient(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
) -> Tensor:
    weights = torch.unflatten(weight, 0, (groups, -1)).permute(3, 4, 0, 1, 2)
    return _launch(grad, weights, x.permute(0, 2, 3, 1).contiguous(), x.shape, (*stride, *padding, *dilation))


def _launch(source: Tensor, weights: Tensor, x: Tensor | None, shape: Sequence[int], spacing: Sequence[int]) -> Tensor:
    batch, _, height, width = shape
    kernel_height, kernel_width, groups, depth, channels = weights.shape
    result = source.new_empty(batch, height, width, groups * channels)
    positions = batch * height * width
    tile_channels = min(MAX_TILE_CHANNELS, triton.next_power_of_2(channels))
    tiles = triton.cdiv(positions, TILE_POSITIONS) * groups * triton.cdiv(channels, tile_channels)
    with torch.cuda.device_of(source):  # type: ignore[no-untyped-call]
        adder_kernel[(tiles,)](
            *(source.contiguous(), weights.contiguous(), result if x is None else x, result),
            *(positions, height, width, *source.shape[2:], groups, depth, channels, kernel_height, kernel_width),
            *spacing,
            GRADIENT=x is not None,
            POSITIONS=TILE_POSITIONS,
            CHANNELS=tile_channels,
            enable_fp_fusion=True,
        )
    return result.permute(0, 3, 1, 2)
