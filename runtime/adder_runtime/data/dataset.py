"""Labelled pictures, in memory or on disk."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from adder_runtime.pictures import DETAIL, read_picture
from adder_runtime.preprocess import PRESETS, Pixels, Preprocess, Preset, to_picture

Labels = NDArray[np.int64]
Digests = NDArray[np.uint64]
Indices = Sequence[int] | NDArray[np.int64]
_Self = TypeVar("_Self", bound="Dataset")

DECODING_THREADS = min(os.cpu_count() or 1, 8)
THREADED_PIXELS = 128 * 128  # smaller pictures spend their time in Python, where threads only get in the way


@dataclass(frozen=True, eq=False, kw_only=True)
class Dataset(ABC):
    """`class_names` is None where the data has only numbers. `kind` is a well-known dataset's key in PRESETS.

    `split` is None for data that is not divided into training and test pictures. `source` says where the samples
    come from, and `notes` what else the user should know.
    """

    labels: Labels
    class_names: tuple[str, ...] | None
    kind: str | None = None
    split: str | None = None
    source: str = "the data"
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def num_classes(self) -> int:
        return len(self.class_names) if self.class_names else int(self.labels.max()) + 1

    @property
    def preset(self) -> Preset | None:
        return PRESETS[self.kind] if self.kind else None

    @abstractmethod
    def picture(self, index: int) -> Image.Image:
        """One picture at its own size, in mode L or RGB."""

    @abstractmethod
    def images(self, indices: Indices, preprocess: Preprocess) -> Pixels:
        """These pictures as uint8 NHWC, at the model's size and colours."""

    @abstractmethod
    def subset(self: _Self, indices: Indices) -> _Self:
        """These pictures as a dataset."""

    @abstractmethod
    def digests(self) -> Digests:
        """For each sample, a number that depends only on its content."""

    def first(self: _Self, limit: int | None) -> _Self:
        """The `sample` as a dataset."""
        return self if limit is None or limit >= len(self) else self.subset(self.sample(limit))

    def sample(self, limit: int | None) -> Indices:
        """At most `limit` indices, the same each time. Users' data is often sorted by class; the well-known is not."""
        if limit is None or limit >= len(self):
            return range(len(self))
        if self.kind:
            return range(limit)
        return np.sort(np.random.default_rng(0).choice(len(self), limit, replace=False))

    def describe(self, index: int) -> str:
        """How a user would find this picture."""
        return f"#{index}"

    def batches(
        self, preprocess: Preprocess, batch_size: int, indices: Indices | None = None
    ) -> Iterator[tuple[Pixels, Labels]]:
        """Fitted pictures and their labels, of `indices` or of all."""
        order = range(len(self)) if indices is None else indices
        for start in range(0, len(order), batch_size):
            chosen = np.asarray(order[start : start + batch_size], np.int64)
            yield self.images(chosen, preprocess), self.labels[chosen]


@dataclass(frozen=True, eq=False, kw_only=True)
class ArrayDataset(Dataset):
    """`pixels` is uint8 NHWC at the data's own size, with any strides; it may be read-only."""

    pixels: Pixels
    places: Labels | None = None  # of a subset's pictures, in the user's array

    def describe(self, index: int) -> str:
        return super().describe(index if self.places is None else self.places[index])

    def picture(self, index: int) -> Image.Image:
        return to_picture(self.pixels[index])

    def images(self, indices: Indices, preprocess: Preprocess) -> Pixels:
        return preprocess.fit_batch(self.pixels[np.asarray(indices)])

    def digests(self) -> Digests:
        return np.fromiter(map(_picture_digest, self.pixels), np.uint64, len(self))

    def subset(self, indices: Indices) -> "ArrayDataset":
        chosen = np.asarray(indices, np.int64)
        places = chosen if self.places is None else self.places[chosen]
        return replace(self, pixels=self.pixels[chosen], labels=self.labels[chosen], places=places)


@dataclass(frozen=True, eq=False, kw_only=True)
class FolderDataset(Dataset):
    """Pictures are decoded on demand. `files` are relative to `root`."""

    root: Path
    files: Sequence[str]

    def path(self, index: int) -> Path:
        return self.root / self.files[index]

    def describe(self, index: int) -> str:
        return self.files[index]

    def picture(self, index: int) -> Image.Image:
        return read_picture(self.path(index))

    def images(self, indices: Indices, preprocess: Preprocess) -> Pixels:
        return read_fitted([self.path(index) for index in indices], preprocess)

    def digests(self) -> Digests:
        """Of the decoded pixels, so that a copy in another format or with other tags is still known."""
        digests = np.empty(len(self), np.uint64)
        with ThreadPoolExecutor(DECODING_THREADS) as pool:
            for start in range(0, len(self), 256):
                first = self.picture(start)
                spread = pool.map if first.width * first.height >= THREADED_PIXELS else map
                chosen = range(len(self))[start : start + 256]
                digests[chosen] = list(spread(lambda index: _picture_digest(np.asarray(self.picture(index))), chosen))
        return digests

    def subset(self, indices: Indices) -> "FolderDataset":
        chosen = np.asarray(indices, np.int64)
        return replace(self, files=[self.files[index] for index in chosen], labels=self.labels[chosen])


def digest(*arrays: NDArray[Any]) -> int:
    content = hashlib.sha256()
    for array in arrays:
        content.update(np.ascontiguousarray(array).data)
    return int.from_bytes(content.digest()[:8], "little")


def _picture_digest(pixels: Pixels) -> int:
    """Grey counts as RGB, which it is often saved as."""
    planes = np.atleast_3d(pixels).transpose(2, 0, 1)
    return digest(*(planes if len(planes) == 3 else [planes[0]] * 3))


def read_fitted(paths: Sequence[Path], preprocess: Preprocess) -> Pixels:
    """Picture files as uint8 NHWC, at the model's size and colours."""
    detail = max(DETAIL, 2 * max(preprocess.size))
    first = read_picture(paths[0], detail)
    with ThreadPoolExecutor(DECODING_THREADS) as pool:
        spread = pool.map if first.width * first.height >= THREADED_PIXELS else map
        rest = spread(lambda path: preprocess.fit(read_picture(path, detail)), paths[1:])
        return np.stack([preprocess.fit(first), *rest])
