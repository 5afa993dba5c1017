"""Fine-tuning for few bits: the model that training sees is the one that is deployed."""

import copy
import json

import numpy as np
import onnx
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


def test_levels_survive_a_state_dict_and_go_with_their_weights():
    model, x = unit(4, 8), torch.randn(8, 4, 6, 6)
    plain, other = copy.deepcopy(model.state_dict()), unit(4, 8).eval()
    choose_levels(model, x, 4)
    other.load_state_dict(model.state_dict())
    assert levels_of(other) == levels_of(model) != {}
    assert torch.equal(other(x), model.eval()(x))
    other.load_state_dict(plain)
    assert levels_of(other) == {}


@pytest.mark.parametrize("form", ["without doc strings", "format 1"])
def test_a_file_keeps_its_levels(form, tmp_path):
    model, x, path = unit(4, 8), torch.randn(8, 4, 6, 6), tmp_path / "float.onnx"
    choose_levels(model, x, 4)
    stored = onnx.load(adder_export.export(settled(model, x), x, path).path)
    onnx.helper.strip_doc_string(stored)
    if form == "format 1":
        node = next(node for node in stored.graph.node if node.op_type == "AdderConv")
        node.attribute.remove(next(item for item in node.attribute if item.name == "trained_levels"))
        node.doc_string = json.dumps({"levels": model[0].levels.numbers()})
    onnx.save(stored, path)
    report = adder_export.quantize(path, [x.numpy()], tmp_path / "int4.onnx")
    assert report.bits == 4
    assert error_of(Session(report.path).run_all(x.numpy()), [model(x).detach().numpy()]) < 0.02


def test_a_tuned_layer_that_stays_in_float_keeps_its_clip(tmp_path):
    torch.manual_seed(0)
    model = torch.nn.Sequential(unit(2, 16, 1), torch.nn.ReLU(), unit(16, 4, 66, padding=0))
    x = torch.randn(8, 2, 68, 68)
    model[2][0].levels = Levels(0, 0.05, 4)
    source = adder_export.export(settled(model, x), x, tmp_path / "float.onnx").path
    report = adder_export.quantize(source, [x.numpy()], tmp_path / "int.onnx", bits=4)
    assert "65,536 terms" in report.layers[1].reason
    assert error_of(Session(report.path).run_all(x.numpy()), Session(source).run_all(x.numpy())) < 0.2
    assert operators(report.path).count("AdderConv") == 1
