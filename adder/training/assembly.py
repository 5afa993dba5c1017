"""Putting together the model, the teacher and the data that a run's settings describe."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from adder.adaptive_rate import DEFAULT_ETA, AdderLayer
from adder.checkpoint import Checkpoint
from adder.conversion import convert
from adder.conversion.modules import convert_like, is_converted
from adder.network import Network, is_factory
from adder.training.batches import TrainingBatches, cached
from adder.training.features import fit_head
from adder.training.settings import Settings
from adder.training.teachers import Teacher
from adder.training.tensor_shapes import Shapes
from adder_runtime.data.classes import output_numbers
from adder_runtime.data.samples import Samples
from adder_runtime.data.shares import Division
from adder_runtime.errors import InputError
from adder_runtime.preprocess import Preprocess


def build_model(settings: Settings, init: Checkpoint | None, dataset: Samples) -> nn.Module:
    torch.manual_seed(settings.seed)
    from_cnn = settings.pretrained or (init is not None and is_converted(init.model.state_dict()))
    network = replace(settings.network, layer="conv") if from_cnn else settings.network
    model = network.build(settings.recipe.k_range)
    if init is not None:
        outputs = _check_model(init.model, settings.inputs, str(settings.init))[-1]
        rows = output_numbers(dataset, init.class_names, outputs)
        weights, fresh = init.model.state_dict(), model.state_dict()
        convert_like(model, weights)
        if rows != list(range(outputs)):
            for key in _head_keys(network, fresh):
                weights[key] = _rows_by_name(weights[key], fresh[key], rows)
        try:
            model.load_state_dict(weights)
        except RuntimeError as error:
            raise InputError(f"{settings.init} does not fit this run: {str(error).splitlines()[-1].strip()}") from error
    for module in model.modules():
        if isinstance(module, AdderLayer) and module.eta == DEFAULT_ETA:
            module.eta = settings.recipe.eta
    return in_best_layout(_checked(model, settings, network.arch), network)


def build_converted(settings: Settings, weights: dict[str, Tensor]) -> nn.Module:
    """The network as converted with data, with these weights."""
    return in_best_layout(convert(replace(settings.network, layer="conv").build(), like=weights), settings.network)


def build_teacher(settings: Settings, teacher: Checkpoint, batches: TrainingBatches) -> nn.Module:
    """The teacher, giving its scores in the order of the data's classes."""
    name = f"the teacher {settings.teacher}"
    if settings.preprocess is None and teacher.preprocess:
        raise InputError(f"{name} takes pictures, and {settings.data} holds raw tensors")
    if settings.preprocess and teacher.preprocess is None:
        raise InputError(f"{name} does not say how its pictures were prepared, so it cannot be fed the student's")
    model = in_best_layout(teacher.model, teacher.network)
    outputs = _check_model(model, teacher.preprocess or settings.inputs, name)[-1]
    columns = output_numbers(batches.dataset, teacher.class_names, outputs)
    new_head = min(columns) < 0
    if new_head and not teacher.provenance.get("downloaded"):
        raise InputError(f"{name} was trained on other classes than {settings.data} has")
    fed = Teacher(model, teacher.preprocess, settings.preprocess, [*range(len(columns))] if new_head else columns)
    if new_head:
        torch.manual_seed(settings.seed)
        model.reset_classifier(len(columns))  # type: ignore[operator]
        fit_head(fed, batches.for_head())
    return _checked(fed, settings, name)


def in_best_layout(model: nn.Module, network: Network) -> nn.Module:
    if is_factory(network.arch):
        return model  # other people's code may `view` its tensors, which needs the usual layout
    return model.to(memory_format=torch.channels_last)


def split_holdout(division: Division, settings: Settings) -> tuple[Samples, Samples | None]:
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
    return dataset.subset(np.flatnonzero(~held)), cached(dataset.subset(np.flatnonzero(held)), settings.inputs)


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


def _checked(model: nn.Module, settings: Settings, name: str) -> nn.Module:
    shape = _check_model(model, settings.inputs, name)
    if shape != (2, settings.network.num_classes):
        raise InputError(f"{name} gives {list(shape[1:])} scores a sample, for {settings.network.num_classes} classes")
    return model


@torch.no_grad()
def _check_model(model: nn.Module, inputs: Preprocess | Shapes, name: str) -> tuple[int, ...]:
    """The shape of the scores for two samples, found before the run folder is touched."""
    shapes = [(inputs.channels, *inputs.size)] if isinstance(inputs, Preprocess) else inputs
    try:
        return tuple(model.eval()(*(torch.zeros(2, *shape) for shape in shapes)).shape)
    except (RuntimeError, ValueError, TypeError, AttributeError, AssertionError) as error:
        noun = "pictures" if isinstance(inputs, Preprocess) else "tensors"
        sizes = " and ".join(str(list(shape)) for shape in shapes)
        raise InputError(f"{name} cannot classify {noun} of shape {sizes}: {error}") from error
