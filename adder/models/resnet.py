"""ResNets with the AdderNet authors' keys, and a choice of shortcut.

With h the state and f the residual branch, a block computes

    plain   h[n+1] = relu(h[n] + f[n])
    adams   h[n+1] = relu(h[n] + (1 - k) f[n] + k f[n-1])
    lm      h[n+1] = relu(k h[n] + (1 - k) h[n-1] + f[n])

A stage's first block has no history of its shape, so it takes a plain step. Its h is the projected input.
"""

from collections.abc import Callable, Sequence
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import relu

from adder_runtime.errors import InputError

Shortcut = Literal["plain", "adams", "lm"]
ConvFactory = Callable[..., nn.Module]

PAPER_K_RANGE = (1.0, 1.1)


class Block(nn.Module):
    """One step of the recurrence. Subclasses supply the branch."""

    expansion = 1
    downsample: nn.Module | None
    k: nn.Parameter | None

    def __init__(self, conv: ConvFactory, inputs: int, width: int, stride: int, shortcut: Shortcut) -> None:
        super().__init__()
        self.shortcut = shortcut
        self.add_branch(conv, inputs, width, stride)
        outputs = width * self.expansion
        self.downsample = None
        if stride != 1 or inputs != outputs:
            self.downsample = nn.Sequential(conv(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs))
        self.register_parameter("k", None)

    def add_branch(self, conv: ConvFactory, inputs: int, width: int, stride: int) -> None:
        raise NotImplementedError

    def branch(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Tensor, history: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
        """The next state, and what the next block needs from this one."""
        f = self.branch(x)
        h = x if self.downsample is None else self.downsample(x)
        if self.k is None or history is None:
            total = f + h
        elif self.shortcut == "adams":
            total = (1 - self.k) * f + h + self.k * history
        else:
            total = f + self.k * h + (1 - self.k) * history
        return relu(total, inplace=True), {"plain": None, "adams": f, "lm": h}[self.shortcut]


class BasicBlock(Block):
    def add_branch(self, conv: ConvFactory, inputs: int, width: int, stride: int) -> None:
        self.conv1 = conv(inputs, width, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.conv2 = conv(width, width, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(width)

    def branch(self, x: Tensor) -> Tensor:
        x = relu(self.bn1(self.conv1(x)), inplace=True)
        f: Tensor = self.bn2(self.conv2(x))
        return f


class Bottleneck(Block):
    expansion = 4

    def add_branch(self, conv: ConvFactory, inputs: int, width: int, stride: int) -> None:
        self.conv1 = conv(inputs, width, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.conv2 = conv(width, width, 3, stride, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(width)
        self.conv3 = conv(width, width * self.expansion, 1, bias=False)
        self.bn3 = nn.BatchNorm2d(width * self.expansion)

    def branch(self, x: Tensor) -> Tensor:
        x = relu(self.bn1(self.conv1(x)), inplace=True)
        x = relu(self.bn2(self.conv2(x)), inplace=True)
        f: Tensor = self.bn3(self.conv3(x))
        return f


class Stage(nn.Sequential):
    """Blocks of one width, each handing its history to the next."""

    def forward(self, input: Tensor) -> Tensor:
        history = None
        for block in self:
            input, history = block(input, history)
        return input


class ResNet(nn.Module):
    """Three stages from 16 channels for small images, or four from 64 behind ImageNet's stem.

    The stem and the head are always convolutions, and the logits pass through batch norm.
    """

    def __init__(
        self,
        block: type[Block],
        depths: Sequence[int],
        conv: ConvFactory,
        in_channels: int,
        num_classes: int,
        shortcut: Shortcut = "plain",
        k_range: tuple[float, float] = PAPER_K_RANGE,
    ) -> None:
        super().__init__()
        if shortcut != "plain" and max(depths) == 1:
            raise InputError(f"this network has one block in each stage, and {shortcut} shortcuts need two")
        imagenet = len(depths) == 4
        stem = channels = 64 if imagenet else 16
        kernel, stride = (7, 2) if imagenet else (3, 1)
        self.conv1 = nn.Conv2d(in_channels, stem, kernel, stride, kernel // 2, bias=False)
        self.bn1 = nn.BatchNorm2d(stem)
        self.maxpool = nn.MaxPool2d(3, 2, 1) if imagenet else nn.Identity()
        for index, depth in enumerate(depths):
            width = stem << index
            first = block(conv, channels, width, 2 if index else 1, shortcut)
            channels = width * block.expansion
            rest = [block(conv, channels, width, 1, shortcut) for _ in range(depth - 1)]
            self.add_module(f"layer{index + 1}", Stage(first, *rest))
        self.avgpool = nn.AdaptiveAvgPool2d(1)
        self.fc = nn.Conv2d(channels, num_classes, 1, bias=imagenet)
        self.bn2 = nn.BatchNorm2d(num_classes)
        if shortcut != "plain":
            # Drawn last, so that one seed gives all three shortcuts the same weights.
            for stage in self.stages():
                for later in list(stage)[1:]:
                    later.k = nn.Parameter(torch.empty(()).uniform_(*k_range))

    def stages(self) -> list[Stage]:
        return [child for child in self.children() if isinstance(child, Stage)]

    def forward(self, x: Tensor) -> Tensor:
        x = self.maxpool(relu(self.bn1(self.conv1(x)), inplace=True))
        for stage in self.stages():
            x = stage(x)
        return torch.flatten(self.bn2(self.fc(self.avgpool(x))), 1)


def shortcut_coefficients(model: nn.Module) -> dict[str, nn.Parameter]:
    """Each learned k, by the name of its block."""
    return {name: block.k for name, block in model.named_modules() if isinstance(block, Block) and block.k is not None}
