"""Labelled pictures from a dataset's name, a folder or an .npz file."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from adder_runtime.data import arrays, digits, downloads, folders, published
from adder_runtime.data.dataset import ArrayDataset, Dataset, FolderDataset
from adder_runtime.errors import InputError
from adder_runtime.files import StrPath
from adder_runtime.preprocess import PRESETS
from adder_runtime.text import printable

__all__ = ["NAMES", "ArrayDataset", "Dataset", "FolderDataset", "Split", "open_dataset"]

Split = Literal["train", "test"]
NAMES = (*downloads.SOURCES, "digits")


def _print_note(text: str) -> None:
    print(printable(text), file=sys.stderr)


def open_dataset(
    data: StrPath,
    split: Split,
    *,
    class_names: Sequence[str] | None = None,
    need_labels: bool = True,
    notify: Callable[[str], None] = _print_note,
) -> Dataset:
    """Open one split of `data`. Data that is not divided into splits is returned whole.

    `class_names`, a model's, choose among several well-known datasets in one folder. Without `need_labels`, a
    plain folder of pictures will do, all labelled 0. `notify` hears of a download.
    """
    root = Path(data)
    name = _dataset_name(str(data))
    if name and not _holds_data(root):
        return digits.read(split) if name == "digits" else _open_cached(name, split, notify)
    if not str(data) or not root.exists():
        raise InputError(f"the data {str(data)!r} does not exist, and is not one of the names {', '.join(NAMES)}")
    if not root.is_dir():
        if root.suffix.lower() != ".npz":
            raise InputError(f"{root} is not an .npz file: name the dataset's folder, unpacking it first if need be")
        return arrays.read(root, split)
    if found := published.find(root):
        kinds = [kind for kind in found if PRESETS[kind].class_names == tuple(class_names or ())] or list(found)
        if len(kinds) > 1:
            raise InputError(f"{root} holds several datasets; name one: {', '.join(str(found[k][0]) for k in kinds)}")
        folder, read = found[kinds[0]]
        return read(folder, split)
    if path := arrays.find(root, split):
        return replace(arrays.read(path, split), split=split)
    return folders.read(root, split, need_labels)


def _dataset_name(text: str) -> str | None:
    """The name that `text` spells, as in CIFAR-10 or fashion_mnist."""
    spelled = text.lower().replace("-", "").replace("_", "")
    return next((name for name in NAMES if name.replace("-", "") == spelled), None)


def _holds_data(folder: Path) -> bool:
    """A user's own folder called "digits" comes before the name; a folder of runs called "mnist" does not."""
    if not folder.is_dir() or any(folder.glob("*/*.pt")):
        return False
    return bool(published.find(folder) or any(folder.glob("*.npz")) or len(folders.subfolders(folder)) > 1)


def _open_cached(name: str, split: Split, notify: Callable[[str], None]) -> Dataset:
    cache = downloads.cache_folder()
    found = published.find(cache)
    if name not in found:
        found = published.find(downloads.download(name, notify))
    if name not in found:
        raise InputError(f"{cache / name} does not hold {name}: remove that folder, and it is downloaded again")
    folder, read = found[name]
    return read(folder, split)
