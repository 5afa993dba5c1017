"""Matching a dataset's classes to a model's. By name wherever both have names, so that no label can shift."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from adder_runtime.data.dataset import Dataset
from adder_runtime.data.names import is_numeral, numbers_by_name
from adder_runtime.data.samples import Samples
from adder_runtime.errors import InputError
from adder_runtime.metadata import ModelInfo
from adder_runtime.text import format_list


def match_classes[AnySamples: Samples](dataset: AnySamples, info: ModelInfo, num_classes: int) -> AnySamples:
    """`dataset`, with labels that count the model's `num_classes` outputs."""
    names = dataset.class_names
    if not names:
        refuse_other_kind(dataset, info)
    if info.class_names and (names or all(map(is_numeral, info.class_names))):
        return match_names(dataset, info.class_names, "the model")
    if names and (dataset.kind or not all(map(is_numeral, names))):
        refuse_other_kind(dataset, info)
        if len(names) != num_classes:
            raise InputError(
                f"the data has {len(names)} classes, and the model has {num_classes} and no names to match them by: "
                "if this is its data, give them with --class-names"
            )
        if dataset.kind:
            return dataset
        note = "The model has no class names, so the data's classes are taken to be in its order: " + format_list(names)
        return replace(dataset, notes=(*dataset.notes, note))
    labels = np.array([int(name) for name in names])[dataset.labels] if names else dataset.labels
    if labels.max() >= num_classes:
        raise InputError(f"the data has the label {labels.max()}, but the model's run from 0 to {num_classes - 1}")
    return replace(dataset, labels=labels, class_names=tuple(map(info.label, range(num_classes))))


def match_names[AnySamples: Samples](dataset: AnySamples, known: Sequence[str], owner: str) -> AnySamples:
    """`dataset`, with labels that count the `known` classes, which are those of `owner`."""
    names = names_of(dataset)
    numbers = np.array(numbers_by_name(names, known))
    if unknown := [names[label] for label in np.unique(dataset.labels) if numbers[label] < 0]:
        if known.count(unknown[0]) > 1:
            raise InputError(f"{owner} has the class {unknown[0]} twice, so classes cannot be matched by name")
        raise InputError(
            f"{dataset.source} has classes that {owner} lacks: {format_list(unknown)}\n"
            f"The classes of {owner} are: {format_list(known)}"
        )
    return replace(dataset, labels=numbers[dataset.labels], class_names=tuple(known))


def names_of(dataset: Samples) -> tuple[str, ...]:
    """Classes that have only numbers are named by them."""
    return dataset.class_names or tuple(map(str, range(dataset.num_classes)))


def output_numbers(dataset: Samples, model_names: Sequence[str] | None, outputs: int) -> list[int]:
    """For each class of the data, the model's output for it, or -1. Without names to go by, equal counts must do."""
    names = names_of(dataset)
    if model_names and (dataset.class_names or all(map(is_numeral, model_names))):
        return numbers_by_name(names, model_names)
    if len(names) != outputs:
        return [-1] * len(names)
    numbers = numbers_by_name(names, [str(number) for number in range(outputs)])
    return numbers if min(numbers) >= 0 else list(range(outputs))


def refuse_other_kind(dataset: Samples, info: ModelInfo) -> None:
    """Refuse data that the model was plainly not made for, such as MNIST for a CIFAR-10 model."""
    if dataset.kind and info.class_names:
        match_names(dataset, info.class_names, "the model")
    elif isinstance(dataset, Dataset) and info.preprocess and dataset.channels not in (None, info.preprocess.channels):
        has, takes = ("grey", "colour") if dataset.channels == 1 else ("colour", "grey")
        raise InputError(f"{dataset.kind or 'the data'} has {has} pictures, but the model is for {takes} ones")
