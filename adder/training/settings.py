"""What a user asks for, and the full settings of a run."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter
from torch import nn

from adder.adaptive_rate import AdderLayer
from adder.checkpoint import Checkpoint
from adder.models import LayerKind
from adder.models.resnet import Shortcut
from adder.network import Network, is_factory
from adder.training.recipes import Recipe
from adder.training.sizes import named_size
from adder.training.tensor_shapes import Shapes
from adder_runtime.data.classes import names_of
from adder_runtime.data.dataset import digest
from adder_runtime.data.opening import dataset_name
from adder_runtime.data.seen import Seen
from adder_runtime.data.shares import Division
from adder_runtime.errors import InputError
from adder_runtime.files import StrPath
from adder_runtime.preprocess import Preprocess, find_preset


@dataclass(frozen=True, kw_only=True)
class Request:
    """None means the default or, on resuming, whatever the run has."""

    arch: str | None = None
    data: StrPath | None = None
    layer: LayerKind | None = None
    shortcut: Shortcut | None = None
    recipe: str | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)
    seed: int | None = None
    size: int | None = None
    preprocess: str | None = None
    init: StrPath | None = None
    teacher: StrPath | None = None
    teacher_arch: str | None = None
    pretrained: StrPath | None = None  # a CNN to start from: timm's name for it, or a checkpoint

    @property
    def is_pretrained(self) -> bool:
        return self.pretrained is not None or (self.arch is None and self.init is None)

    @property
    def changes(self) -> dict[str, Any]:
        """The `overrides`, over those of a size that was named."""
        size = self.pretrained and named_size(self.pretrained)
        return {**(size.settings if size else {}), **self.overrides}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Everything that decides a run's result. `seen_before` records what `init` and `teacher` trained on.

    With `pretrained`, `init` is a CNN that is fitted to the classes, and converted unless `layer` is conv.
    """

    network: Network
    recipe_name: str
    recipe: Recipe
    seed: int
    preprocess: Preprocess | None
    class_names: tuple[str, ...] | None
    data: str
    data_fingerprint: str
    init: str | None
    teacher: str | None
    init_fingerprint: str | None = None
    teacher_fingerprint: str | None = None
    seen_before: list[dict[str, Any]] = field(default_factory=list)
    pretrained: bool = False
    input_shapes: Shapes | None = None  # in place of `preprocess`, for raw tensors

    @property
    def inputs(self) -> Preprocess | Shapes:
        return self.preprocess or self.input_shapes or ()

    @property
    def converts(self) -> bool:
        return self.pretrained and self.network.layer == "adder"

    @property
    def identity(self) -> str:
        """Tells this run from others, wherever its files have moved."""
        inputs = self.preprocess.to_dict() if self.preprocess else self.input_shapes
        parts = [asdict(self.recipe), self.seed, inputs, self.data_fingerprint, self.init_fingerprint]
        return f"{digest(np.frombuffer(json.dumps(parts).encode(), np.uint8)):016x}"

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Settings:
        return TypeAdapter(cls).validate_python(values)

    def provenance(self) -> dict[str, Any]:
        """What travels with the weights. It names no path."""
        return {
            "recipe": asdict(self.recipe),
            "seed": self.seed,
            "fine_tuned": self.init is not None,
            "distilled": self.teacher is not None or self.converts,
        } | ({"input_shapes": self.input_shapes} if self.input_shapes else {})

    def describing(self, model: nn.Module) -> Settings:
        """With the layer kind that a factory really built."""
        layer: LayerKind = "adder" if any(isinstance(module, AdderLayer) for module in model.modules()) else "conv"
        return replace(self, network=replace(self.network, layer=layer))


def seen_by(*models: Checkpoint | None) -> Seen:
    return Seen.by(*(model.provenance for model in models if model))


def continued(stored: Settings, request: Request) -> Settings:
    """The stored settings, if the request agrees with them. Files may have moved."""
    if is_factory(stored.network.arch) and request.arch is None:
        raise InputError(f"a run folder may not import code: to resume, add --arch {stored.network.arch}")
    size = stored.preprocess.size if stored.preprocess else None
    preset = request.preprocess and find_preset(request.preprocess).preprocess
    asked = asdict(stored.recipe.override(request.changes))
    for name, value, actual in (
        ("arch", request.arch, stored.network.arch),
        ("layer", request.layer, stored.network.layer),
        ("shortcut", request.shortcut, stored.network.shortcut),
        ("recipe", request.recipe, stored.recipe_name),
        ("seed", request.seed, stored.seed),
        ("size", request.size and (request.size, request.size), size),
        ("preprocess", replace(preset, size=size) if preset and size else preset, stored.preprocess),
        ("init", None if stored.init and not stored.pretrained else request.init, None),
        ("from", None if stored.pretrained else request.pretrained, None),
        ("teacher", None if stored.teacher else request.teacher, None),
        *((name, asked[name], actual) for name, actual in asdict(stored.recipe).items()),
    ):
        if value is not None and value != actual:
            raise InputError(
                f"cannot resume with {name} {value}: the run has {actual}. "
                "To go on under other settings, start a new run with --init and this run's last.pt"
            )
    moved = {name: location(path) for name in ("init", "teacher") if (path := getattr(request, name))}
    if request.pretrained and not named_size(request.pretrained):
        moved["init"] = location(request.pretrained)
    return replace(stored, data=data_location(request.data) if request.data else stored.data, **moved)  # type: ignore[arg-type]


def fingerprint(division: Division) -> str:
    """Tells the data of a run from other data: every training picture with its class, in any order."""
    labels = division.train.labels
    order = np.lexsort((labels, division.digests))
    names = np.frombuffer(ascii(names_of(division.train)).encode(), np.uint8)
    return f"{digest(division.digests[order], labels[order], names):016x}"


def data_location(data: StrPath) -> str:
    return dataset_name(data) or location(data)


def location(path: StrPath) -> str:
    """Absolute, so that a run can be resumed from another folder. A ready model's name stays a name."""
    place = Path(path).expanduser()
    return str(place.resolve()) if place.exists() else str(path)
