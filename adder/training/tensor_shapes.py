"""Matching raw tensors to a network: which one to train by default, and in what shape it takes them."""

import inspect

import torch
from torch import nn

from adder.checkpoint import Checkpoint
from adder.checkpoint.weights import MAX_CHANNELS
from adder.models import SIGNAL_NET
from adder.models.signal import signal_channels
from adder.network import Network, is_factory
from adder_runtime.data.tensors import TensorDataset
from adder_runtime.errors import InputError

Shapes = tuple[tuple[int, ...], ...]  # of one sample, for each input

NARROWEST_PICTURE = 8


def default_arch(dataset: TensorDataset) -> str:
    """A 2-D ResNet for samples that are channels of planes, and the signal network for all others."""
    if len(dataset.shapes) > 1:
        raise InputError(
            f"{dataset.source} are {len(dataset.shapes)} inputs, and our networks take one: "
            "name a network of your own with --arch module:factory"
        )
    (shape,) = dataset.shapes
    is_planes = len(shape) == 3 and min(shape[1:]) >= max(shape[0], NARROWEST_PICTURE)
    return "resnet14" if is_planes else SIGNAL_NET


def takes_tensors(arch: str | None, start: Checkpoint | None) -> bool:
    """Whether the network needs arrays as they are, even those that could be pictures."""
    if start is not None and (start.preprocess or "input_shapes" in start.provenance):
        return start.preprocess is None
    if arch is not None and is_factory(arch):
        return _first_weight(Network(arch).build()).dim() == 3
    return arch == SIGNAL_NET


def input_shapes(dataset: TensorDataset, network: Network, start: Checkpoint | None) -> tuple[Shapes, int | None]:
    """The shapes in which the network takes the samples, which may gain a channel axis, and the count of channels."""
    shapes = tuple(shape or (1,) for shape in dataset.shapes)
    if start is not None and start.preprocess:
        raise InputError(f"{dataset.source} holds raw tensors, and the network to start from takes pictures")
    if network.arch == SIGNAL_NET:
        channels = signal_channels(shapes[0])
    else:
        model = network.build()
        _check_count(model, network.arch, len(shapes))
        if _first_weight(model).dim() == len(shapes[0]) + 2:
            shapes = ((1, *shapes[0]), *shapes[1:])
        channels = shapes[0][0]
    if channels > MAX_CHANNELS and not is_factory(network.arch):
        raise InputError(f"a sample of {dataset.source} has {channels:,} channels, and the limit is {MAX_CHANNELS:,}")
    return shapes, channels


def _check_count(model: nn.Module, arch: str, count: int) -> None:
    parameters = inspect.signature(model.forward).parameters.values()
    required = sum(one.default is one.empty and one.kind < one.VAR_POSITIONAL for one in parameters)
    if max(required, 1) != count:
        raise InputError(f"{arch} has {required} required inputs, and the data has {count}")


def _first_weight(model: nn.Module) -> torch.Tensor:
    return next((weight for weight in model.parameters() if weight.dim() > 1), torch.zeros(()))
