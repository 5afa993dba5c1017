"""The pictures that quantization measures a model's ranges on. They never come from the test split."""

from collections.abc import Callable, Iterator
from typing import Any

from numpy.typing import NDArray

from adder_runtime.classify import batch_size_for
from adder_runtime.data import Dataset
from adder_runtime.data.classes import refuse_other_kind
from adder_runtime.data.shares import open_for_calibration
from adder_runtime.files import StrPath
from adder_runtime.metadata import ModelInfo


def open_calibration_data(data: StrPath, info: ModelInfo, notify: Callable[[str], None]) -> Dataset:
    info.require_preprocess()
    dataset = open_for_calibration(data, info, notify)
    refuse_other_kind(dataset, info)
    return dataset


def calibration_batches(dataset: Dataset, info: ModelInfo, samples: int) -> Iterator[NDArray[Any]]:
    preprocess = info.require_preprocess()
    for pixels, _ in dataset.batches(preprocess, batch_size_for(preprocess), dataset.sample(samples)):
        yield info.to_input(pixels)
