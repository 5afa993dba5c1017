"""A folder of pictures for each class, with or without train, val and test folders above them."""

import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from adder_runtime.data.dataset import FolderDataset
from adder_runtime.errors import InputError
from adder_runtime.pictures import SUFFIXES

# In order of preference: where there is no test split, the validation split is scored.
SPLIT_NAMES = {"train": ("train", "training"), "test": ("test", "testing", "val", "valid", "validation")}

_CLUTTER = ("thumbs.db", "desktop.ini", "__macosx", "__pycache__", "@eadir", "icon\r")
# Anything else in a class folder is taken for a picture, so that one we cannot decode is named and not left out.
_NOTES = (".txt", ".md", ".json", ".xml", ".csv", ".yaml", ".yml", ".xmp", ".aae", ".db", ".ini", ".html", ".log")
_NOTE_NAMES = ("readme", "license", "licence")


def read(root: Path, split: str, need_labels: bool = True) -> FolderDataset:
    splits = _splits(root)
    if not splits:
        return _read_classes(root, _class_names([root]), None, need_labels)
    chosen = next((splits[name] for name in SPLIT_NAMES[split] if name in splits), None)
    if chosen is None:
        other = next(iter(splits.values()))
        raise InputError(
            f"{root} has no {split} folder with class folders in it, only {' and '.join(splits)}: "
            f"to use those pictures anyway, name {other} itself"
        )
    return _read_classes(chosen, _class_names(list(splits.values())), split, need_labels)


def pictures_in(folder: Path) -> list[Path]:
    """The pictures in and below `folder`."""
    return [folder / name for name in sorted(_pictures(folder))]


def _splits(root: Path) -> dict[str, Path]:
    """A split holds class folders, where a class holds pictures: vehicles have a class called "train"."""
    folders = {name.lower(): root / name for name in subfolders(root)}
    names = [name for names in SPLIT_NAMES.values() for name in names if name in folders]
    if len(names) == 1 and len(folders) > 1 and all(_loose(folders[name]) for name in folders if name not in names):
        return {}
    return {name: folders[name] for name in names if subfolders(folders[name])}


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


def _is_picture(name: str) -> bool:
    return not (_is_clutter(name) or name.lower().endswith(_NOTES) or name.lower() in _NOTE_NAMES)


def _loose(folder: Path) -> list[str]:
    """The pictures that lie directly in `folder`, and so have no class."""
    with os.scandir(folder) as entries:
        named = (entry for entry in entries if entry.name.lower().endswith(SUFFIXES))
        return sorted(entry.name for entry in named if _is_picture(entry.name) and not entry.is_dir())


def _pictures(folder: Path, prefix: str = "", parents: tuple[Path, ...] = ()) -> Iterator[str]:
    real = folder.resolve()
    if real in parents:
        raise InputError(f"{folder} links back to a folder above it")
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir():
                if not _is_clutter(entry.name):
                    yield from _pictures(Path(entry), f"{prefix}{entry.name}/", (*parents, real))
            elif _is_picture(entry.name):
                yield prefix + entry.name


def _read_classes(root: Path, class_names: tuple[str, ...], split: str | None, need_labels: bool) -> FolderDataset:
    label_of = {name: label for label, name in enumerate(class_names)}
    files: list[str] = []
    labels: list[int] = []
    for name in subfolders(root):
        if found := sorted(_pictures(root / name, f"{name}/")):
            files += found
            labels += [label_of[_class_name(name)]] * len(found)
    loose = _loose(root)
    if files:
        notes = (f"Left out, being in no class folder: {root / loose[0]} ({len(loose)} in all)",) if loose else ()
        return FolderDataset(
            root=root, files=files, labels=np.array(labels, np.int64), class_names=class_names, split=split, notes=notes
        )
    if loose and not need_labels:
        return FolderDataset(root=root, files=loose, labels=np.zeros(len(loose), np.int64), class_names=None)
    if loose:
        raise InputError(f"the pictures in {root} have no classes: put them in a folder for each, as in cat/1.jpg")
    raise InputError(
        f"{root} holds no {split + ' pictures' if split else 'dataset'}: expected a folder of pictures for each class, "
        "train.npz and test.npz, or the unpacked files of CIFAR or MNIST"
    )
