"""The input pipeline. A batch depends only on the seed, the epoch and the step, so a resumed run sees the same ones."""

import itertools
import math
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from adder.training import augment
from adder.training.recipes import Recipe
from adder_runtime.data import ArrayDataset, Dataset
from adder_runtime.preprocess import Pixels, Preprocess

MAX_CACHE_BYTES = 2**30
DECODING_THREADS = 8
DECODING_BATCH = 128
SPARE_EPOCH = 1_000_000

Batch = tuple[Tensor, Tensor]


class TrainingBatches:
    """Shuffled, augmented batches of one size. Each of `shards` processes gets its own share of every batch."""

    def __init__(self, dataset: Dataset, preprocess: Preprocess, recipe: Recipe, seed: int) -> None:
        self.dataset = dataset if recipe.random_resize else cached(dataset, preprocess)
        self.preprocess = preprocess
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
            smallest, pictures = self.recipe.smallest_crop, map(self._picture, indices)
            pixels = np.stack([augment.random_resize(each, self.preprocess, random, smallest) for each in pictures])
        else:
            pixels = _fitted(self.dataset, indices, self.preprocess)
        if self.recipe.shift:
            pixels = augment.shift(pixels, self.recipe.shift, random)
        if self.recipe.flip:
            pixels = augment.flip(pixels, random)
        return torch.from_numpy(self.preprocess.normalize(pixels)), torch.from_numpy(self.dataset.labels[indices])

    def _picture(self, index: int) -> Image.Image:
        """No larger than the smallest crop needs, and kept while there is room: a large photo decodes slowly."""
        if index in self._reduced:
            return self._reduced[index]
        picture = self.dataset.picture(index)
        factor = math.sqrt(picture.width * picture.height * self.recipe.smallest_crop / math.prod(self.preprocess.size))
        picture = picture.reduce(max(int(factor), 1))
        if self._reduced_bytes < MAX_CACHE_BYTES:
            self._reduced[index] = picture
            self._reduced_bytes += 4 * picture.width * picture.height
        return picture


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
