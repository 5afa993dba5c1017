"""The networks that the inference benchmark times. Those outside the registry are written as a user would."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from torch import Tensor, nn

import adder
from adder import AdderConv2d, AdderLinear

Factory = Callable[..., nn.Module]


@dataclass(frozen=True)
class Network:
    build: Callable[[], nn.Module]
    input_shape: tuple[int, int, int]


def unit(inputs: int, outputs: int, kernel: int = 3, stride: int = 1, groups: int = 1, relu: bool = True) -> nn.Module:
    layer = AdderConv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.ReLU() if relu else nn.Identity())


def stem(outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(3, outputs, 3, stride, 1), nn.BatchNorm2d(outputs), nn.ReLU())


def head(inputs: int, classes: int = 10) -> nn.Module:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, classes))


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        self.branch = nn.Sequential(unit(inputs, outputs, 3, stride), unit(outputs, outputs, relu=False))
        self.skip = nn.Identity() if inputs == outputs else unit(inputs, outputs, 1, stride, relu=False)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.skip(x) + self.branch(x)
        return y.relu()


def resnet(widths: tuple[int, ...], depth: int) -> nn.Module:
    blocks, inputs = [stem(widths[0])], widths[0]
    for width in widths:
        blocks += [Residual(inputs, width, 2), *(Residual(width, width) for _ in range(depth - 1))]
        inputs = width
    blocks[1] = Residual(widths[0], widths[0])
    return nn.Sequential(*blocks, head(inputs))


def plain() -> nn.Module:
    features = [stem(20), unit(20, 36, 5), nn.MaxPool2d(2), unit(36, 50), unit(50, 75), nn.MaxPool2d(2), nn.Flatten()]
    return nn.Sequential(*features, AdderLinear(75 * 10 * 15, 100), nn.BatchNorm1d(100), nn.ReLU(), nn.Linear(100, 10))


def separable() -> nn.Module:
    blocks, inputs = [stem(32, 2)], 32
    for width, stride in ((64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), (512, 1), (512, 1), (1024, 2)):
        blocks += [unit(inputs, inputs, 3, stride, groups=inputs), unit(inputs, width, 1)]
        inputs = width
    return nn.Sequential(*blocks, head(inputs, 100))


class Inverted(nn.Module):
    """MobileNetV2's block. Its 1x1 layers are adders or convolutions, and its depthwise layer always multiplies."""

    def __init__(self, inputs: int, wide: int, outputs: int, stride: int, layer: Factory, activation: Factory) -> None:
        super().__init__()
        expand = [layer(inputs, wide, 1), nn.BatchNorm2d(wide), activation()] if wide != inputs else []
        depthwise = [nn.Conv2d(wide, wide, 3, stride, 1, groups=wide), nn.BatchNorm2d(wide), activation()]
        self.branch = nn.Sequential(*expand, *depthwise, layer(wide, outputs, 1), nn.BatchNorm2d(outputs))
        self.adds = stride == 1 and inputs == outputs
        # Untrained, so deep a network would magnify rounding errors until the quantizer left layers in float.
        *inner, last = (module for module in self.branch if isinstance(module, nn.BatchNorm2d))
        for norm in inner:
            nn.init.constant_(norm.bias, 2)
        nn.init.constant_(last.weight, 0.1 if self.adds else 1)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.branch(x)
        return x + y if self.adds else y


def inverted(layer: Factory, activation: Factory = nn.ReLU) -> nn.Module:
    blocks, inputs = [stem(32, 2), Inverted(32, 32, 16, 1, layer, activation)], 16
    for width, count, stride in ((24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)):
        for index in range(count):
            blocks.append(Inverted(inputs, 6 * inputs, width, 1 if index else stride, layer, activation))
            inputs = width
    return nn.Sequential(*blocks, layer(inputs, 1280, 1), nn.BatchNorm2d(1280), activation(), head(1280))


NETWORKS = {
    "resnet20": Network(partial(adder.create_model, "resnet20"), (3, 32, 32)),
    "resnet20-by-hand": Network(partial(resnet, (16, 32, 64), 3), (3, 32, 32)),
    "resnet20-adams": Network(partial(adder.create_model, "resnet20", shortcut="adams"), (3, 32, 32)),
    "resnet20-lm": Network(partial(adder.create_model, "resnet20", shortcut="lm"), (3, 32, 32)),
    "resnet18": Network(partial(adder.create_model, "resnet18"), (3, 224, 224)),
    "resnet50": Network(partial(adder.create_model, "resnet50"), (3, 224, 224)),
    "vgg-small": Network(partial(adder.create_model, "vgg-small"), (3, 32, 32)),
    "lenet5": Network(partial(adder.create_model, "lenet5"), (1, 32, 32)),
    "odd-resnet": Network(partial(resnet, (24, 40, 72), 2), (3, 48, 80)),
    "odd-plain": Network(plain, (3, 40, 60)),
    "separable": Network(separable, (3, 160, 224)),
    "inverted": Network(partial(inverted, AdderConv2d), (3, 128, 128)),
    "inverted-conv": Network(partial(inverted, nn.Conv2d), (3, 128, 128)),
    "inverted-hardswish": Network(partial(inverted, nn.Conv2d, nn.Hardswish), (3, 128, 128)),
    "inverted-silu": Network(partial(inverted, nn.Conv2d, nn.SiLU), (3, 128, 128)),
    "resnet18-conv": Network(partial(adder.create_model, "resnet18", layer="conv"), (3, 224, 224)),
}


def one_layer(inputs: int, outputs: int, size: int, kernel: int = 3, signed: bool = False, **settings: int) -> Network:
    """Between a 1x1 stem and a global mean, so that converting large float tensors does not hide the layer."""
    first = inputs <= 3

    def build() -> nn.Module:
        before = [] if first else [nn.Conv2d(3, inputs, 1), nn.Identity() if signed else nn.ReLU()]
        layer = AdderConv2d(inputs, outputs, kernel, padding=kernel // 2 * settings.get("dilation", 1), **settings)  # type: ignore[arg-type]
        return nn.Sequential(*before, layer, nn.BatchNorm2d(outputs), nn.ReLU(), nn.AdaptiveAvgPool2d(1))

    return Network(build, (inputs if first else 3, size, size))


LAYERS = {
    "3x3": one_layer(64, 64, 56),
    "signed-input": one_layer(64, 64, 56, signed=True),
    "1x1": one_layer(128, 256, 28, 1),
    "5x5": one_layer(32, 64, 28, 5),
    "7x7": one_layer(32, 32, 28, 7),
    "strided": one_layer(64, 128, 56, stride=2),
    "dilated": one_layer(64, 64, 33, dilation=4),
    "grouped": one_layer(128, 128, 28, groups=4),
    "narrow-groups": one_layer(128, 128, 28, groups=32),
    "depthwise": one_layer(144, 144, 56, groups=144),
    "1-channel": one_layer(1, 32, 96, 5),
    "3-channel": one_layer(3, 32, 128),
    "odd-widths": one_layer(27, 50, 37),
    "large-image": one_layer(16, 16, 720),
    "linear": Network(lambda: nn.Sequential(nn.Flatten(), AdderLinear(2048, 1000), nn.BatchNorm1d(1000)), (2048, 1, 1)),
}
