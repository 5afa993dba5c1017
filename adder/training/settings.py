"""What a user asks for, and the full settings that it resolves to."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from adder.adaptive_rate import AdderLayer
from adder.checkpoint import Checkpoint
from adder.conversion.modules import Converted
from adder.models import ARCHITECTURES, LayerKind
from adder.models.resnet import Shortcut
from adder.network import Network, is_factory
from adder.timm_models import has_fixed_size, is_timm
from adder.training.recipes import DEFAULT_RECIPE, PRETRAINED_RECIPE, Recipe, choose_recipe
from adder.training.sources import weights_fingerprint
from adder_runtime.data import ArrayDataset, Dataset
from adder_runtime.data.classes import names_of
from adder_runtime.data.dataset import digest
from adder_runtime.data.opening import dataset_name
from adder_runtime.data.seen import Seen
from adder_runtime.data.shares import Division
from adder_runtime.errors import InputError
from adder_runtime.files import StrPath
from adder_runtime.preprocess import PRESETS, Preprocess, find_preset

MAX_SIDE = 1024
PRETRAINED_SIDE = 128
SAMPLE = 256  # pictures from which the colours, mean and deviation are measured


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


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Everything that decides a run's result. `seen_before` records what `init` and `teacher` trained on.

    With `pretrained`, `init` is a CNN that is fitted to the classes, and converted unless `layer` is conv.
    """

    network: Network
    recipe_name: str
    recipe: Recipe
    seed: int
    preprocess: Preprocess
    class_names: tuple[str, ...] | None
    data: str
    data_fingerprint: str
    init: str | None
    teacher: str | None
    init_fingerprint: str | None = None
    teacher_fingerprint: str | None = None
    seen_before: list[dict[str, Any]] = field(default_factory=list)
    pretrained: bool = False

    @property
    def converts(self) -> bool:
        return self.pretrained and self.network.layer == "adder"

    @property
    def identity(self) -> str:
        """Tells this run from others, wherever its files have moved."""
        recipe = Recipe().override(asdict(self.recipe))  # as read from a file, where 0 has become 0.0
        parts = [asdict(recipe), self.seed, self.preprocess.to_dict(), self.data_fingerprint, self.init_fingerprint]
        return f"{digest(np.frombuffer(json.dumps(parts).encode(), np.uint8)):016x}"

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "Settings":
        parts = {
            "network": Network(**values["network"]),
            "recipe": Recipe().override(values["recipe"]),
            "preprocess": Preprocess.from_dict(values["preprocess"]),
            "class_names": values["class_names"] and tuple(values["class_names"]),
        }
        return cls(**{**values, **parts})

    def provenance(self) -> dict[str, Any]:
        """What travels with the weights. It names no path."""
        return {
            "recipe": asdict(self.recipe),
            "seed": self.seed,
            "fine_tuned": self.init is not None,
            "distilled": self.teacher is not None or self.converts,
        }

    def describing(self, model: nn.Module) -> "Settings":
        """With the layer kind that a factory really built."""
        layer: LayerKind = "adder" if any(isinstance(module, AdderLayer) for module in model.modules()) else "conv"
        return replace(self, network=replace(self.network, layer=layer))


def seen_by(*models: Checkpoint | None) -> Seen:
    return Seen.by(*(model.provenance for model in models if model))


