"""Putting together the model, the teacher and the data that a run's settings describe."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from adder.adaptive_rate import DEFAULT_ETA, AdderLayer
from adder.checkpoint import Checkpoint
from adder.network import Network, is_factory
from adder.training.batches import cached
from adder.training.settings import Settings
from adder_runtime.data import Dataset
from adder_runtime.data.classes import output_numbers
from adder_runtime.data.shares import Division
from adder_runtime.errors import InputError


def build_model(settings: Settings, init: Checkpoint | None, dataset: Dataset) -> nn.Module:
    torch.manual_seed(settings.seed)
    model = settings.network.build(settings.recipe.k_range)
    if init is not None:
        outputs = _check_model(init, settings, str(settings.init))[-1]
        rows = output_numbers(dataset, init.class_names, outputs)
        weights, fresh = init.model.state_dict(), model.state_dict()
        if rows != list(range(outputs)):
            for key in _head_keys(settings.network, fresh):
                weights[key] = _rows_by_name(weights[key], fresh[key], rows)
        model.load_state_dict(weights)
    for module in model.modules():
        if isinstance(module, AdderLayer) and module.eta == DEFAULT_ETA:
            module.eta = settings.recipe.eta
    return _checked(Checkpoint(model, settings.network), settings, settings.network.arch)


def build_teacher(settings: Settings, teacher: Checkpoint, dataset: Dataset) -> nn.Module:
    """The teacher, giving its scores in the order of the data's classes."""
    name = f"the teacher {settings.teacher}"
    if teacher.preprocess != settings.preprocess:
        raise InputError(f"the teacher takes {teacher.preprocess}, and the student {settings.preprocess}")
    columns = output_numbers(dataset, teacher.class_names, _check_model(teacher, settings, name)[-1])
    if min(columns) < 0:
        raise InputError(f"{name} was trained on other classes than {settings.data} has")
    return _checked(replace(teacher, model=nn.Sequential(teacher.model, _Columns(columns))), settings, name)


def split_holdout(division: Division, settings: Settings) -> tuple[Dataset, Dataset | None]:
    """The pictures to train on, and those to choose the best epoch by: the same for every seed, so runs compare."""
    dataset, count = division.train, settings.recipe.holdout
    if not count:
        return dataset, None
    distinct = np.unique(division.digests)
    # The low bits, since a test share has already taken the lowest digests. Copies stay together.
    chosen = distinct[np.argsort(distinct.astype(np.uint32))[: min(count, len(distinct) - 2)]]
    held = np.isin(division.digests, chosen)
    if not held.any():
        return dataset, None
    return dataset.subset(np.flatnonzero(~held)), cached(dataset.subset(np.flatnonzero(held)), settings.preprocess)


class _Columns(nn.Module):
    def __init__(self, columns: list[int]) -> None:
        super().__init__()
        self.columns = columns

    def forward(self, scores: Tensor) -> Tensor:
        return scores[:, self.columns]


def _head_keys(network: Network, weights: dict[str, Tensor]) -> list[str]:
    """The tensors that have a row for each class: those that grow with one class more, or else the last ones."""
    assert network.num_classes is not None
    wider = replace(network, num_classes=network.num_classes + 1).build().state_dict()
    if grown := [key for key, tensor in weights.items() if tensor.shape != wider[key].shape]:
        return grown
    keys = list(weights)
    last_matrix = max(place for place, key in enumerate(keys) if weights[key].dim() > 1)
    return [key for key in keys[last_matrix:] if weights[key].shape[:1] == (network.num_classes,)]


def _rows_by_name(trained: Tensor, fresh: Tensor, rows: list[int]) -> Tensor:
    """`fresh`, with the trained row of each class that has one."""
    if len(fresh) == len(rows) and fresh.shape[1:] == trained.shape[1:]:
        return torch.stack([fresh[place] if row < 0 else trained[row] for place, row in enumerate(rows)])
    return fresh


def _checked(checkpoint: Checkpoint, settings: Settings, name: str) -> nn.Module:
    shape = _check_model(checkpoint, settings, name)
    if shape != (2, settings.network.num_classes):
        raise InputError(f"{name} gives {list(shape[1:])} scores a picture, for {settings.network.num_classes} classes")
    if is_factory(checkpoint.network.arch):
        return checkpoint.model  # other people's code may `view` its tensors, which needs the usual layout
    return checkpoint.model.to(memory_format=torch.channels_last)


@torch.no_grad()
def _check_model(checkpoint: Checkpoint, settings: Settings, name: str) -> tuple[int, ...]:
    """The shape of the scores for two pictures, found before the run folder is touched."""
    shape = (settings.preprocess.channels, *settings.preprocess.size)
    try:
        return tuple(checkpoint.model.eval()(torch.zeros(2, *shape)).shape)
    except (RuntimeError, ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{name} cannot classify pictures of shape {list(shape)}: {error}") from error
