"""How `adderctl validate` scales: its time and peak memory on a folder, and on one with ten times the pictures.

python benchmarks/validation.py model.int8.onnx cifar10
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from adder_runtime import Session, open_dataset
from adder_runtime.data import Dataset
from adder_runtime.data.dataset import batch_size_for
from adder_runtime.timing import timer

REPEATS = 3


def write_folder(dataset: Dataset, root: Path, count: int) -> Path:
    assert dataset.class_names is not None
    for index in range(count):
        folder = root / dataset.class_names[dataset.labels[index % len(dataset)]]
        folder.mkdir(parents=True, exist_ok=True)
        if index < len(dataset):
            dataset.picture(index).save(folder / f"{index}.png")
        else:
            os.link(folder / f"{index % len(dataset)}.png", folder / f"{index}.png")
    return root


def measure(model: str, data: str | Path, *options: str) -> tuple[float, float]:
    """The seconds and peak megabytes of the whole command, in the quickest of a few runs."""
    command = [sys.executable, "-m", "adder_cli", "validate", model, "--data", str(data), "--threads", "1", *options]
    runs = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        result = subprocess.run([*command, "--json"], check=True, capture_output=True)
        runs.append((time.perf_counter() - start, json.loads(result.stdout)["peak_memory_bytes"] / 1e6))
    return min(runs)


def kernel_seconds(model: str, dataset: Dataset) -> float:
    """The model alone, on pictures that are already prepared."""
    session = Session(model, threads=1)
    preprocess = session.info.require_preprocess()
    batches = [session.info.to_input(pixels) for pixels, _ in dataset.batches(preprocess, batch_size_for(preprocess))]
    return min(timer(lambda: list(session.run_batches(batches)))(REPEATS))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--pictures", type=int, default=2000, help="in the smaller folder")
    arguments = parser.parse_args()
    model, data, count = arguments.model, arguments.data, arguments.pictures
    dataset = open_dataset(data, "test")

    print(f"the model alone, {len(dataset)} pictures: {kernel_seconds(model, dataset):.2f} s")
    print("as published, 1 picture: {:.2f} s, {:.1f} MB".format(*measure(model, data, "--limit", "1")))
    print("as published, {} pictures: {:.2f} s, {:.1f} MB".format(len(dataset), *measure(model, data)))
    for size in (1, count, 10 * count):
        with tempfile.TemporaryDirectory() as root:
            figures = measure(model, write_folder(dataset, Path(root), size))
        print("PNG files, {} pictures: {:.2f} s, {:.1f} MB".format(size, *figures))


if __name__ == "__main__":
    main()
