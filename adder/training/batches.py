"""The input pipeline. A batch depends only on the seed, the epoch and the step, so a resumed run sees the same ones."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from adder.training import augment
from adder.training.recipes import Recipe
from adder_runtime.data import ArrayDataset, Dataset
from adder_runtime.preprocess import Pixels, Preprocess

MAX_CACHE_BYTES = 2**30
DECODING_THREADS = 8
DECODING_BATCH = 128

Batch = tuple[Tensor, Tensor]


class TrainingBatches:
    """Shuffled, augmented batches of one size. Each of `shards` processes gets its own share of every batch."""

    def __init__(self, dataset: Dataset, preprocess: Preprocess, recipe: Recipe, seed: int) -> None:
        self.dataset = dataset if recipe.random_resize else cached(dataset, preprocess)
        self.preprocess = preprocess
        self.recipe = recipe
        self.seed = seed
        self.batch_size = min(recipe.batch_size, len(dataset))

    def __len__(self) -> int:
        return len(self.dataset) // self.batch_size

    def epoch(self, epoch: int, shard: int = 0, shards: int = 1, steps: int | None = None) -> Iterator[Batch]:
        order = np.random.default_rng([self.seed, epoch]).permutation(len(self.dataset))
        share = self.batch_size // shards
        # Batches are made ahead on threads, since Pillow and numpy release the interpreter while they work.
        threads = DECODING_THREADS if self.recipe.random_resize else 1
        pool = ThreadPoolExecutor(threads)
        ahead: deque[Future[Batch]] = deque()
        try:
            for step in range(min(len(self), steps or len(self))):
                start = step * self.batch_size + shard * share
                random = np.random.default_rng([self.seed, epoch, step + 1, shard])
                ahead.append(pool.submit(self._make, order[start : start + share], random))
                if len(ahead) > threads:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _make(self, indices: NDArray[np.int64], random: np.random.Generator) -> Batch:
        if self.recipe.random_resize:
            pictures = map(self.dataset.picture, indices)
            pixels = np.stack([augment.random_resize(picture, self.preprocess, random) for picture in pictures])
        else:
            pixels = _fitted(self.dataset, indices, self.preprocess)
        if self.recipe.shift:
            pixels = augment.shift(pixels, self.recipe.shift, random)
        if self.recipe.flip:
            pixels = augment.flip(pixels, random)
        return torch.from_numpy(self.preprocess.normalize(pixels)), torch.from_numpy(self.dataset.labels[indices])


def evaluation_batches(dataset: Dataset, preprocess: Preprocess, batch_size: int) -> Iterator[Batch]:
    for start in range(0, len(dataset), batch_size):
        indices = np.arange(start, min(start + batch_size, len(dataset)))
        pixels = _fitted(dataset, indices, preprocess)
        yield torch.from_numpy(preprocess.normalize(pixels)), torch.from_numpy(dataset.labels[indices])


class _FittedDataset(ArrayDataset):
    """Pictures that have been cropped and resized already."""


def cached(dataset: Dataset, preprocess: Preprocess) -> Dataset:
    """Decode and resize once, where the result is small enough to keep. Larger data stays streamed."""
    shape = (len(dataset), *preprocess.size, preprocess.channels)
    if np.prod(shape) > MAX_CACHE_BYTES:
        return dataset
    pixels = np.empty(shape, np.uint8)
    for index, (batch, _) in enumerate(dataset.batches(preprocess, DECODING_BATCH)):
        pixels[index * DECODING_BATCH :][: len(batch)] = batch
    return _FittedDataset(pixels=pixels, labels=dataset.labels, class_names=dataset.class_names)


def _fitted(dataset: Dataset, indices: NDArray[np.int64], preprocess: Preprocess) -> Pixels:
    return dataset.images(
        indices, replace(preprocess, crop_fraction=1) if isinstance(dataset, _FittedDataset) else preprocess
    )
