"""Finding CIFAR's and MNIST's own files in a folder, wherever their archive or torchvision put them."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from adder_runtime.data import cifar, mnist
from adder_runtime.data.dataset import ArrayDataset
from adder_runtime.data.listing import subfolders

Reader = Callable[[Path, str], ArrayDataset]

_LIKELY_FOLDER = re.compile("cifar|mnist|fashion|^raw$", re.IGNORECASE)


def find(root: Path) -> dict[str, tuple[Path, Reader]]:
    """The folder and reader of each kind of dataset in `root`, or up to two levels below it."""
    found: dict[str, tuple[Path, Reader]] = {}
    for folder in _candidates(root, depth=2) if root.is_dir() else ():
        for module in (cifar, mnist):
            if kind := module.identify(folder):
                found.setdefault(kind, (folder, module.read))
    return found


def _candidates(folder: Path, depth: int) -> Iterator[Path]:
    yield folder
    for name in subfolders(folder) if depth else ():
        if _LIKELY_FOLDER.search(name):
            yield from _candidates(folder / name, depth - 1)
