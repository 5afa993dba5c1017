"""A folder of pictures for each class, with or without train, val and test folders above them."""

import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from adder_runtime.data.dataset import FolderDataset
from adder_runtime.errors import InputError

# In order of preference: where there is no test split, the validation split is scored.
SPLIT_NAMES = {"train": ("train", "training"), "test": ("test", "testing", "val", "valid", "validation")}

_CLUTTER = ("thumbs.db", "desktop.ini", "__macosx", "__pycache__", "@eadir", "icon\r")
# Anything else in a class folder is taken for a picture, so that one we cannot decode is named and not left out.
_NOTES = (".txt", ".md", ".json", ".xml", ".csv", ".yaml", ".yml", ".xmp", ".aae", ".db", ".ini", ".html", ".log")
_NOTE_NAMES = ("readme", "license", "licence")


def read(root: Path, split: str) -> FolderDataset:
    splits = {name.lower(): root / name for name in subfolders(root)}
    known = [name for names in SPLIT_NAMES.values() for name in names if name in splits]
    # CIFAR-100 has a class called "train": a split holds class folders, where a class holds pictures.
    known = [name for name in known if subfolders(splits[name])]
    if not known:
        return _read_classes(root, _class_names([root]), None)
    chosen = next((name for name in SPLIT_NAMES[split] if name in known), None)
    if chosen is None:
        raise InputError(
            f"{root} has no {split} folder with class folders in it, only {' and '.join(known)}: "
            f"to use those pictures anyway, name {splits[known[0]]} itself"
        )
    return _read_classes(splits[chosen], _class_names([splits[name] for name in known]), split)


def subfolders(folder: Path) -> list[str]:
    with os.scandir(folder) as entries:
        return sorted(entry.name for entry in entries if not _is_clutter(entry.name) and entry.is_dir())


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _CLUTTER


def _class_name(folder_name: str) -> str:
    """macOS may store an accent apart from its letter."""
    return unicodedata.normalize("NFC", folder_name)


def _class_names(roots: list[Path]) -> tuple[str, ...]:
    """The classes of all splits, so that a class missing from one shifts no label."""
    folders = (root / name for root in roots for name in subfolders(root))
    return tuple(sorted({_class_name(folder.name) for folder in folders if any(_pictures(folder))}))


def _pictures(folder: Path, parents: tuple[Path, ...] = ()) -> Iterator[str]:
    """The pictures in and below `folder`, as paths that start with its name."""
    real = folder.resolve()
    if real in parents:
        raise InputError(f"{folder} links back to a folder above it")
    with os.scandir(folder) as entries:
        for entry in entries:
            name = entry.name.lower()
            if _is_clutter(name):
                continue
            if entry.is_dir():
                yield from (f"{folder.name}/{path}" for path in _pictures(Path(entry), (*parents, real)))
            elif not name.endswith(_NOTES) and name not in _NOTE_NAMES:
                yield f"{folder.name}/{entry.name}"


def _read_classes(root: Path, class_names: tuple[str, ...], split: str | None) -> FolderDataset:
    label_of = {name: label for label, name in enumerate(class_names)}
    files: list[str] = []
    labels: list[int] = []
    for name in subfolders(root):
        if found := sorted(_pictures(root / name)):
            files += found
            labels += [label_of[_class_name(name)]] * len(found)
    if not files:
        raise InputError(
            f"{root} holds no dataset: expected a folder of pictures for each class, .npz arrays, "
            "or the unpacked files of CIFAR or MNIST"
        )
    return FolderDataset(
        root=root, files=files, labels=np.array(labels, np.int64), class_names=class_names, split=split
    )
