"""Filling in what a request leaves open, from its data and its starting weights."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from adder.checkpoint import Checkpoint
from adder.conversion.modules import Converted
from adder.models import ARCHITECTURES
from adder.network import Network, is_factory
from adder.timm_models import has_fixed_size, is_timm
from adder.training.processes import Processes
from adder.training.recipes import DEFAULT_RECIPE, PRETRAINED_RECIPE, Recipe, choose_recipe
from adder.training.settings import Request, Settings, data_location, fingerprint, location, seen_by
from adder.training.sources import weights_fingerprint
from adder.training.tensor_shapes import input_shapes
from adder_runtime.data import ArrayDataset, Dataset
from adder_runtime.data.classes import names_of
from adder_runtime.data.shares import Division
from adder_runtime.data.tensors import TensorDataset
from adder_runtime.errors import InputError
from adder_runtime.files import StrPath
from adder_runtime.preprocess import PRESETS, Preprocess, find_preset

MAX_SIDE = 1024
PRETRAINED_SIDE, THUMBNAIL_SIDE = 160, 64
_AUGMENTATIONS = ("shift", "flip", "random_resize")
SAMPLE = 256  # pictures from which the colours, mean and deviation are measured


def resolve(
    request: Request, division: Division, init: Checkpoint | None, teacher: Checkpoint | None, processes: Processes
) -> Settings:
    dataset = division.train
    if len(np.unique(dataset.labels)) < 2:
        raise InputError(f"training needs {dataset.noun} of at least two classes, and {request.data} has one")
    if not 0 <= (request.seed or 0) < 2**32:
        raise InputError(f"the seed must be from 0 to {2**32 - 1}, not {request.seed}")
    network = _network(request, init)
    preprocess, size = None, (0, 0)
    if isinstance(dataset, Dataset):
        preprocess = _inherited_preprocess(request, dataset, init, teacher)
        size = _size(request, network.arch, dataset, preprocess)
    recipe_name, recipe = _recipe(request, division, min(size), init, teacher, processes)
    if recipe.bits and (init is None or network.layer != "adder") and not (init and is_factory(network.arch)):
        raise InputError("--bits fine-tunes a trained AdderNet: name its checkpoint with --init")
    if recipe.holdout > len(dataset) - 2:
        raise InputError(f"cannot hold out {recipe.holdout} of {len(dataset)} {dataset.noun}")
    channels: int | None
    if isinstance(dataset, Dataset):
        crop_fraction = PRESETS["imagenet"].preprocess.crop_fraction if recipe.random_resize else 1
        preprocess = replace(preprocess or _measure(dataset, size, crop_fraction), size=size)
        shapes, channels = None, preprocess.channels
    else:
        assert isinstance(dataset, TensorDataset)
        recipe = _for_tensors(recipe, request)
        network = replace(network, num_classes=dataset.num_classes)
        shapes, channels = input_shapes(dataset, network, init)
    assert request.data is not None
    return Settings(
        network=replace(network, num_classes=dataset.num_classes, in_channels=channels),
        recipe_name=recipe_name,
        recipe=recipe,
        seed=request.seed or 0,
        preprocess=preprocess,
        input_shapes=shapes,
        class_names=dataset.class_names,
        data=data_location(request.data),
        data_fingerprint=fingerprint(division),
        init=None if init is None else location(request.init or _pretrained_file(request) or init.network.arch),
        teacher=None if request.teacher is None else location(request.teacher),
        init_fingerprint=weights_fingerprint(init),
        teacher_fingerprint=weights_fingerprint(teacher),
        seen_before=seen_by(init, teacher).to_json(),
        pretrained=request.is_pretrained,
    )


def _recipe(
    request: Request,
    division: Division,
    side: int,
    init: Checkpoint | None,
    teacher: Checkpoint | None,
    processes: Processes,
) -> tuple[str, Recipe]:
    was_converted = init is not None and any(isinstance(module, Converted) for module in init.model.modules())
    was_pretrained = request.is_pretrained or was_converted or (init is not None and is_timm(init.network.arch))
    name = request.recipe or (PRETRAINED_RECIPE if was_pretrained else DEFAULT_RECIPE)
    bfloat16 = processes.has_fast_bfloat16
    recipe = choose_recipe(
        name, division.train, side, init is not None, processes.device.type == "cpu" and not bfloat16
    )
    converts = request.is_pretrained and request.layer != "conv"
    if name == PRETRAINED_RECIPE:
        # On a CPU, torch has only a reference loop for the gradient of a strided depthwise layer in bfloat16.
        depthwise = init is not None and any(getattr(module, "groups", 1) > 1 for module in init.model.modules())
        recipe = replace(recipe, precision="bfloat16" if bfloat16 and not depthwise else "float32")
        if converts or (was_converted and init and teacher and _are_akin(init, teacher)):
            recipe = replace(recipe, feature_weight=1.0)
        elif not (was_converted and teacher):
            recipe = recipe.for_cnn()
    teaches_itself = teacher is not None and weights_fingerprint(teacher) == weights_fingerprint(init)
    if name == DEFAULT_RECIPE and teaches_itself and recipe.override(request.overrides).weight_bits:
        recipe = recipe.for_rounding()
    epochs = recipe.override(request.overrides).epochs
    if not converts or (init and not teacher and _is_fitted(init, division)):
        recipe = replace(recipe, cnn_epochs=0)
    elif epochs != recipe.epochs or name != PRETRAINED_RECIPE:
        recipe = replace(recipe, cnn_epochs=-(-epochs // 2))
    recipe = recipe.override(request.changes)
    return name, replace(recipe, bits=recipe.bits or 4) if recipe.weight_bits else recipe


def _pretrained_file(request: Request) -> StrPath | None:
    return request.pretrained if request.pretrained and Path(request.pretrained).is_file() else None


def _for_tensors(recipe: Recipe, request: Request) -> Recipe:
    """Nothing says which changes keep a tensor's class, so only a shift that was asked for is made."""
    recipe = replace(recipe, shift=0, flip=False, random_resize=False).override(
        {name: value for name, value in request.overrides.items() if name.strip().replace("-", "_") in _AUGMENTATIONS}
    )
    if request.size or request.preprocess or recipe.flip or recipe.random_resize:
        raise InputError(
            f"{request.data} holds raw tensors: --size, --preprocess, flip and random_resize need pictures"
        )
    return recipe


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
    if is_timm(arch) and request.is_pretrained and not _pretrained_file(request):
        own = np.median([min(dataset.picture(index).size) for index in _spread(dataset, 9)])
        return (PRETRAINED_SIDE if own > 48 else THUMBNAIL_SIDE,) * 2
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
