"""MNIST and Fashion-MNIST, in the IDX format, gzipped or not."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np

from adder_runtime.data.dataset import ArrayDataset
from adder_runtime.data.limits import check_bytes
from adder_runtime.errors import InputError
from adder_runtime.preprocess import PRESETS, Pixels

_PREFIXES = {"train": "train", "test": "t10k"}
# The two datasets share their file names, so their first labels tell them apart.
_FASHION_STARTS = {"train": [9, 0, 0, 3, 0, 2, 7, 2], "test": [9, 2, 1, 1, 6, 1, 4, 6]}


def identify(folder: Path) -> str | None:
    for split, start in _FASHION_STARTS.items():
        if _find(folder, split, "labels", 1) or _find(folder, split, "images", 3):
            is_fashion = _read_idx(folder, split, "labels", 1)[: len(start)].tolist() == start
            return "fashion-mnist" if is_fashion else "mnist"
    return None


def read(folder: Path, split: str) -> ArrayDataset:
    kind = identify(folder)
    assert kind is not None
    images, labels = _read_idx(folder, split, "images", 3), _read_idx(folder, split, "labels", 1)
    if len(images) != len(labels):
        raise InputError(f"the {split} split in {folder} has {len(images)} images but {len(labels)} labels")
    if labels.max() > 9:
        raise InputError(f"the {split} split in {folder} has labels above 9, so it is not MNIST or Fashion-MNIST")
    names = PRESETS[kind].class_names
    return ArrayDataset(
        pixels=images[..., None], labels=labels.astype(np.int64), class_names=names, kind=kind, split=split
    )


def _find(folder: Path, split: str, part: str, rank: int) -> Path | None:
    # Some unpackers, and so some mirrors, turn the last dash into a dot.
    names = (f"{_PREFIXES[split]}-{part}{dash}idx{rank}-ubyte{gz}" for gz in ("", ".gz") for dash in "-.")
    return next((folder / name for name in names if (folder / name).is_file()), None)


def _read_idx(folder: Path, split: str, part: str, rank: int) -> Pixels:
    path = _find(folder, split, part, rank)
    if path is None:
        raise InputError(f"{folder} lacks {_PREFIXES[split]}-{part}-idx{rank}-ubyte, gzipped or not")
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            magic, *shape = struct.unpack(f">{1 + rank}I", file.read(4 + 4 * rank))
            if magic != 0x800 + rank or 0 in shape:
                raise InputError(f"{path} is not an IDX file of {part}")
            size = math.prod(shape)
            check_bytes(path, size)
            data = bytearray()
            while len(data) <= size and (chunk := file.read(2**20)):  # the header's size is not yet to be trusted
                data += chunk
    except (gzip.BadGzipFile, EOFError, zlib.error, struct.error) as error:
        raise InputError(f"{path} is cut off or damaged: {error}") from error
    if len(data) != size:
        raise InputError(f"{path} is cut off or damaged: its header promises {size} bytes")
    return np.frombuffer(data, np.uint8).reshape(shape)