def resolve(
    request: Request, division: Division, init: Checkpoint | None, teacher: Checkpoint | None, fast_bfloat16: bool
) -> Settings:
    dataset = division.train
    if len(np.unique(dataset.labels)) < 2:
        raise InputError(f"training needs pictures of at least two classes, and {request.data} has one")
    if not 0 <= (request.seed or 0) < 2**32:
        raise InputError(f"the seed must be from 0 to {2**32 - 1}, not {request.seed}")
    network = _network(request, init)
    preprocess = _inherited_preprocess(request, dataset, init, teacher)
    size = _size(request, network.arch, dataset, preprocess)
    recipe_name, recipe = _recipe(request, division, min(size), init, teacher, fast_bfloat16)
    if recipe.bits and (init is None or network.layer != "adder") and not (init and is_factory(network.arch)):
        raise InputError("--bits fine-tunes a trained AdderNet: name its checkpoint with --init")
    if recipe.holdout > len(dataset) - 2:
        raise InputError(f"cannot hold out {recipe.holdout} of {len(dataset)} pictures")
    if preprocess is None:
        preprocess = _measure(
            dataset, size, PRESETS["imagenet"].preprocess.crop_fraction if recipe.random_resize else 1
        )
    assert request.data is not None
    return Settings(
        network=replace(network, num_classes=dataset.num_classes, in_channels=preprocess.channels),
        recipe_name=recipe_name,
        recipe=recipe,
        seed=request.seed or 0,
        preprocess=replace(preprocess, size=size),
        class_names=dataset.class_names,
        data=_data_location(request.data),
        data_fingerprint=fingerprint(division),
        init=None if init is None else _location(request.init or request.pretrained or init.network.arch),
        teacher=None if request.teacher is None else _location(request.teacher),
        init_fingerprint=weights_fingerprint(init),
        teacher_fingerprint=weights_fingerprint(teacher),
        seen_before=seen_by(init, teacher).to_json(),
        pretrained=request.is_pretrained,
    )


