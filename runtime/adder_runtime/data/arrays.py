"""Pictures or raw tensors in .npz files, with their labels or targets."""

import math
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adder_runtime.data import array_names
from adder_runtime.data.dataset import ArrayDataset, StoredPictures
from adder_runtime.data.limits import MAX_CLASSES
from adder_runtime.data.names import ROLES, Role, extended, role_of
from adder_runtime.data.npz import Archive, StoredArray, StoredRows
from adder_runtime.data.pixel_arrays import as_pixels
from adder_runtime.data.samples import Labels, Samples
from adder_runtime.data.tensors import TensorDataset, fitting_shape
from adder_runtime.errors import InputError, MissingSplitError
from adder_runtime.signature import Runnable


@dataclass(frozen=True)
class ArrayFile:
    """One split of an .npz file. In a folder of such files, `training` is the one that names the classes."""

    path: Path
    split: str
    divided: bool = False
    training: Path | None = None

    def pictures(self, need_labels: bool = True) -> ArrayDataset:
        """In memory."""
        (images, *_), fields = self._open(need_labels, None)
        fields.pop("targets", None)
        pixels = images.load()
        return ArrayDataset(pixels=self._as_pixels(images).convert(pixels), **fields)

    def for_training(self, raw: bool) -> Samples:
        """Labelled and in memory: pictures, unless they are none or the network takes `raw` tensors."""
        inputs, fields = self._open(True, None)
        fields.pop("targets", None)
        loaded = [array.load() for array in inputs]
        if len(inputs) == 1 and not raw:
            with suppress(ValueError):
                return ArrayDataset(pixels=as_pixels(inputs[0]).convert(loaded[0]), **fields)
        return _tensors({array.key: array for array in inputs}, {}, fields)

    def for_model(self, model: Runnable) -> Samples:
        """Streamed: pictures if the model says how to prepare them and they are not prepared yet, else raw tensors."""
        inputs, fields = self._open(False, model)
        first, spec = inputs[0], model.inputs[0]
        if model.info.preprocess and len(inputs) == 1:
            try:
                return StoredPictures(rows=self._as_pixels(first), **fields)
            except InputError:
                if first.dtype.kind != "f" or spec.dtype == np.uint8 or not fitting_shape(first.shape, spec):
                    raise
        elif first.dtype == np.uint8 != spec.dtype and len(inputs) == 1 and 4 in (len(spec.shape), len(first.shape)):
            raise InputError(
                f"{first.key} in {self.path} looks like pictures, and {model.path} does not say how to prepare them: "
                "give --preprocess, or --mean and --std; or save the array as the model takes it, in float32"
            )
        named = list(zip(model.inputs, inputs, strict=True))
        constants = {spec.name: array.load() for spec, array in named if not model.holds_samples(spec)}
        return _tensors({spec.name: array for spec, array in named}, constants, fields)

    def _open(self, need_labels: bool, model: Runnable | None) -> tuple[list[StoredArray], dict[str, Any]]:
        """The inputs, and the fields that all kinds of samples have."""
        archive = Archive(self.path)
        choice = array_names.choose(self.path, archive.keys, self.split, need_labels, model)
        inputs = [archive[key] for key in choice.inputs]
        answers = archive[choice.labels] if choice.labels else None
        sampled = [one for n, one in enumerate(inputs) if not model or model.holds_samples(model.inputs[n])]
        count = next((one.shape[0] for one in sampled if one.shape), 0)
        for array in filter(None, (*sampled, answers)):
            if not count or not math.prod(array.shape):
                raise InputError(f"{array.key} in {self.path} holds no samples: its shape is {array.shape}")
            if array.shape[:1] != (count,):
                raise InputError(
                    f"{self.path} has {count} samples in {sampled[0].key}, but {array.key} is of shape {array.shape}"
                )
        fields: dict[str, Any] = {"labels": np.zeros(count, np.int64), "class_names": None, "labelled": False}
        if answers is not None:
            numeric = answers.dtype.kind in "buif"
            try:
                labels, names = _to_labels(answers, self._class_names(archive))
                fields = {"labels": labels, "class_names": names}
            except ValueError as error:
                if need_labels or not numeric:
                    raise InputError(f"cannot use {self.path}: {error}") from error
            fields["targets"] = StoredRows.of(answers) if numeric else None
        split = self.split if choice.role or self.divided else None
        return inputs, fields | {"split": split, "source": f"{', '.join(choice.inputs)} in {self.path}"}

    def _class_names(self, own: Archive) -> tuple[str, ...] | None:
        """Named labels count the classes of the training split."""
        training = Archive(self.training) if self.training else own
        for archive in (own, training):
            if key := array_names.class_names_key(archive.keys):
                return tuple(_to_words(archive[key].load()))
        key = array_names.training_labels_key(training.keys)
        return tuple(sorted(set(_to_words(training[key].load())))) if key and training[key].dtype.kind in "US" else None

    def _as_pixels(self, images: StoredArray) -> StoredRows:
        try:
            return as_pixels(images)
        except ValueError as error:
            raise InputError(f"cannot use {self.path}: {error}") from error


