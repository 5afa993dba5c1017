"""Matching a dataset's classes to a model's. By name wherever both have names, so that no label can shift."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from adder_runtime.data.dataset import ArrayDataset, Dataset
from adder_runtime.errors import InputError
from adder_runtime.metadata import ModelInfo
from adder_runtime.text import format_list


def match_classes(dataset: Dataset, info: ModelInfo, num_classes: int) -> Dataset:
    """`dataset`, with labels that count the model's `num_classes` outputs."""
    refuse_other_kind(dataset, info)
    names = dataset.class_names
    if names and info.class_names:
        numbers = _numbers_by_name(dataset, info.class_names)
        return replace(dataset, labels=np.array(numbers)[dataset.labels], class_names=info.class_names)
    if names and (dataset.kind or not all(re.fullmatch("[0-9]{1,9}", name) for name in names)):
        if len(names) != num_classes:
            raise InputError(
                f"the data has {len(names)} classes, and the model has {num_classes} and no names to match them by: "
                "if this is its data, export it again with --class-names"
            )
        if dataset.kind:
            return dataset
        note = "The model has no class names, so the data's classes are taken to be in its order: " + format_list(names)
        return replace(dataset, notes=(*dataset.notes, note))
    labels = np.array([int(name) for name in names])[dataset.labels] if names else dataset.labels
    if labels.max() >= num_classes:
        raise InputError(f"the data has the label {labels.max()}, but the model's run from 0 to {num_classes - 1}")
    return replace(dataset, labels=labels, class_names=tuple(map(info.label, range(num_classes))))


def refuse_other_kind(dataset: Dataset, info: ModelInfo) -> None:
    """Refuse data that the model was plainly not made for, such as MNIST for a CIFAR-10 model."""
    if dataset.class_names and info.class_names:
        _numbers_by_name(dataset, info.class_names)
    elif isinstance(dataset, ArrayDataset) and dataset.pixels.shape[3] != info.require_preprocess().channels:
        has, takes = ("grey", "colour") if dataset.pixels.shape[3] == 1 else ("colour", "grey")
        raise InputError(f"{dataset.kind or 'the data'} has {has} pictures, but the model is for {takes} ones")


def _numbers_by_name(dataset: Dataset, model_names: Sequence[str]) -> list[int]:
    assert dataset.class_names is not None
    if tuple(model_names) == dataset.class_names:
        return list(range(len(model_names)))
    exact, loose = _unique_numbers(model_names), _unique_numbers([_loosely(name) for name in model_names])
    numbers = [exact.get(name, loose.get(_loosely(name), -1)) for name in dataset.class_names]
    if unknown := [dataset.class_names[label] for label in np.unique(dataset.labels) if numbers[label] < 0]:
        if model_names.count(unknown[0]) > 1:
            raise InputError(f"the model has the class {unknown[0]} twice, so folders cannot be matched by name")
        raise InputError(
            f"{dataset.kind or 'the data'} has classes that the model lacks: {format_list(unknown)}\n"
            f"The model's classes are: {format_list(model_names)}"
        )
    return numbers


def _unique_numbers(names: Sequence[str]) -> dict[str, int]:
    counts = Counter(names)
    return {name: number for number, name in enumerate(names) if counts[name] == 1}


def _loosely(name: str) -> str:
    """A name without the differences that a folder's name forces or invites: "T-shirt/top" and "t-shirt_top"."""
    return re.sub(r"[\s_/:-]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()
