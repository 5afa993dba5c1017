"""Fine-tuning for few bits: the model that training sees is the one that is deployed."""

import numpy as np
import pytest
import torch
from export.checks import error_of, operators, settled, unit

import adder
import adder_export
from adder.checkpoint import load_model
from adder.low_bit import choose_levels, levels_of
from adder_runtime import Session
from adder_runtime.data import open_dataset
from adder_runtime.levels import Levels


def test_a_layer_rounds_to_its_levels_and_passes_gradients_straight_through():
    layer = adder.AdderLinear(4, 1, bias=False)
    layer.weight.data = torch.tensor([[0.3, -2.0, 9.0, 1.2]])
    layer.levels = Levels(0, 0.5, 4)
    x = torch.tensor([[1.1, 0.2, 8.0, 0.6]], requires_grad=True)
    y = layer(x)
    assert y.item() == -(abs(1 - 0.5) + abs(0 + 2) + abs(7.5 - 9) + abs(0.5 - 1))
    y.backward()
    assert x.grad.tolist() == [[-0.5, -1, 0, 0.5]]
    assert layer.weight.grad.tolist() == [[0.5, 2, -1.5, -0.5]]


def test_levels_hold_zero_and_leave_out_outliers():
    torch.manual_seed(0)
    layer, x = adder.AdderConv2d(8, 8, 3, padding=1), torch.randn(16, 8, 8, 8)
    x[0, 0, 0, 0] = 50
    choose_levels(layer, x, 4)
    assert layer.levels.nearest(torch.zeros(1)).item() == pytest.approx(0, abs=1e-6)
    assert layer.levels.low < -1 and 1 < layer.levels.high < 15


def test_the_quantized_file_rounds_as_training_did(tmp_path):
    torch.manual_seed(0)
    model, x = torch.nn.Sequential(unit(4, 8), torch.nn.ReLU(), unit(8, 8)), torch.randn(32, 4, 8, 8)
    choose_levels(model, x, 4)
    seen = settled(model, x)(x).detach().numpy()
    adder_export.export(model, x, tmp_path / "float.onnx")
    adder_export.quantize(tmp_path / "float.onnx", [x.numpy()], tmp_path / "int4.onnx")
    assert error_of(Session(tmp_path / "float.onnx").run_all(x.numpy()), [seen]) > 0.05
    assert error_of(Session(tmp_path / "int4.onnx").run_all(x.numpy()), [seen]) < 0.005


def test_from_fine_tuning_to_the_file(adderctl, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train = ("train", "--data", "digits", "--json", "--epochs")
    assert adderctl(*train, 3, "--arch", "resnet8", "-o", "float").status == 0
    assert "--init" in adderctl(*train, 1, "--arch", "resnet8", "--bits", 4, "-o", "tuned").err
    tuned = adderctl(*train, 1, "--init", "float/best.pt", "--bits", 4, "-o", "tuned").json
    assert adderctl("train", "--resume", "-o", "tuned", "--json").json["test_top1"] == tuned["test_top1"]
    assert adderctl("export", "tuned/best.pt", "-o", "float.onnx").status == 0
    assert adderctl("quantize", "float.onnx", "--data", "digits", "-o", "int4.onnx", "--json").json["bits"] == 4
    assert operators("int4.onnx")[2:-3] == ["QAdderConv"] * 8

    checkpoint = load_model("tuned/best.pt")
    assert len(levels_of(checkpoint.model)) == 8
    x = checkpoint.preprocess.normalize(open_dataset("digits", "test").pixels)
    seen = checkpoint.model(torch.from_numpy(x)).detach().numpy()
    assert np.mean(Session("int4.onnx").run(x).argmax(1) == seen.argmax(1)) > 0.97
