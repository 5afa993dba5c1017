"""The input pipeline. A batch depends only on the seed, the epoch and the step, so a resumed run sees the same ones."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from adder.training import augment
from adder.training.recipes import Recipe
from adder.training.tensor_shapes import Shapes
from adder_runtime.data import ArrayDataset, Dataset
from adder_runtime.data.feeding import read_ahead
from adder_runtime.data.samples import Samples, in_batches
from adder_runtime.data.tensors import TensorDataset
from adder_runtime.preprocess import Pixels, Preprocess

MAX_CACHE_BYTES = 2**30
DECODING_THREADS = 8
DECODING_BATCH = 128
SPARE_EPOCH = 1_000_000

Inputs = Tensor | tuple[Tensor, ...]
Batch = tuple[Inputs, Tensor]


class TrainingBatches:
    """Shuffled, augmented batches of one size. Each of `shards` processes gets its own share of every batch."""

    def __init__(self, dataset: Samples, inputs: Preprocess | Shapes, recipe: Recipe, seed: int) -> None:
        self.dataset = dataset if recipe.random_resize else cached(dataset, inputs)
        self.inputs = inputs
        self.recipe = recipe
        self.seed = seed
        self.batch_size = min(recipe.batch_size, len(dataset))
        self._reduced: dict[int, Image.Image] = {}
        self._reduced_bytes = 0

    def __len__(self) -> int:
        return self.recipe.passes * (len(self.dataset) // self.batch_size)

    def spare(self, pictures: int, shards: int = 1) -> Iterator[Batch]:
        """About this many augmented pictures, in an order that no epoch has, and in one process's share of a batch."""
        steps = math.ceil(pictures / (self.batch_size // shards))
        rounds = (self.epoch(SPARE_EPOCH + number, 0, shards, steps) for number in itertools.count())
        return itertools.islice(itertools.chain.from_iterable(rounds), steps)

    def for_head(self) -> Iterator[Batch]:
        """Enough to fit a last layer on."""
        return self.spare(min(max(1024, 16 * self.dataset.num_classes), 4 * len(self.dataset)))

    def epoch(self, epoch: int, shard: int = 0, shards: int = 1, steps: int | None = None) -> Iterator[Batch]:
        shuffler, used = np.random.default_rng([self.seed, epoch]), len(self) // self.recipe.passes * self.batch_size
        order = np.concatenate([shuffler.permutation(len(self.dataset))[:used] for _ in range(self.recipe.passes)])
        share = self.batch_size // shards

        def make(step: int) -> Batch:
            indices = order[step * self.batch_size + shard * share :][:share]
            random = np.random.default_rng([self.seed, epoch, step + 1, shard])
            return self._augmented(indices, random), torch.from_numpy(self.dataset.labels[indices])

        threads = DECODING_THREADS if self.recipe.random_resize else 1
        yield from read_ahead(make, range(min(len(self), steps or len(self))), threads)

    def _augmented(self, indices: NDArray[np.int64], random: np.random.Generator) -> Inputs:
        if not isinstance(self.inputs, Preprocess):
            first, *others = _tensors(self.dataset, indices, self.inputs)
            if self.recipe.shift:
                first = augment.shift_in_time(first, self.recipe.shift, random)
            return _as_inputs([first, *others])
        if self.recipe.random_resize:
            smallest, pictures = self.recipe.smallest_crop, (self._picture(i, self.inputs.size) for i in indices)
            pixels = np.stack([augment.random_resize(each, self.inputs, random, smallest) for each in pictures])
        else:
            pixels = _fitted(self.dataset, indices, self.inputs)
        if self.recipe.shift:
            pixels = augment.shift(pixels, self.recipe.shift, random)
        if self.recipe.flip:
            pixels = augment.flip(pixels, random)
        return torch.from_numpy(self.inputs.normalize(pixels))

    def _picture(self, index: int, size: tuple[int, int]) -> Image.Image:
        """No larger than the smallest crop needs, and kept while there is room: a large photo decodes slowly."""
        if index in self._reduced:
            return self._reduced[index]
        picture = self.dataset.picture(index)
        factor = math.sqrt(picture.width * picture.height * self.recipe.smallest_crop / math.prod(size))
        picture = picture.reduce(max(int(factor), 1))
        if self._reduced_bytes < MAX_CACHE_BYTES:
            self._reduced[index] = picture
            self._reduced_bytes += 4 * picture.width * picture.height
        return picture


def evaluation_batches(dataset: Samples, inputs: Preprocess | Shapes, batch_size: int) -> Iterator[Batch]:
    for indices in in_batches(range(len(dataset)), batch_size):
        if isinstance(inputs, Preprocess):
            arrays = [inputs.normalize(_fitted(dataset, indices, inputs))]
        else:
            arrays = _tensors(dataset, indices, inputs)
        yield _as_inputs(arrays), torch.from_numpy(dataset.labels[indices])


def arguments(inputs: Inputs, device: torch.device) -> list[Tensor]:
    return [tensor.to(device) for tensor in ([inputs] if isinstance(inputs, Tensor) else inputs)]


class _FittedDataset(ArrayDataset):
    """Pictures that have been cropped and resized already."""


def cached(dataset: Samples, preprocess: Preprocess | Shapes) -> Samples:
    """Decode and resize once, where the result is small enough to keep. Larger data stays streamed."""
    if not (isinstance(dataset, Dataset) and isinstance(preprocess, Preprocess)):
        return dataset
    shape = (len(dataset), *preprocess.size, preprocess.channels)
    if np.prod(shape) > MAX_CACHE_BYTES:
        return dataset
    pixels = np.empty(shape, np.uint8)
    for index, (batch, _) in enumerate(dataset.batches(preprocess, DECODING_BATCH)):
        pixels[index * DECODING_BATCH :][: len(batch)] = batch
    return _FittedDataset(pixels=pixels, labels=dataset.labels, class_names=dataset.class_names)


def _fitted(dataset: Samples, indices: NDArray[np.int64], preprocess: Preprocess) -> Pixels:
    assert isinstance(dataset, Dataset)
    return dataset.images(
        indices, replace(preprocess, crop_fraction=1) if isinstance(dataset, _FittedDataset) else preprocess
    )


def _tensors(dataset: Samples, indices: NDArray[np.int64], shapes: Shapes) -> list[NDArray[np.float32]]:
    assert isinstance(dataset, TensorDataset)
    arrays = zip(dataset.tensors(indices).values(), shapes, strict=True)
    return [array.astype(np.float32).reshape(-1, *shape) for array, shape in arrays]


def _as_inputs(arrays: list[NDArray[np.float32]]) -> Inputs:
    return torch.from_numpy(arrays[0]) if len(arrays) == 1 else tuple(map(torch.from_numpy, arrays))
