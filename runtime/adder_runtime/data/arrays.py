"""Pictures and labels in .npz files, under the names and in the layouts that people use."""

import re
import sys
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.npyio import NpzFile
from numpy.typing import NDArray

from adder_runtime.data.dataset import ArrayDataset, Labels
from adder_runtime.data.limits import MAX_CLASSES, check_bytes
from adder_runtime.data.names import ROLES, Role, extended, role_of
from adder_runtime.errors import InputError, MissingSplitError
from adder_runtime.files import require_file
from adder_runtime.pictures import MAX_PICTURE_SIDE, check_sixteen_bits, on_white, to_eight_bits
from adder_runtime.preprocess import Pixels

_IMAGE_KEYS = ("images", "image", "imgs", "x", "data", "inputs", "arr_0")
_LABEL_KEYS = ("labels", "label", "y", "targets", "target", "arr_1")
_NAME_KEYS = ("class_names", "classes", "label_names", "target_names")
_CHANNEL_COUNTS = (1, 3, 4)
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, TypeError, SyntaxError, tokenize.TokenError)


def find(folder: Path) -> dict[Role, Path]:
    """Each split's file, in a folder of train.npz and test.npz."""
    files: dict[Role, Path] = {}
    for path in sorted(folder.glob("*.npz")):
        if (role := role_of(path.stem)) and files.setdefault(role, path) != path:
            raise InputError(f"both {files[role]} and {path} could be the {role} split: move one away")
    return files


def read_folder(folder: Path, files: Mapping[Role, Path], split: str, need_labels: bool) -> ArrayDataset:
    path = next((files[role] for role in ROLES[split] if role in files), None)
    if path is None:
        raise MissingSplitError(f"{folder} has no {split}.npz")
    return replace(read(path, split, need_labels, files.get("train")), split=split)


def read(path: Path, split: str, need_labels: bool = True, training_file: Path | None = None) -> ArrayDataset:
    """Named labels count the classes of the training split, which is in the same file or in `training_file`."""
    with _opened(training_file or path) as archive:
        names = _class_names(archive)
    with _opened(path) as archive:
        role, image_key, label_key = _choose_keys(path, archive.files, split, need_labels)
        images = np.asarray(archive[image_key])
        labels = np.asarray(archive[label_key]) if label_key else np.zeros(images.shape[:1], np.int64)
        if _first_key(archive.files, _NAME_KEYS, None):
            names = _class_names(archive)
    try:
        pixels = _to_pixels(images)
        numbers, names = _to_labels(labels, names) if label_key else (labels, None)
    except ValueError as error:
        raise InputError(f"cannot use {path}: {error}") from error
    if len(pixels) != len(numbers):
        raise InputError(f"{path} has {len(pixels)} images but {len(numbers)} labels")
    source = f"{image_key} in {path}"
    return ArrayDataset(pixels=pixels, labels=numbers, class_names=names, split=role and split, source=source)


@contextmanager
def _opened(path: Path) -> Iterator[NpzFile]:
    require_file(path, "a dataset")
    try:
        with path.open("rb") as file, NpzFile(file, allow_pickle=False) as archive:
            assert archive.zip is not None
            check_bytes(path, sum(member.file_size for member in archive.zip.infolist()))
            yield archive
    except (*_DAMAGE, OSError, RuntimeError, MemoryError, OverflowError) as error:
        if "allow_pickle" in str(error):
            raise InputError(f"{path} holds pickled objects, which could run code: save plain arrays") from error
        raise InputError(f"{path} is cut off, damaged or not an .npz file: {error}") from error


def _class_names(archive: NpzFile) -> tuple[str, ...] | None:
    if key := _first_key(archive.files, _NAME_KEYS, None):
        return tuple(_to_words(np.asarray(archive[key])))
    key = _first_key(archive.files, _LABEL_KEYS, "train") or _first_key(archive.files, _LABEL_KEYS, None)
    labels = np.asarray(archive[key] if key else [])
    return tuple(sorted(set(_to_words(labels)))) if labels.dtype.kind in "US" else None


def _first_key(keys: Sequence[str], words: Sequence[str], role: Role | None) -> str | None:
    """The array that is called one of `words`, with the split's name before or after it: x_train, trainX."""
    for word in words:
        for key in keys:
            rest = re.sub(f"^{word}|{word}$", "", key, count=1, flags=re.IGNORECASE)
            if rest != key and (role_of(rest, prefixed=False) == role if role else not rest):
                return key
    return None


def _choose_keys(path: Path, keys: list[str], split: str, need_labels: bool) -> tuple[Role | None, str, str | None]:
    if "arr_2" in keys:
        raise InputError(
            f"the arrays in {path} have no names, so which is which is unknown: "
            "save them as np.savez(file, x_train=..., y_train=..., x_test=..., y_test=...)"
        )
    roles: tuple[Role | None, ...] = ("train", "test", "val", None)
    found = {
        role: (key, _first_key(keys, _LABEL_KEYS, role))
        for role in roles
        if (key := _first_key(keys, _IMAGE_KEYS, role))
    }
    if None in found and len(found) > 1:  # x beside x_test is the training split
        found.setdefault("train", found.pop(None))
    for role in (*ROLES[split], None):
        if role in found and (found[role][1] or not need_labels):
            return role, *found[role]
    raise (MissingSplitError if any(labels for _, labels in found.values()) else InputError)(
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
        check_sixteen_bits(images)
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
        own = sorted(set(words))
        names, number_of = extended(names or own, own)
        labels = np.array([number_of[word] for word in words])
    limit = len(names) if names else MAX_CLASSES
    if not (labels.min() >= 0 and labels.max() < limit and (labels % 1 == 0).all()):
        raise ValueError(f"labels must be whole numbers from 0 to {limit - 1}")
    return labels.astype(np.int64), names or None
