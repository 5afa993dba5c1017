"""Checkpoints: ours, which say how to rebuild the network and feed it, and other people's, which hold only weights."""

import io
import json
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import nn

from adder.checkpoint.reading import find_weights, read_file
from adder.checkpoint.weights import Weights, registry_match, restore
from adder.conversion import as_in_format_1
from adder.conversion.modules import is_converted
from adder.low_bit import set_levels
from adder.models import ARCHITECTURES, LayerKind
from adder.models.resnet import Shortcut
from adder.network import Network, is_factory
from adder.soundness import check_weights
from adder_runtime.errors import InputError
from adder_runtime.files import StrPath, atomic_output
from adder_runtime.levels import Levels
from adder_runtime.metadata import ModelInfo
from adder_runtime.preprocess import Preprocess

FORMAT_VERSION = 2
_VERSION_KEY = "adderctl_format_version"


@dataclass(frozen=True)
class Checkpoint:
    """A model and what is known about it.

    `provenance` is the recipe, seed and scores, as JSON data. `progress` is what a run needs to resume.
    """

    model: nn.Module
    network: Network
    preprocess: Preprocess | None = None
    class_names: tuple[str, ...] | None = None
    provenance: dict[str, Any] = field(default_factory=dict)
    progress: dict[str, Any] | None = None

    @property
    def in_channels(self) -> int:
        """The input channels of the model's first layer."""
        return next(weight.shape[1] for weight in self.model.parameters() if weight.dim() > 1)

    def save(self, path: StrPath) -> None:
        arch = self.network.arch
        content = {
            _VERSION_KEY: FORMAT_VERSION,
            "network": asdict(self.network)
            | {"arch": Path(arch).name if is_factory(arch) else arch},  # paths are private
            "state_dict": {key: value.cpu().contiguous() for key, value in self.model.state_dict().items()},
            "preprocess": self.preprocess.to_dict() if self.preprocess else None,
            "class_names": self.class_names,
            "provenance": json.dumps(self.provenance),
            "progress": self.progress,
        }
        buffer = io.BytesIO()  # torch's own writer hides the cause when a disk is full
        torch.save(content, buffer)
        with atomic_output(path) as temporary:
            temporary.write_bytes(buffer.getbuffer())


def load_model(
    path: StrPath, arch: str | None = None, shortcut: Shortcut | None = None, *, guess_arch: bool = False
) -> Checkpoint:
    """Read a checkpoint of ours or of anyone's. The model is on the CPU, in eval mode.

    A foreign file needs `arch`: a name in the registry, or `module:factory`. No code named by a file is ever run,
    so a checkpoint of ours that was trained from a factory needs `arch` too. `guess_arch` takes the registry's network
    with the same keys instead; that is for checks only, since other networks can have those keys too.
    """
    content = read_file(path)
    if isinstance(content, Mapping) and _VERSION_KEY in content:
        return _load_ours(content, path, arch, shortcut)
    weights = find_weights(content, path)
    network, model = restore(_describe_foreign(weights, path, arch, shortcut, guess_arch), weights, str(path))
    check_weights(model, str(path))
    return Checkpoint(model.eval(), network)


def _describe_foreign(
    weights: Weights, path: StrPath, arch: str | None, shortcut: Shortcut | None, guess: bool
) -> Network:
    names = {key.rpartition(".")[2] for key in weights}
    layer: LayerKind = "adder" if "adder" in names or is_converted(weights) else "conv"
    if arch is None:
        arch = registry_match(weights, layer)
        if not (arch and guess):
            raise InputError(
                f"{path} holds weights but does not say which network they belong to: "
                + (f"its keys are those of --arch {arch}" if arch else "name your own with --arch module:factory")
            )
    if "k" in names and shortcut is None and not is_factory(arch):
        raise InputError(f"{path} has learned shortcuts but does not say which: give --shortcut adams or lm")
    return Network(arch, layer, shortcut or "plain")


def _load_ours(content: Mapping[str, Any], path: StrPath, arch: str | None, shortcut: Shortcut | None) -> Checkpoint:
    try:
        if content[_VERSION_KEY] > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {content[_VERSION_KEY]}, newer than the {FORMAT_VERSION} "
                "that this adderctl reads: upgrade adderctl"
            )
        stored = Network(**content["network"])
        if is_factory(stored.arch) and not (arch and is_factory(arch)):
            raise InputError(
                f"{path} was trained from code outside adderctl, which a file is not allowed to import: "
                f"name it yourself, with --arch {stored.arch}"
            )
        if not is_factory(stored.arch) and (arch or stored.arch, shortcut or stored.shortcut) != (
            stored.arch,
            stored.shortcut,
        ):
            raise InputError(f"{path} holds a {stored.arch} with {stored.shortcut} shortcuts: leave out other names")
        # The counts come from the weights, whose size is bounded, and not from the description.
        described = Network(arch or stored.arch, stored.layer, stored.shortcut)
        with as_in_format_1() if content[_VERSION_KEY] == 1 else nullcontext():
            network, model = restore(described, find_weights(content, path), str(path))
        if is_factory(network.arch):  # the code that is named now may not be the code that was trained
            check_weights(model, str(path))
        if levels := dict(content.get("levels", {})):  # format 1 kept them beside the state dict
            set_levels(model, {name: Levels.parse(numbers) for name, numbers in levels.items()})
        info = ModelInfo(
            None if content["preprocess"] is None else Preprocess.from_dict(content["preprocess"]),
            content["class_names"],
            provenance=dict(json.loads(content["provenance"])),
        )
        if info.class_names and network.arch in ARCHITECTURES:
            classes = network.num_classes or ARCHITECTURES[network.arch].num_classes
            if len(info.class_names) != classes:
                raise ValueError(f"it has {len(info.class_names)} class names for {classes} classes")
        return Checkpoint(
            model.eval(), network, info.preprocess, info.class_names, info.provenance or {}, content["progress"]
        )
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} is a damaged checkpoint: {type(error).__name__}: {error}") from error
