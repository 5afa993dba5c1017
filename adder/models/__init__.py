"""The networks of the AdderNet and Adams papers, and one for signals, by name."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal, get_args

from torch import nn

from adder.layers import AdderConv1d, AdderLinear, adder2d
from adder.models.lenet import LeNet5
from adder.models.resnet import PAPER_K_RANGE, BasicBlock, Bottleneck, ResNet, Shortcut
from adder.models.signal import SignalNet
from adder.models.vgg import VGGSmall
from adder_runtime.errors import InputError

LayerKind = Literal["adder", "conv"]


@dataclass(frozen=True)
class Architecture:
    build: Callable[..., nn.Module]
    size: int = 32  # the side of the images that it was designed for
    in_channels: int = 3
    num_classes: int = 10
    residual: bool = True  # a ResNet has shortcuts, and takes images of any size


SIGNAL_NET = "signalnet"
ARCHITECTURES = {
    "lenet5": Architecture(LeNet5, in_channels=1, residual=False),
    "vgg-small": Architecture(VGGSmall, residual=False),
    **{f"resnet{6 * n + 2}": Architecture(partial(ResNet, BasicBlock, [n] * 3)) for n in (1, 2, 3, 5, 7, 9, 18)},
    "resnet18": Architecture(partial(ResNet, BasicBlock, [2, 2, 2, 2]), size=224, num_classes=1000),
    "resnet50": Architecture(partial(ResNet, Bottleneck, [3, 4, 6, 3]), size=224, num_classes=1000),
    SIGNAL_NET: Architecture(SignalNet, in_channels=1, residual=False),
}


def create_model(
    name: str,
    num_classes: int | None = None,
    layer: LayerKind = "adder",
    shortcut: Shortcut = "plain",
    *,
    in_channels: int | None = None,
    k_range: tuple[float, float] = PAPER_K_RANGE,
) -> nn.Module:
    """A freshly initialised network. Classes and channels default to those of the dataset it was published on."""
    for what, value, choices in (
        ("architecture", name, ARCHITECTURES),
        ("layer", layer, get_args(LayerKind)),
        ("shortcut", shortcut, get_args(Shortcut)),
    ):
        if value not in choices:
            raise InputError(f"unknown {what} {value!r}; choose from {', '.join(choices)}")
    architecture = ARCHITECTURES[name]
    options: dict[str, object] = {
        "conv": adder2d if layer == "adder" else nn.Conv2d,
        "in_channels": architecture.in_channels if in_channels is None else in_channels,
        "num_classes": architecture.num_classes if num_classes is None else num_classes,
    }
    if architecture.residual:
        options |= {"shortcut": shortcut, "k_range": k_range}
    elif shortcut != "plain":
        raise InputError(f"{name} has no shortcuts, so {shortcut!r} does not apply; use a ResNet")
    if architecture.build is LeNet5:
        options["linear"] = AdderLinear if layer == "adder" else nn.Linear
    if architecture.build is SignalNet:
        options["conv"] = AdderConv1d if layer == "adder" else nn.Conv1d
    return architecture.build(**options)
