"""What a DATA argument stands for: a dataset's name, a folder or an .npz file."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from adder_runtime.data import arrays, digits, downloads, folders, masks, published, split_folders
from adder_runtime.data.arrays import ArrayFile
from adder_runtime.data.dataset import Dataset
from adder_runtime.data.listing import picture_folders, subfolders, walk_pictures
from adder_runtime.data.names import numbers_by_name
from adder_runtime.data.samples import Samples
from adder_runtime.errors import InputError
from adder_runtime.files import StrPath
from adder_runtime.pictures import SUFFIXES
from adder_runtime.preprocess import PRESETS, preset_name
from adder_runtime.signature import Runnable
from adder_runtime.text import printable

Split = Literal["train", "test"]
Notify = Callable[[str], None]

NAMES = (*downloads.SOURCES, "digits")


def print_note(text: str) -> None:
    print(printable(text), file=sys.stderr)


def open_dataset(
    data: StrPath,
    split: Split,
    *,
    class_names: Sequence[str] | None = None,
    need_labels: bool = True,
    notify: Notify = print_note,
) -> Dataset:
    """Open one split of `data` as pictures. Undivided data is returned whole; `shares` divides it.

    `class_names`, a model's, choose among several well-known datasets in one folder. Without `need_labels`, a
    plain folder of pictures will do, all labelled 0. `notify` hears of a download.
    """
    found = locate(data, split, tuple(class_names or ()), need_labels, notify)
    return found.pictures(need_labels) if isinstance(found, ArrayFile) else found


def open_labelled(data: StrPath, split: Split, raw: bool, notify: Notify = print_note) -> Samples:
    """Open one split of `data` for training. Arrays are raw tensors if they are no pictures, or if `raw` says so."""
    found = locate(data, split, (), True, notify)
    return found.for_training(raw) if isinstance(found, ArrayFile) else found


def open_samples(data: StrPath, split: Split, model: Runnable, notify: Notify = print_note) -> Samples:
    """Open one split of `data` as `model` takes it: pictures or raw tensors, with whatever labels there are."""
    if not model.inputs:
        raise InputError(f"{model.path} has no inputs")
    found = locate(data, split, model.info.class_names or (), False, notify)
    return found.for_model(model) if isinstance(found, ArrayFile) else found


def locate(data: StrPath, split: Split, known: Sequence[str], need_labels: bool, notify: Notify) -> Dataset | ArrayFile:
    """The split's pictures, or the file of arrays that holds it."""
    root = Path(data)
    if name := dataset_name(data):
        dataset = digits.read(split) if name == "digits" else _open_cached(name, split, notify)
        return replace(dataset, source=f"the {split} split of {name}")
    if not str(data) or not root.exists():
        raise InputError(f"the data {str(data)!r} does not exist, and is not one of the names {', '.join(NAMES)}")
    if not root.is_dir():
        if root.suffix.lower() != ".npz":
            raise InputError(f"{root} is not an .npz file: name the dataset's folder, unpacking it first if need be")
        return ArrayFile(root, split)
    if found := published.find(root):
        kinds = [kind for kind in found if PRESETS[kind].class_names == known]
        places = [found[kind][0] for kind in kinds or found]
        if root not in places:
            places += [own for own in _own_data(root) if not kinds or _may_be_for(own, known)]
        if len(places) > 1:
            raise _several(root, places)
        kind = next(iter(kinds or found))
        folder, read = found[kind]
        return replace(read(folder, split), source=f"the {split} split of {kind}, in {folder}")
    if files := arrays.find(root):
        if splits := split_folders.find(root, []):
            raise _several(root, [*files.values(), *splits.values()])
        return arrays.in_folder(root, files, split)
    if with_masks := masks.find(folders.unwrap(root, known)):
        if need_labels:
            raise InputError(f"{root} holds pictures and masks, which are for segmentation: classes need a folder each")
        return masks.read(root, with_masks, split)
    return folders.read(root, split, need_labels, known)


def dataset_name(data: StrPath) -> str | None:
    """The well-known dataset that `data` names, as in CIFAR-10 or fashion_mnist, or None for a place."""
    name, folder = preset_name(str(data)), Path(data)
    if name not in NAMES:
        return None
    if not folder.is_dir():
        return name
    found = published.find(folder)
    if not (found or _own_data(folder) or _holds_pictures(folder)):
        return name  # such as a folder of runs
    if name in found or not isinstance(data, str):
        return None
    raise InputError(
        f"{data} could be the well-known dataset {name}, or your folder {folder.resolve()}: "
        f"write ./{data} for the folder, or rename the folder to get the other"
    )


def _own_data(root: Path) -> list[Path]:
    return [*sorted(root.glob("*.npz")), *filter(_holds_pictures, picture_folders(root))]


def _holds_pictures(folder: Path) -> bool:
    return any(name.lower().endswith(SUFFIXES) for name in walk_pictures(folder))


def _may_be_for(place: Path, class_names: Sequence[str]) -> bool:
    if place.is_file():
        return True
    inside = [place / name for name in subfolders(place)]
    names = [place.name, *(one.name for one in inside), *(name for one in inside for name in subfolders(one))]
    return max(numbers_by_name(names, class_names)) >= 0


def _several(root: Path, places: Sequence[Path]) -> InputError:
    return InputError(
        f"{root} holds several datasets; name one, or move the others away: {', '.join(map(str, places))}"
    )


def _open_cached(name: str, split: Split, notify: Notify) -> Dataset:
    cache = downloads.cache_folder()
    found = published.find(cache)
    if name not in found:
        found = published.find(downloads.download(name, notify))
    if name not in found:
        raise InputError(f"{cache / name} does not hold {name}: remove that folder, and it is downloaded again")
    folder, read = found[name]
    return read(folder, split)