def find(folder: Path) -> dict[Role, Path]:
    """Each split's file, in a folder of train.npz and test.npz."""
    files: dict[Role, Path] = {}
    for path in sorted(folder.glob("*.npz")):
        if (role := role_of(path.stem)) and files.setdefault(role, path) != path:
            raise InputError(f"both {files[role]} and {path} could be the {role} split: move one away")
    return files


def in_folder(folder: Path, files: Mapping[Role, Path], split: str) -> ArrayFile:
    path = next((files[role] for role in ROLES[split] if role in files), None)
    if path is None:
        raise MissingSplitError(f"{folder} has no {split}.npz")
    return ArrayFile(path, split, divided=True, training=files.get("train"))


def _tensors(
    arrays: Mapping[str, StoredArray], constants: Mapping[str, NDArray[Any]], fields: dict[str, Any]
) -> TensorDataset:
    for array in arrays.values():
        if array.dtype.kind not in "buif":
            raise InputError(f"{array.key} in {array.path} must hold numbers, not {array.dtype}")
    inputs = {name: StoredRows.of(array) for name, array in arrays.items() if name not in constants}
    return TensorDataset(names=tuple(arrays), inputs=inputs, constants=constants, **fields)


def _to_words(array: NDArray[Any]) -> list[str]:
    if not array.itemsize:
        raise ValueError("its names are empty")
    text = array.ravel().astype(str)
    if text.view(f"{text.dtype.byteorder}u4").max(initial=0) > sys.maxunicode:
        raise ValueError("its names are not text")
    return [str(word) for word in text.tolist()]


def _to_labels(array: StoredArray, names: tuple[str, ...] | None) -> tuple[Labels, tuple[str, ...] | None]:
    """Classes, or a ValueError that says why these are none."""
    unfit = ValueError(f"labels must be one number, name or one-hot row for each sample, not {array.shape}")
    if len(array.shape) > 2 or array.dtype.kind not in "buifUS":
        raise unfit
    if array.shape[1:] in ((), (1,)):
        labels = array.load().ravel()
    else:
        ones = []
        for rows in array.batches():
            if not (rows.dtype.kind in "buif" and np.isin(rows, (0, 1)).all() and all(rows.sum(1) == 1)):
                raise unfit
            ones.append(rows.argmax(1))
        labels = np.concatenate(ones)
    if labels.dtype.kind in "US":
        words = _to_words(labels)
        own = sorted(set(words))
        names, number_of = extended(names or own, own)
        labels = np.array([number_of[word] for word in words])
    limit = len(names) if names else MAX_CLASSES
    if not (labels.min() >= 0 and labels.max() < limit and (labels % 1 == 0).all()):
        raise ValueError(f"labels must be whole numbers from 0 to {limit - 1}")
    return labels.astype(np.int64), names or None
