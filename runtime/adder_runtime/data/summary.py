"""What a command understood of its data, which it says before it starts."""

from collections.abc import Callable, Mapping

import numpy as np

from adder_runtime.data.samples import Samples
from adder_runtime.data.tensors import TensorDataset
from adder_runtime.preprocess import Preprocess
from adder_runtime.text import format_list


def announce(
    notify: Callable[[str], None],
    datasets: Mapping[str, Samples | None],
    preprocess: Preprocess | None = None,
    **others: object,
) -> None:
    """Say what each dataset is used for (its key), its classes, the input's size, and `others` such as the device."""
    rows: list[tuple[str, object]] = []
    for use, dataset in datasets.items():
        rows.append((use, "none" if dataset is None else f"{len(dataset):,} {dataset.noun}: {dataset.source}"))
        if dataset is not None and dataset.labelled:
            rows.append(("", _classes(dataset)))
    first = next(iter(datasets.values()))
    if isinstance(first, TensorDataset):
        rows.append(("shape", f"{first.sizes}, fed as it is"))
    elif preprocess:
        rows.append(
            ("size", f"{preprocess.size[0]}x{preprocess.size[1]}, {'RGB' if preprocess.channels > 1 else 'grey'}")
        )
    rows += [(name, value) for name, value in others.items() if value is not None]
    width = max(len(name) for name, _ in rows)
    for name, value in rows:
        notify(f"{name:{width}}  {value}")
    for note in dict.fromkeys(note for dataset in datasets.values() if dataset for note in dataset.notes):
        notify(note)


def _classes(dataset: Samples) -> str:
    labels, counts = np.unique(dataset.labels, return_counts=True)
    names = [dataset.class_names[label] if dataset.class_names else label for label in labels]
    listed = format_list([f"{name} ({count:,})" for name, count in zip(names, counts, strict=True)])
    return f"{len(labels)} class{'es' * (len(labels) > 1)}: {listed}"
