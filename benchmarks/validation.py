"""How `adderctl validate` scales: its time and peak memory on each kind of data, and on ten times as much.

python benchmarks/validation.py cifar10-resnet20 cifar10
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from adder_runtime import Session, open_dataset
from adder_runtime.data import Dataset, feeding
from adder_runtime.timing import timer


def write_folder(dataset: Dataset, model: Session, root: Path, count: int) -> Path:
    assert dataset.class_names is not None
    for index in range(count):
        folder = root / dataset.class_names[dataset.labels[index % len(dataset)]]
        folder.mkdir(parents=True, exist_ok=True)
        if index < len(dataset):
            dataset.picture(index).save(folder / f"{index}.png")
        else:
            os.link(folder / f"{index % len(dataset)}.png", folder / f"{index}.png")
    return root


def write_tensors(dataset: Dataset, model: Session, root: Path, count: int) -> Path:
    indices = np.arange(count) % len(dataset)
    np.savez(root / "data.npz", x_test=dataset.feeds(indices, [model])[0][0], y_test=dataset.labels[indices])
    return root / "data.npz"


def measure(model: Path, data: Path, repeats: int) -> tuple[float, float]:
    """The seconds and peak megabytes of the whole command, in the quickest of a few runs."""
    command = [sys.executable, "-m", "adder_cli", "validate", str(model), "--data", str(data), "--threads", "1"]
    runs = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = subprocess.run([*command, "--json"], check=True, capture_output=True)
        runs.append((time.perf_counter() - start, json.loads(result.stdout)["peak_memory_bytes"] / 1e6))
    return min(runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--samples", type=int, default=1000, help="in the smaller dataset")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    model, count = Session(arguments.model, threads=1), arguments.samples
    dataset = open_dataset(arguments.data, "test").first(count)

    batches = list(feeding.batches(dataset, model))
    alone = min(timer(lambda: list(map(model.run_named, batches)))(arguments.repeats))
    print(f"the model alone, {len(dataset)} samples: {alone:.2f} s")
    for kind, write in (("PNG files", write_folder), ("raw tensors", write_tensors)):
        for size in (1, count, 10 * count):
            with tempfile.TemporaryDirectory() as root:
                seconds, megabytes = measure(model.path, write(dataset, model, Path(root), size), arguments.repeats)
            print(f"{kind}, {size} samples: {seconds:.2f} s, {megabytes:.1f} MB")


if __name__ == "__main__":
    main()
