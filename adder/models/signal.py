"""A small ResNet along one axis, for sound and sensor readings."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import max_pool1d, relu

from adder.models.resnet import ConvFactory

WIDTHS = (64, 64, 128)
TAPS = 5
LONGEST = 128  # steps that reach the blocks; a longer signal is pooled after the stem
MOST_FEATURES = 256  # a vector with more values is a waveform


def signal_channels(shape: Sequence[int]) -> int:
    """The channels of one sample: all its axes but the longest, which is time. A short vector has only channels."""
    if len(shape) <= 1:
        return math.prod(shape) if math.prod(shape) <= MOST_FEATURES else 1
    return math.prod(shape) // max(shape)


class SignalBlock(nn.Module):
    def __init__(self, conv: ConvFactory, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.conv1 = conv(inputs, width, TAPS, stride, TAPS // 2, bias=False)
        self.bn1 = nn.BatchNorm1d(width)
        self.conv2 = conv(width, width, TAPS, 1, TAPS // 2, bias=False)
        self.bn2 = nn.BatchNorm1d(width)
        self.downsample: nn.Module = nn.Identity()
        if stride != 1 or inputs != width:
            self.downsample = nn.Sequential(conv(inputs, width, 1, stride, bias=False), nn.BatchNorm1d(width))

    def forward(self, x: Tensor) -> Tensor:
        return relu(self.bn2(self.conv2(relu(self.bn1(self.conv1(x))))) + self.downsample(x))


class SignalNet(nn.Module):
    """Takes samples of any shape, as `signal_channels` reads it, and in any units. The stem and the head multiply."""

    def __init__(self, conv: ConvFactory, in_channels: int, num_classes: int) -> None:
        super().__init__()
        self.units = nn.BatchNorm1d(in_channels, eps=1e-12)  # readings in volts can vary by less than the usual eps
        self.conv1 = nn.Conv1d(in_channels, WIDTHS[0], TAPS, padding=TAPS // 2, bias=False)
        self.bn1 = nn.BatchNorm1d(WIDTHS[0])
        steps = zip((WIDTHS[0], *WIDTHS), WIDTHS, (1, 2, 2), strict=False)
        self.blocks = nn.Sequential(*(SignalBlock(conv, *step) for step in steps))
        self.fc = nn.Linear(WIDTHS[-1], num_classes)

    def forward(self, x: Tensor) -> Tensor:
        x = relu(self.bn1(self.conv1(self.units(_channels_by_time(x)))))
        scores: Tensor = self.fc(torch.mean(self.blocks(_shortened(x)), 2))
        return scores


@torch.fx.wrap
def _channels_by_time(x: Tensor) -> Tensor:
    sides = list(x.shape[1:])
    if len(sides) > 1:
        x = x.movedim(len(sides) - sides[::-1].index(max(sides)), -1)
    channels = signal_channels(sides)
    return x.reshape(-1, channels, math.prod(sides) // channels)


@torch.fx.wrap
def _shortened(x: Tensor) -> Tensor:
    return max_pool1d(x, math.ceil(x.shape[2] / LONGEST)) if x.shape[2] > LONGEST else x
