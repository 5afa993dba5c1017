"""Pictures and labels in .npz files, under the names and in the layouts that people use."""

import sys
import tokenize
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.npyio import NpzFile
from numpy.typing import NDArray

from adder_runtime.data.dataset import ArrayDataset, Labels
from adder_runtime.data.folders import SPLIT_NAMES
from adder_runtime.data.limits import MAX_CLASSES, check_bytes
from adder_runtime.errors import InputError
from adder_runtime.files import require_file
from adder_runtime.pictures import MAX_PICTURE_SIDE, on_white, to_eight_bits
from adder_runtime.preprocess import Pixels

_IMAGE_KEYS = ("images", "x", "data", "arr_0")
_LABEL_KEYS = ("labels", "y", "targets", "target", "arr_1")
_NAME_KEYS = ("class_names", "classes")
_CHANNEL_COUNTS = (1, 3, 4)
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, TypeError, SyntaxError, tokenize.TokenError)


def find(folder: Path, split: str) -> Path | None:
    """The split's file, in a folder of train.npz and test.npz."""
    return next((path for name in SPLIT_NAMES[split] if (path := folder / f"{name}.npz").is_file()), None)


def read(path: Path, split: str) -> ArrayDataset:
    require_file(path, "a dataset")
    try:
        with path.open("rb") as file, NpzFile(file, allow_pickle=False) as archive:
            assert archive.zip is not None
            check_bytes(path, sum(member.file_size for member in archive.zip.infolist()))
            image_key, label_key, is_split = _choose_keys(path, archive.files, split)
            name_key = _first_key(archive.files, _NAME_KEYS)
            images, labels = np.asarray(archive[image_key]), np.asarray(archive[label_key])
            names = tuple(_to_words(np.asarray(archive[name_key]))) if name_key else None
    except (*_DAMAGE, OSError, RuntimeError, MemoryError, OverflowError) as error:
        if "allow_pickle" in str(error):
            raise InputError(f"{path} holds pickled objects, which could run code: save plain arrays") from error
        raise InputError(f"{path} is cut off, damaged or not an .npz file: {error}") from error
    try:
        pixels = _to_pixels(images)
        numbers, names = _to_labels(labels, names)
    except ValueError as error:
        raise InputError(f"cannot use {path}: {error}") from error
    if len(pixels) != len(numbers):
        raise InputError(f"{path} has {len(pixels)} images but {len(numbers)} labels")
    return ArrayDataset(pixels=pixels, labels=numbers, class_names=names, split=split if is_split else None)


def _first_key(keys: list[str], wanted: Iterable[str]) -> str | None:
    by_lower_case = {key.lower(): key for key in keys}
    return next((by_lower_case[key] for key in wanted if key in by_lower_case), None)


def _choose_keys(path: Path, keys: list[str], split: str) -> tuple[str, str, bool]:
    for patterns in (*((f"{{}}_{name}", f"{name}_{{}}") for name in SPLIT_NAMES[split]), ("{}",)):
        images, labels = (
            _first_key(keys, (pattern.format(word) for word in words for pattern in patterns))
            for words in (_IMAGE_KEYS, _LABEL_KEYS)
        )
        if images and labels:
            return images, labels, patterns != ("{}",)
    raise InputError(
        f"{path} needs arrays called images and labels, or x_{split} and y_{split}, but has: {', '.join(keys[:20])}"
    )


def _to_pixels(images: NDArray[Any]) -> Pixels:
    shape = images.shape
    if images.ndim == 3:
        images = images[..., None]
    elif images.ndim == 4 and shape[1] in _CHANNEL_COUNTS:
        if shape[3] in _CHANNEL_COUNTS:
            raise ValueError(f"in images of shape {shape}, the channels could come first or last")
        images = images.transpose(0, 2, 3, 1)
    if images.ndim != 4 or images.shape[3] not in _CHANNEL_COUNTS or images.size == 0:
        raise ValueError(f"images must be N x H x W, N x H x W x C or N x C x H x W with 1, 3 or 4 channels: {shape}")
    if max(images.shape[1:3]) > MAX_PICTURE_SIDE:
        raise ValueError(f"the limit for images is {MAX_PICTURE_SIDE:,} pixels a side: {shape}")
    pixels = to_eight_bits(images, _white(images))
    return on_white(pixels) if pixels.shape[3] == 4 else pixels


def _white(images: NDArray[Any]) -> int:
    if images.dtype == np.uint8:
        return 255
    if images.dtype.kind not in "buif":
        raise ValueError(f"images must be numbers, not {images.dtype}")
    low, high = images.min(), images.max()
    if low >= 0 and high <= 1:
        return 1
    if low >= 0 and high <= 255 and (high > 16 or (images % 1 == 0).all()):
        return 255
    if images.dtype.kind == "u" and images.itemsize == 2:
        return 65535
    raise ValueError(f"its values run from {low:g} to {high:g}: give pixels from 0 to 255 or 0 to 1, not normalised")


def _to_words(array: NDArray[Any]) -> list[str]:
    if not array.itemsize:
        raise ValueError("its names are empty")
    text = array.ravel().astype(str)
    if text.view(f"{text.dtype.byteorder}u4").max(initial=0) > sys.maxunicode:
        raise ValueError("its names are not text")
    return [str(word) for word in text.tolist()]


def _to_labels(labels: NDArray[Any], names: tuple[str, ...] | None) -> tuple[Labels, tuple[str, ...] | None]:
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and labels.dtype.kind in "buif" and np.isin(labels, (0, 1)).all() and all(labels.sum(1) == 1):
        labels = labels.argmax(1)
    if labels.ndim != 1 or labels.size == 0 or labels.dtype.kind not in "buifUS":
        raise ValueError(f"labels must be one number, name or one-hot row for each image, not {labels.shape}")
    if labels.dtype.kind in "US":
        words = _to_words(labels)
        names = names or tuple(sorted(set(words)))
        number_of = {name: number for number, name in enumerate(names)}
        if unknown := set(words) - set(names):
            raise ValueError(f"the label {min(unknown)!r} is not among its class names")
        labels = np.array([number_of[word] for word in words])
    limit = len(names) if names else MAX_CLASSES
    if not (labels.min() >= 0 and labels.max() < limit and (labels % 1 == 0).all()):
        raise ValueError(f"labels must be whole numbers from 0 to {limit - 1}")
    return labels.astype(np.int64), names or None
