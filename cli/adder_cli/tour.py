"""The demo: every stage of the pipeline once, on a network small enough to train in seconds."""

import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

import adder_export
from adder import training
from adder.checkpoint import load_model
from adder.runnable import TorchModel
from adder.training.run_folder import RunFolder
from adder_cli.output import Output
from adder_export.checkpoints import export_checkpoint
from adder_runtime.data import feeding, open_dataset
from adder_runtime.errors import InputError
from adder_runtime.session import Session
from adder_runtime.timing import interleave, timer
from adder_runtime.validation import Thresholds, validate

FLOAT_FILE = "model.onnx"
INT8_FILE = "model.int8.onnx"
ARCH = "resnet8"
DATA = "digits"
EPOCHS = 12
CALIBRATION_PICTURES = 512
MIN_TOP1 = 90
TIMING_SECONDS = 0.3


@dataclass(frozen=True)
class Figures:
    top1: float
    agreement: float  # with PyTorch
    bytes: int
    latency_ms: float


@dataclass(frozen=True)
class Tour:
    samples: int
    kernel: str
    models: dict[str, Figures]
    failures: list[str]


def take_tour(folder: Path, output: Output) -> Tour:
    for name in (FLOAT_FILE, INT8_FILE, *(file.name for file in RunFolder(folder).files)):
        if os.path.lexists(folder / name):
            raise InputError(f"the demo would replace {folder / name}: choose another folder")
    output.note(f"1/4  Training {ARCH} with adder layers on scikit-learn's handwritten digits")
    with output.progress("Epochs", EPOCHS) as advance:
        request = training.Request(arch=ARCH, data=DATA, overrides={"epochs": EPOCHS})
        checkpoint = training.train(
            request, folder, device="cpu", on_epoch=lambda epoch: advance(note=f"loss {epoch.loss:.3f}")
        ).best

    output.note("2/4  Exporting to ONNX, and checking the file against PyTorch")
    network = TorchModel(load_model(checkpoint), checkpoint)
    exported = export_checkpoint(network, folder / FLOAT_FILE).path

    output.note("3/4  Quantizing to int8, calibrated on training pictures")
    float_session = Session(exported, threads=1)
    batches = feeding.batches(open_dataset(DATA, "train").first(CALIBRATION_PICTURES), float_session)
    quantized = adder_export.quantize(exported, batches, folder / INT8_FILE).path

    output.note("4/4  Validating and timing all three")
    torch.set_num_threads(1)
    test = open_dataset(DATA, "test")
    int8_session = Session(quantized, threads=1)
    models = (network, float_session, int8_session)
    picture = network.info.to_input(test.images([0], network.info.require_preprocess()))
    latencies = interleave([timer(partial(model.run, picture)) for model in models], TIMING_SECONDS)
    figures, failures = {}, []
    for name, model, path, latency in zip(
        ("PyTorch", "float", "int8"), models, (checkpoint, exported, quantized), latencies, strict=True
    ):
        result, _ = validate(model, test, reference=network, thresholds=Thresholds(min_top1=MIN_TOP1))
        assert result.top1 is not None
        assert result.agreement is not None
        figures[name] = Figures(result.top1, result.agreement, path.stat().st_size, latency.median_ms)
        failures += [f"{name}: {failure}" for failure in result.failures]
    return Tour(len(test), int8_session.kernel, figures, failures)
