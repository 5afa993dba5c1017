"""Labelled pictures from a dataset's name, a folder or an .npz file."""

from pathlib import Path
from typing import Literal

from adder_runtime.data import cifar, digits, folders, mnist
from adder_runtime.data.dataset import ArrayDataset, Dataset, FolderDataset
from adder_runtime.errors import InputError
from adder_runtime.files import StrPath

__all__ = ["ArrayDataset", "Dataset", "FolderDataset", "Split", "open_dataset"]

Split = Literal["train", "test"]


def open_dataset(data: StrPath, split: Split) -> Dataset:
    if str(data) == "digits":
        return digits.read(split)
    root = Path(data)
    if not root.is_dir():
        raise InputError(f"{data} does not exist")
    for folder in (root, root / "raw"):
        for reader in (cifar, mnist):
            if reader.identify(folder):
                return reader.read(folder, split)
    return folders.read(root, split)
