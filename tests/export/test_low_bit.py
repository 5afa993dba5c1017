"""Fine-tuning for few bits: the model that training sees is the one that is deployed."""

import copy
import json

import numpy as np
import onnx
import pytest
import torch
from export.checks import Graph, error_of, operators, settled, unit, without_library
from torch import nn

import adder
import adder_export
from adder.checkpoint import load_model
from adder.low_bit import choose_levels, levels_of
from adder.weight_levels import round_to_levels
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


def test_levels_are_chosen_for_the_usual_samples():
    torch.manual_seed(0)
    layer, x = adder.AdderConv2d(8, 8, 3, padding=1), torch.randn(40, 8, 8, 8)
    x[0] *= 300
    choose_levels(layer, x, 4)
    assert 1 < layer.levels.high < 5


@pytest.mark.parametrize("weight_bits", [None, 2])
def test_the_quantized_file_rounds_as_training_did(weight_bits, tmp_path):
    torch.manual_seed(0)
    model, x = torch.nn.Sequential(unit(4, 8), torch.nn.ReLU(), unit(8, 8)), torch.randn(32, 4, 8, 8)
    choose_levels(model, x, 4, weight_bits)
    seen = settled(model, x)(x).detach().numpy()
    adder_export.export(model, x, tmp_path / "float.onnx")
    report = adder_export.quantize(tmp_path / "float.onnx", [x.numpy()], tmp_path / "int4.onnx")
    assert [layer.weight_bits for layer in report.layers] == [weight_bits or 4] * 2
    assert error_of(Session(tmp_path / "float.onnx").run_all(x.numpy()), [seen]) > 0.05
    assert error_of(Session(tmp_path / "int4.onnx").run_all(x.numpy()), [seen]) < 0.005


def test_a_small_layer_that_fine_tuning_spared_gets_8_bits(tmp_path):
    torch.manual_seed(0)
    relu = torch.nn.ReLU()
    model = torch.nn.Sequential(unit(2, 16, 1), relu, unit(16, 16), relu, unit(16, 16))
    model[2][0].weight.data *= 100  # on the two ends, where rounding costs little
    x, before = torch.randn(32, 2, 8, 8), model[0][0].weight.clone()
    choose_levels(model, x, 4, 2)
    assert list(levels_of(model)) == ["2.0", "4.0"]
    assert torch.equal(model[0][0].weight, before)
    source = adder_export.export(model, x, tmp_path / "float.onnx").path
    report = adder_export.quantize(source, [x.numpy()], tmp_path / "int2.onnx")
    assert [layer.weight_bits for layer in report.layers] == [8, 2, 2]


def test_two_bit_weights_serve_signed_inputs_groups_and_branches(tmp_path, monkeypatch):
    def forward(p, x):
        branch = p.grouped(first := p.signed(x).relu())
        y = (first + branch).relu()
        return p.last((y + 0.5 * p.depthwise(y) - 0.5 * branch).relu())

    torch.manual_seed(0)
    parts = {"signed": unit(8, 16), "grouped": unit(16, 16, groups=2), "depthwise": unit(16, 16, groups=16)}
    model, x = Graph(forward, last=nn.Conv2d(16, 4, 1), **parts), torch.randn(96, 8, 8, 8)
    source = adder_export.export(settled(model, x), x, tmp_path / "float.onnx").path
    monkeypatch.setattr("adder_export.plan.POOR", 0.4)  # random weights suffer more than trained ones
    report = adder_export.quantize(source, [x[:64].numpy()], tmp_path / "int2.onnx", weight_bits=2)
    assert [(layer.bits, layer.weight_bits) for layer in report.layers] == [(4, 2)] * 3 + [(8, 8)]
    assert "QLevelAdderConvWithBranch" in operators(report.path)
    actual = Session(report.path).run_all(fresh := x[64:].numpy())
    assert error_of(actual, Session(source).run_all(fresh)) < 0.4
    np.testing.assert_array_equal(actual, without_library(report.path, fresh))


def test_error_feedback_beats_rounding_each_weight_alone():
    torch.manual_seed(0)
    x = (4 + torch.randn(4000, 6) @ torch.randn(6, 48) + torch.randn(4000, 48)).round().clamp(0, 15)
    weights = 12 * torch.rand(8, 48)
    levels, codes = round_to_levels(x[:3000], weights, 15)
    assert len(levels) == 4 and set(codes.unique().tolist()) <= set(levels)

    def missed(rounded):
        return (torch.cdist(x[3000:], rounded, p=1) - torch.cdist(x[3000:], weights, p=1)).var(0).sum()

    assert missed(codes) < 0.4 * missed(Levels(0, 1, 4, levels).weight_codes_of(weights).float())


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

    own = ("--init", "float/best.pt", "--teacher", "float/best.pt")
    assert adderctl(*train, 1, *own, "--weight-bits", 2, "--lr", 0.002, "-o", "taught").status == 0
    recipe = json.loads((tmp_path / "taught/settings.json").read_text())["recipe"]
    assert [recipe[name] for name in ("feature_weight", "weight_decay", "learning_rate", "epochs")] == [10, 0, 0.002, 1]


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
    assert error_of(Session(report.path).run_all(x.numpy()), Session(source).run_all(x.numpy())) < 0.06
    assert operators(report.path).count("AdderConv") == 1
