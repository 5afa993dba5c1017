"""Putting together the model, the teacher and the data that a run's settings describe."""

import numpy as np
import torch
from torch import nn

from adder.adaptive_rate import DEFAULT_ETA, AdderLayer
from adder.checkpoint import Checkpoint, load_model
from adder.network import is_factory
from adder.training.batches import cached
from adder.training.settings import Settings
from adder_runtime.data import Dataset
from adder_runtime.errors import InputError
from adder_runtime.files import StrPath


def build_model(settings: Settings, init: Checkpoint | None) -> nn.Module:
    torch.manual_seed(settings.seed)
    model = settings.network.build(settings.recipe.k_range)
    if init is not None:
        _check_model(init, settings, str(settings.init))
        # With another number of classes the head has another shape, and starts afresh.
        fresh = model.state_dict()
        kept = {key: value for key, value in init.model.state_dict().items() if value.shape == fresh[key].shape}
        model.load_state_dict(fresh | kept)
    for module in model.modules():
        if isinstance(module, AdderLayer) and module.eta == DEFAULT_ETA:
            module.eta = settings.recipe.eta
    return _checked(Checkpoint(model, settings.network), settings, settings.network.arch)


def load_teacher(path: StrPath) -> Checkpoint:
    try:
        return load_model(path)
    except InputError as error:
        raise InputError(f"the teacher must be one of the registry's networks, from adderctl train: {error}") from error


def build_teacher(settings: Settings, teacher: Checkpoint) -> nn.Module:
    if teacher.preprocess != settings.preprocess:
        raise InputError(f"the teacher takes {teacher.preprocess}, and the student {settings.preprocess}")
    if teacher.class_names and settings.class_names and teacher.class_names != settings.class_names:
        raise InputError(f"the teacher {settings.teacher} was trained on other classes than {settings.data} has")
    return _checked(teacher, settings, f"the teacher {settings.teacher}")


def split_holdout(dataset: Dataset, settings: Settings) -> tuple[Dataset, Dataset | None]:
    """The pictures to train on, and those to choose the best epoch by: the same for every seed, so runs compare."""
    count = settings.recipe.holdout
    if not count:
        return dataset, None
    order = np.random.default_rng(0).permutation(len(dataset))
    return dataset.subset(np.sort(order[count:])), cached(dataset.subset(np.sort(order[:count])), settings.preprocess)


def _checked(checkpoint: Checkpoint, settings: Settings, name: str) -> nn.Module:
    shape = _check_model(checkpoint, settings, name)
    if shape != (2, settings.network.num_classes):
        raise InputError(f"{name} gives {list(shape[1:])} scores a picture, for {settings.network.num_classes} classes")
    if is_factory(checkpoint.network.arch):
        return checkpoint.model  # other people's code may `view` its tensors, which needs the usual layout
    return checkpoint.model.to(memory_format=torch.channels_last)  # type: ignore[call-overload, no-any-return]


@torch.no_grad()
def _check_model(checkpoint: Checkpoint, settings: Settings, name: str) -> tuple[int, ...]:
    """The shape of the scores for two pictures, found before the run folder is touched."""
    shape = (settings.preprocess.channels, *settings.preprocess.size)
    try:
        return tuple(checkpoint.model.eval()(torch.zeros(2, *shape)).shape)
    except (RuntimeError, ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{name} cannot classify pictures of shape {list(shape)}: {error}") from error
