"""`export`, `quantize` and `inspect` from the command line."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from export.checks import Graph, error_of, settled, unit
from PIL import Image
from torch import nn
from toys import PREPROCESS

import adder
import adder_export
from adder_runtime import Session


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    torch.manual_seed(0)
    layers = (
        nn.Conv2d(3, 8, 3),
        nn.ReLU(),
        unit(8, 8),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(8, 2),
    )
    x, path = torch.randn(16, 3, 8, 8), tmp_path_factory.mktemp("commands") / "model.onnx"
    model = settled(nn.Sequential(*layers), x)
    return adder_export.export(model, x, path, preprocess=PREPROCESS, class_names=["cat", "dog"]).path


@pytest.fixture
def here(classifier, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(classifier, "model.onnx")
    for number, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (6, 8, 8, 3), np.uint8)):
        Path(f"photos/kind{number % 3}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(f"photos/kind{number % 3}/{number}.png")
    torch.save(adder.create_model("lenet5").state_dict(), "last.pt")
    return tmp_path


@pytest.mark.parametrize(
    "command",
    [
        "export last.pt --arch lenet5 --preprocess mnist -o best.pt",
        "export last.pt --arch lenet5 --preprocess mnist -o checkpoint.onnx",
        "quantize model.onnx --data photos -o best.pt",
        "inspect model.onnx --report other.onnx",
        "inspect model.onnx --report best.pt",
    ],
)
def test_a_file_of_another_kind_is_never_replaced(adderctl, here, command):
    for source, copy in (("last.pt", "best.pt"), ("last.pt", "checkpoint.onnx"), ("model.onnx", "other.onnx")):
        shutil.copy(source, copy)
    target = Path(command.split()[-1])
    before, done = target.read_bytes(), adderctl(*command.split())
    assert done.status == 2 and target.name in done.err and target.read_bytes() == before


def test_quantize_takes_folders_of_other_classes_and_says_what_each_adder_layer_got(adderctl, here):
    done = adderctl(*["quantize", "model.onnx", "--data", "photos", "--bits", "6", "-o", "int6.onnx"])
    assert done.status == 0 and "1 with 6-bit weights and 6-bit inputs" in done.out and "more bits" not in done.out


@pytest.mark.parametrize("options", ["--weight-bits 3", "--weight-bits 4 --bits 6", "--weight-bits 0"])
def test_other_weight_bits_are_refused(adderctl, here, options):
    done = adderctl(*f"quantize model.onnx --data photos {options} -o out.onnx".split())
    assert done.status == 2 and "2 bits, or as many as their inputs" in done.err


def test_raw_tensors_for_several_inputs_calibrate_a_model(adderctl, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    signal = nn.Sequential(adder.AdderConv1d(3, 8, 5), nn.BatchNorm1d(8), nn.ReLU())
    parts = {"signal": signal, "facts": nn.Linear(2, 8), "head": nn.Linear(8, 3)}
    model = Graph(lambda p, x, facts: p.head(p.signal(x).mean(2) + p.facts(facts)), **parts)
    inputs = torch.randn(96, 3, 20) - 1, torch.randn(96, 2)
    adder_export.export(settled(model, *inputs), inputs, "model.onnx")
    np.savez("data.npz", input1_train=inputs[1][:64], input0_train=inputs[0][:64].half())
    report = adderctl(*["quantize", "model.onnx", "--data", "data.npz", "-o", "int8.onnx", "--json"]).json
    assert [layer["quantized"] for layer in report["layers"]] == [True] * 3 and not report["float_operators"]
    fresh = [x[64:].numpy() for x in inputs]
    assert error_of(Session("int8.onnx").run_all(*fresh), Session("model.onnx").run_all(*fresh)) < 0.03
