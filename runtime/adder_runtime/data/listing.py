"""Which of the things in a folder are pictures, and which are clutter."""

import os
from collections.abc import Iterator
from pathlib import Path

from adder_runtime.errors import InputError
from adder_runtime.pictures import SUFFIXES

_CLUTTER = ("thumbs.db", "desktop.ini", "__macosx", "__pycache__", "@eadir", "icon\r")
# Anything else in a class folder is taken for a picture, so that one we cannot decode is named and not left out.
_OTHER_SUFFIXES = (
    *(".txt", ".md", ".json", ".xml", ".csv", ".tsv", ".xlsx", ".yaml", ".yml", ".xmp", ".aae", ".db", ".ini"),
    *(".html", ".log", ".py", ".ipynb", ".pt", ".pth", ".safetensors", ".onnx", ".ort", ".npz", ".npy"),
)
_OTHER_NAMES = ("readme", "license", "licence")
# What train and bundle write, and Python's environments: each holds files that would pass for pictures.
_WORK_FOLDERS = (("settings.json", "best.pt"), ("settings.json", "metrics.json"), ("adderctl-runner",), ("pyvenv.cfg",))


def subfolders(folder: Path) -> list[str]:
    with os.scandir(folder) as entries:
        return sorted(entry.name for entry in entries if entry.is_dir() and not _is_passed_over(Path(entry)))


def picture_folders(folder: Path) -> list[Path]:
    """The subfolders that have a picture in or below them."""
    return [folder / name for name in subfolders(folder) if any(walk_pictures(folder / name))]


def loose_pictures(folder: Path) -> list[str]:
    """The pictures that lie directly in `folder`."""
    with os.scandir(folder) as entries:
        named = (entry for entry in entries if entry.name.lower().endswith(SUFFIXES))
        return sorted(entry.name for entry in named if _is_picture(entry.name) and not entry.is_dir())


def pictures_in(folder: Path) -> list[Path]:
    """The pictures in and below `folder`."""
    return [folder / name for name in sorted(walk_pictures(folder))]


def walk_pictures(folder: Path, prefix: str = "", parents: tuple[Path, ...] = ()) -> Iterator[str]:
    """The paths of the pictures in and below `folder`, relative to it and in no order."""
    real = folder.resolve()
    if real in parents:
        raise InputError(f"{folder} links back to a folder above it")
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir():
                if not _is_passed_over(Path(entry)):
                    yield from walk_pictures(Path(entry), f"{prefix}{entry.name}/", (*parents, real))
            elif _is_picture(entry.name):
                yield prefix + entry.name


def is_clutter(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _CLUTTER


def _is_passed_over(folder: Path) -> bool:
    return is_clutter(folder.name) or any(all((folder / name).exists() for name in marks) for marks in _WORK_FOLDERS)


def _is_picture(name: str) -> bool:
    return not (is_clutter(name) or name.lower().endswith(_OTHER_SUFFIXES) or name.lower() in _OTHER_NAMES)
