"""Turn a finished run into a ready model: int8, with its recipe, seed, test score and the data's credit.

python tools/ship_model.py runs/mnist-lenet5 mnist-lenet5
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import onnx
import torch

import adder_export
from adder.checkpoint import load_model
from adder.training.run_folder import RunFolder
from adder_runtime import Session, open_dataset, ready
from adder_runtime.data import feeding, seen
from adder_runtime.validation import validate

CALIBRATION_PICTURES = 512
CREDITS = {
    "mnist": "MNIST, by Yann LeCun, Corinna Cortes and Christopher Burges",
    "cifar10": "CIFAR-10, by Alex Krizhevsky (Learning Multiple Layers of Features from Tiny Images, 2009)",
}


def ship(run: RunFolder, path: Path) -> None:
    settings, checkpoint = run.read_settings(), load_model(run.best)
    example = torch.zeros(1, settings.preprocess.channels, *settings.preprocess.size)
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "float.onnx")
        adder_export.export(
            checkpoint.model, example, source, preprocess=settings.preprocess, class_names=settings.class_names
        )
        reference = Session(source)
        batches = feeding.batches(open_dataset(settings.data, "train").first(CALIBRATION_PICTURES), reference)
        adder_export.quantize(source, batches, path)
    test = open_dataset(settings.data, "test")
    score, _ = validate(Session(path), test, range(len(test)), reference=reference)
    provenance = {
        "network": f"{settings.network.arch}, {settings.network.shortcut} shortcuts",
        **{key: value for key, value in checkpoint.provenance.items() if key != seen.KEY},
        "test_top1": round(score.top1, 2),
        "data": CREDITS[settings.data],
    }
    model = onnx.load(path)
    onnx.helper.set_model_props(model, replace(reference.info, provenance=provenance).to_props())
    onnx.save(model, path)
    print(f"{path.name}: {path.stat().st_size} bytes, {score.top1:.2f}% in int8, {score.reference_top1:.2f}% in float")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=RunFolder)
    parser.add_argument("name")
    arguments = parser.parse_args()
    ready.FOLDER.mkdir(exist_ok=True)
    ship(arguments.run, ready.FOLDER / f"{arguments.name}.onnx")