def continued(stored: Settings, request: Request) -> Settings:
    """The stored settings, if the request agrees with them. Files may have moved."""
    if is_factory(stored.network.arch) and request.arch is None:
        raise InputError(f"a run folder may not import code: to resume, add --arch {stored.network.arch}")
    preset = request.preprocess and replace(find_preset(request.preprocess).preprocess, size=stored.preprocess.size)
    asked = asdict(stored.recipe.override(request.overrides))
    for name, value, actual in (
        ("arch", request.arch, stored.network.arch),
        ("layer", request.layer, stored.network.layer),
        ("shortcut", request.shortcut, stored.network.shortcut),
        ("recipe", request.recipe, stored.recipe_name),
        ("seed", request.seed, stored.seed),
        ("size", request.size and (request.size, request.size), stored.preprocess.size),
        ("preprocess", preset, stored.preprocess),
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
    moved = {name: _location(path) for name in ("init", "teacher") if (path := getattr(request, name))}
    moved |= {"init": _location(request.pretrained)} if request.pretrained else {}
    return replace(stored, data=_data_location(request.data) if request.data else stored.data, **moved)  # type: ignore[arg-type]


def fingerprint(division: Division) -> str:
    """Tells the data of a run from other data: every training picture with its class, in any order."""
    labels = division.train.labels
    order = np.lexsort((labels, division.digests))
    names = np.frombuffer(ascii(names_of(division.train)).encode(), np.uint8)
    return f"{digest(division.digests[order], labels[order], names):016x}"


def _recipe(
    request: Request, division: Division, side: int, init: Checkpoint | None, teacher: Checkpoint | None, bfloat16: bool
) -> tuple[str, Recipe]:
    was_converted = init is not None and any(isinstance(module, Converted) for module in init.model.modules())
    was_pretrained = request.is_pretrained or was_converted or (init is not None and is_timm(init.network.arch))
    name = request.recipe or (PRETRAINED_RECIPE if was_pretrained else DEFAULT_RECIPE)
    recipe = choose_recipe(name, division.train, side, init is not None)
    converts = request.is_pretrained and request.layer != "conv"
    if name == PRETRAINED_RECIPE:
        recipe = replace(recipe, precision="bfloat16" if bfloat16 else "float32")
        if converts or (was_converted and init and teacher and _are_akin(init, teacher)):
            recipe = replace(recipe, feature_weight=1.0)
        elif not (was_converted and teacher):
            recipe = recipe.for_cnn()
    epochs = recipe.override(request.overrides).epochs
    if not converts or (init and not teacher and _is_fitted(init, division)):
        recipe = replace(recipe, cnn_epochs=0)
    elif epochs != recipe.epochs or name != PRETRAINED_RECIPE:
        recipe = replace(recipe, cnn_epochs=-(-epochs // 2))
    recipe = recipe.override(request.overrides)
    return name, replace(recipe, bits=recipe.bits or 4) if recipe.weight_bits else recipe


def _are_akin(student: Checkpoint, teacher: Checkpoint) -> bool:
    """Whether the channels of their last feature maps mean the same, as in a CNN and its conversion."""
    return (student.network.arch, student.preprocess) == (teacher.network.arch, teacher.preprocess)


def _is_fitted(cnn: Checkpoint, division: Division) -> bool:
    same_classes = sorted(cnn.class_names or ()) == sorted(names_of(division.train))
    return same_classes and seen_by(cnn).holds(division.digests).all().item()


def _network(request: Request, init: Checkpoint | None) -> Network:
    if init is not None and request.is_pretrained:
        return replace(init.network, layer=request.layer or "adder")
    if init is not None:
        if request.layer not in (None, init.network.layer):
            raise InputError(
                f"{request.init} has {init.network.layer} layers, so it cannot start a {request.layer} run"
            )
        return init.network
    assert request.arch is not None
    if is_factory(request.arch) and (request.layer or request.shortcut):
        raise InputError(f"--layer and --shortcut do not apply to {request.arch}, which is trained as it is built")
    return Network(request.arch, request.layer or "adder", request.shortcut or "plain")


def _inherited_preprocess(
    request: Request, dataset: Dataset, init: Checkpoint | None, teacher: Checkpoint | None
) -> Preprocess | None:
    if request.preprocess:
        return find_preset(request.preprocess).preprocess
    for source in (init, teacher, dataset.preset):
        if source and source.preprocess:
            return source.preprocess
    if init is not None:
        raise InputError(
            f"{request.init or request.pretrained} does not say how its pictures were prepared: give --preprocess"
        )
    return None


def _size(request: Request, arch: str, dataset: Dataset, preprocess: Preprocess | None) -> tuple[int, int]:
    architecture = ARCHITECTURES.get(arch)
    usual = architecture.size if architecture else 32
    if architecture and not architecture.residual:
        if request.size not in (None, usual):
            raise InputError(f"{arch} takes only {usual}x{usual} pictures")
        return usual, usual
    if is_timm(arch) and preprocess and has_fixed_size(arch):
        if request.size not in (None, *preprocess.size):
            raise InputError(f"{arch} takes only {preprocess.size[0]}x{preprocess.size[1]} pictures")
        return preprocess.size
    if request.size is not None:
        if not 1 <= request.size <= MAX_SIDE:
            raise InputError(f"the size must be from 1 to {MAX_SIDE}, not {request.size}")
        return request.size, request.size
    if is_timm(arch) and request.is_pretrained and not Path(request.pretrained or arch).exists():
        own = np.median([min(dataset.picture(index).size) for index in _spread(dataset, 9)])
        return (PRETRAINED_SIDE if own > 48 else PRETRAINED_SIDE // 2,) * 2
    if preprocess:
        return preprocess.size
    if isinstance(dataset, ArrayDataset) and max(dataset.pixels.shape[1:3]) <= 2 * usual:
        return dataset.pixels.shape[1], dataset.pixels.shape[2]
    return usual, usual


def _measure(dataset: Dataset, size: tuple[int, int], crop_fraction: float) -> Preprocess:
    """The mean and deviation of a sample of the training pictures. Only grey arrays make a one-channel model."""
    channels = dataset.pixels.shape[-1] if isinstance(dataset, ArrayDataset) else 3
    raw = Preprocess((0,) * channels, (1,) * channels, (min(size[0], 64), min(size[1], 64)))
    values = dataset.images(_spread(dataset, SAMPLE), raw).reshape(-1, channels) / 255
    return Preprocess(tuple(values.mean(0).round(4)), tuple(values.std(0).clip(0.01).round(4)), size, crop_fraction)


def _spread(dataset: Dataset, count: int) -> list[int]:
    return [index * len(dataset) // count for index in range(count)] if len(dataset) > count else [*range(len(dataset))]


def _data_location(data: StrPath) -> str:
    return dataset_name(data) or _location(data)


def _location(path: StrPath) -> str:
    """Absolute, so that a run can be resumed from another folder. A ready model's name stays a name."""
    place = Path(path).expanduser()
    return str(place.resolve()) if place.exists() else str(path)
