"""Pictures, in memory or on disk."""

import math
import os
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from adder_runtime.data.picture_inputs import picture_input, preprocess_of
from adder_runtime.data.samples import BATCH_VALUES, Digests, Indices, Labels, Rows, Samples, digest, in_batches
from adder_runtime.frames import fit_frame
from adder_runtime.pictures import LEAST_DETAIL, read_picture
from adder_runtime.preprocess import PRESETS, Pixels, Preprocess, Preset, to_picture
from adder_runtime.signature import Arrays, Runnable

__all__ = ["ArrayDataset", "Dataset", "FolderDataset", "Indices", "Labels", "StoredPictures", "digest"]


DECODING_THREADS = min(os.process_cpu_count() or 1, 8)
THREADED_PIXELS = 128 * 128  # smaller pictures spend their time in Python, where threads only get in the way


@dataclass(frozen=True, eq=False, kw_only=True)
class Dataset(Samples):
    """Pictures of any size, which are fitted to each model by its own preprocessing."""

    noun = "pictures"

    @property
    def preset(self) -> Preset | None:
        return PRESETS[self.kind] if self.kind else None

    @property
    def channels(self) -> int | None:
        """None where each picture has its own."""
        return None

    @abstractmethod
    def images(self, indices: Indices, preprocess: Preprocess) -> Pixels:
        """These pictures as uint8 NHWC, at the model's size and colours."""

    def batches(
        self, preprocess: Preprocess, batch_size: int, indices: Indices | None = None
    ) -> Iterator[tuple[Pixels, Labels]]:
        """Fitted pictures and their labels, of `indices` or of all."""
        for chosen in in_batches(range(len(self)) if indices is None else indices, batch_size):
            yield self.images(chosen, preprocess), self.labels[chosen]

    def feeds(self, indices: Indices, models: Sequence[Runnable]) -> list[Arrays]:
        fitted: list[tuple[Preprocess, Pixels]] = []
        for model in models:
            own = preprocess_of(model)
            pixels = next((pixels for other, pixels in fitted if own.fits_like(other)), None)
            fitted.append((own, self.images(indices, own) if pixels is None else pixels))
        return [[picture_input(pixels, model)] for model, (_, pixels) in zip(models, fitted, strict=True)]

    def batch_size(self, model: Runnable) -> int:
        return batch_size_for(preprocess_of(model))

    def shown(self, indices: Indices, model: Runnable) -> NDArray[Any]:
        return self.images(indices, model.info.require_preprocess())


@dataclass(frozen=True, eq=False, kw_only=True)
class ArrayDataset(Dataset):
    """`pixels` is uint8 NHWC at the data's own size, with any strides; it may be read-only."""

    pixels: Pixels

    @property
    def channels(self) -> int:
        return int(self.pixels.shape[3])

    def picture(self, index: int) -> Image.Image:
        return to_picture(self.pixels[index])

    def images(self, indices: Indices, preprocess: Preprocess) -> Pixels:
        return preprocess.fit_batch(self.pixels[np.asarray(indices)])

    def digests(self) -> Digests:
        return np.fromiter(map(_picture_digest, self.pixels), np.uint64, len(self))

    def _inputs_of(self, chosen: Labels) -> dict[str, Any]:
        return {"pixels": self.pixels[chosen]}


@dataclass(frozen=True, eq=False, kw_only=True)
class StoredPictures(Dataset):
    """Pictures of one size that stay in their file. `rows` gives them as uint8 NHWC."""

    rows: Rows

    @property
    def channels(self) -> int:
        return self.rows.shape[2]

    def picture(self, index: int) -> Image.Image:
        return self.pictures([index])[0]

    def pictures(self, indices: Indices) -> list[Image.Image]:
        return [to_picture(pixels) for pixels in self.rows.read(indices)]

    def images(self, indices: Indices, preprocess: Preprocess) -> Pixels:
        return preprocess.fit_batch(self.rows.read(indices))

    def expected(self, indices: Indices, model: Runnable) -> NDArray[Any] | None:
        """A mask is cropped and resized along with its picture."""
        targets = super().expected(indices, model)
        if targets is None or self.rows.shape[:2] not in (targets.shape[1:3], targets.shape[2:]):
            return targets
        channels = -1 if targets.shape[1:3] == self.rows.shape[:2] else 1
        fitted = [preprocess_of(model).fit_mask(mask) for mask in np.moveaxis(targets, channels, -1)]
        return np.moveaxis(np.stack(fitted), -1, channels)

    def digests(self) -> Digests:
        batches = in_batches(range(len(self)), max(BATCH_VALUES // math.prod(self.rows.shape), 1))
        each = (_picture_digest(pixels) for chosen in batches for pixels in self.rows.read(chosen))
        return np.fromiter(each, np.uint64, len(self))

    def _inputs_of(self, chosen: Labels) -> dict[str, Any]:
        return {"rows": self.rows.subset(chosen)}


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

    def reading_threads(self, batch_size: int) -> int:
        return max(DECODING_THREADS // batch_size, 1)

    def digests(self) -> Digests:
        """Of the decoded pixels, so that a copy in another format or with other tags is still known."""
        digests = np.empty(len(self), np.uint64)
        for chosen in in_batches(range(len(self)), 256):
            digests[chosen] = _decode([self.path(index) for index in chosen], LEAST_DETAIL, _picture_digest)
        return digests

    def _inputs_of(self, chosen: Labels) -> dict[str, Any]:
        return {"files": [self.files[index] for index in chosen]}


def batch_size_for(preprocess: Preprocess) -> int:
    return max(1, BATCH_VALUES // (3 * preprocess.size[0] * preprocess.size[1]))


def read_fitted(paths: Sequence[Path], preprocess: Preprocess) -> Pixels:
    """Picture files as uint8 NHWC, at the model's size and colours."""
    detail = max(LEAST_DETAIL, math.ceil(2 * max(preprocess.size) / preprocess.crop_fraction))
    return np.stack(_decode(paths, detail, lambda pixels: fit_frame(pixels, preprocess)))


def _decode[Reduced](paths: Sequence[Path], detail: int, reduce: Callable[[Pixels], Reduced]) -> list[Reduced]:
    first = np.asarray(read_picture(paths[0], detail))
    with ThreadPoolExecutor(DECODING_THREADS) as pool:
        spread = pool.map if len(paths) > 2 and math.prod(first.shape[:2]) >= THREADED_PIXELS else map
        rest = spread(lambda path: reduce(np.asarray(read_picture(path, detail))), paths[1:])
        return [reduce(first), *rest]


def _picture_digest(pixels: Pixels) -> int:
    """Grey counts as RGB, which it is often saved as."""
    planes = np.atleast_3d(pixels).transpose(2, 0, 1)
    return digest(*(planes if len(planes) == 3 else [planes[0]] * 3))
