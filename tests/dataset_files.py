"""Tiny datasets in the layouts that CIFAR and MNIST are published in."""

import gzip
import pickle
import struct

import numpy as np

PLANES = np.random.default_rng(0).integers(0, 256, (8, 3, 32, 32), np.uint8)
LABELS = [7, 2, 1, 0, 4, 1, 4, 9]
FASHION_LABELS = {"train": [9, 0, 0, 3, 0, 2, 7, 2], "t10k": [9, 2, 1, 1, 6, 1, 4, 6]}
CIFAR10_FILES = [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]


def write_cifar(folder, classes=10, protocol=None):
    """Binary, or pickled with `protocol`."""
    folder.mkdir(parents=True)
    rows = PLANES.reshape(len(PLANES), -1)
    for name in CIFAR10_FILES if classes == 10 else ["train", "test"]:
        if protocol:
            batch = {b"data": rows, b"labels" if classes == 10 else b"fine_labels": LABELS}
            (folder / name).write_bytes(pickle.dumps(batch, protocol))
        else:
            coarse = [] if classes == 10 else [[19] * len(LABELS)]
            np.column_stack([*coarse, LABELS, rows]).astype(np.uint8).tofile(folder / f"{name}.bin")
    return folder


def write_mnist(folder, fashion=False, suffix=".gz"):
    folder.mkdir(parents=True)
    for split in ("train", "t10k"):
        labels = np.array(FASHION_LABELS[split] if fashion else LABELS, np.uint8)
        for part, values in (("images", PLANES[:, 0, :28, :28]), ("labels", labels)):
            content = struct.pack(f">{values.ndim + 1}I", 0x800 + values.ndim, *values.shape) + values.tobytes()
            path = folder / f"{split}-{part}-idx{values.ndim}-ubyte{suffix}"
            path.write_bytes(gzip.compress(content) if suffix else content)
    return folder
