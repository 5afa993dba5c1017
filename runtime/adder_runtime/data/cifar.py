"""CIFAR-10 and CIFAR-100, in their binary and Python layouts."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from adder_runtime.data.dataset import ArrayDataset, Labels
from adder_runtime.data.inert_pickle import PickledArray, load_inert
from adder_runtime.data.limits import check_bytes
from adder_runtime.errors import InputError
from adder_runtime.files import require_file
from adder_runtime.preprocess import PRESETS, Pixels

IMAGE_BYTES = 3 * 32 * 32


@dataclass(frozen=True)
class Layout:
    kind: str
    train: tuple[str, ...]
    test: tuple[str, ...]
    label_bytes: int = 0  # in a binary record, of which the last is the label
    label_key: bytes = b""  # in a pickle


_BATCHES = tuple(f"data_batch_{number}" for number in range(1, 6))
LAYOUTS = (
    Layout("cifar10", tuple(f"{name}.bin" for name in _BATCHES), ("test_batch.bin",), label_bytes=1),
    Layout("cifar10", _BATCHES, ("test_batch",), label_key=b"labels"),
    Layout("cifar100", ("train.bin",), ("test.bin",), label_bytes=2),
    Layout("cifar100", ("train",), ("test",), label_key=b"fine_labels"),
)


def identify(folder: Path) -> str | None:
    layout = _layout_of(folder)
    return layout.kind if layout else None


def read(folder: Path, split: str) -> ArrayDataset:
    layout = _layout_of(folder)
    assert layout is not None
    class_names = PRESETS[layout.kind].class_names
    assert class_names is not None
    rows, labels = [], []
    for name in layout.train if split == "train" else layout.test:
        path = require_file(folder / name, "a CIFAR batch")
        check_bytes(path, path.stat().st_size)
        batch = _read_pickled(path, layout.label_key) if layout.label_key else _read_binary(path, layout.label_bytes)
        if not 0 <= batch[1].min() <= batch[1].max() < len(class_names):
            raise InputError(f"{path} is damaged: it has labels outside 0 to {len(class_names) - 1}")
        rows.append(batch[0])
        labels.append(batch[1])
    planes = (rows[0] if len(rows) == 1 else np.concatenate(rows)).reshape(-1, 3, 32, 32)
    return ArrayDataset(
        pixels=planes.transpose(0, 2, 3, 1),
        labels=np.concatenate(labels),
        class_names=class_names,
        kind=layout.kind,
        split=split,
    )


def _layout_of(folder: Path) -> Layout | None:
    return next((one for one in LAYOUTS if any((folder / name).is_file() for name in one.train + one.test)), None)


def _read_binary(path: Path, label_bytes: int) -> tuple[Pixels, Labels]:
    record = label_bytes + IMAGE_BYTES
    if path.stat().st_size % record:
        raise InputError(f"{path} is cut off or damaged: its size is no multiple of a record's {record} bytes")
    records = np.fromfile(path, np.uint8).reshape(-1, record)
    return records[:, label_bytes:], records[:, label_bytes - 1].astype(np.int64)


def _read_pickled(path: Path, label_key: bytes) -> tuple[Pixels, Labels]:
    batch = load_inert(path)
    if isinstance(batch, dict):
        data, labels = (batch.get(key, batch.get(key.decode())) for key in (b"data", label_key))
        valid_labels = isinstance(labels, list) and all(isinstance(n, int) and abs(n) < 2**31 for n in labels)
        if valid_labels and labels and isinstance(data, PickledArray) and data.holds(len(labels), IMAGE_BYTES):
            return data.to_numpy(), np.array(labels, np.int64)
    raise InputError(f"{path} is not a CIFAR batch: it needs 'data' ({IMAGE_BYTES} bytes a row) and as many labels")
