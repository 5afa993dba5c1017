"""Activations, gates, depthwise layers and converted layers all stay on bytes."""

import numpy as np
import pytest
import torch
from export.checks import Graph, check_pipeline, error_of, in_float, operators, settled, unit, without_library
from torch import nn
from torch.nn import functional

import adder
import adder_export
from adder.low_bit import choose_levels
from adder_export import storage
from adder_export.graph import layers
from adder_export.operators import Kind
from adder_export.twin import write_twin
from adder_runtime import Session

X = torch.randn(64, 3, 8, 8, generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def conv(inputs, outputs, kernel=1, **settings):
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, **settings), nn.BatchNorm2d(outputs))


def test_each_activation_is_fused_into_the_layer_before(tmp_path):
    prelu = nn.PReLU(8)
    prelu.weight.data.uniform_(-1, 2)
    by_hand = Graph(lambda _, x: x * functional.relu6(x + 3) / 6)
    activations = [nn.SiLU(), nn.Hardswish(), by_hand, nn.GELU(), nn.GELU("tanh"), nn.LeakyReLU(0.2), prelu]
    activations += [nn.Hardsigmoid(), nn.ReLU6()]
    paths = {f"p{i}": nn.Sequential(unit(3, 8), each, conv(8, 4)) for i, each in enumerate(activations)}
    model = Graph(lambda p, x: [path(x) for path in p.values()], **paths)
    _, target, _ = check_pipeline(model, tmp_path, X, tolerance=0.03)
    assert [name for name in operators(target) if name not in ("QDenseConvToFloat", "Transpose", "Identity")] == [
        "QuantizePlanes",
        *["QAdderConvWithCurve"] * 5,
        *["QAdderConvWithSlopes"] * 2,
        *["QAdderConv"] * 2,
    ]
    curves = [layer.activation for _, layer in layers(storage.load(target)[0].graph) if layer.activation][:5]
    v = torch.linspace(-30, 30, 2001)
    for curve, module, most in zip(curves, activations, (4e-3, 1e-5, 1e-5, 2e-3, 2e-3), strict=False):
        assert abs(curve(v.numpy()) - module(v).numpy()).max() < most
    write_twin(target, tmp_path / "twin.onnx")
    assert {"Sigmoid", "Erf", "LeakyRelu", "PRelu", "HardSigmoid"} <= set(operators(tmp_path / "twin.onnx"))


def test_what_only_resembles_an_activation_stays_as_it_is(tmp_path):
    lookalikes = [nn.Mish(), Graph(lambda _, x: x * (x + 1).sigmoid()), Graph(lambda _, x: (s := x.sigmoid()) * x + s)]
    model = nn.Sequential(conv(3, 8), *(nn.Sequential(each, conv(8, 8)) for each in lookalikes))
    _, target, _ = check_pipeline(model, tmp_path, X)
    assert not any("Curve" in name for name in operators(target)) and in_float(target).count("Sigmoid") == 2


def excited(gate, spell):
    def forward(p, x):
        y = p.expand(x)
        return p.project(spell(y, p.gate(y.mean((2, 3), keepdim=True))))

    expand = nn.Sequential(conv(3, 12), nn.SiLU(), conv(12, 12, 5, stride=2, groups=12), nn.Hardswish())
    gates = nn.Sequential(nn.Conv2d(12, 4, 1), nn.BatchNorm2d(4), nn.SiLU(), conv(4, 12), gate)
    return Graph(forward, expand=expand, gate=gates, project=unit(12, 4, 1))


@pytest.mark.parametrize(
    ("gate", "spell"),
    [(nn.Sigmoid(), lambda y, gates: y * gates), (nn.Hardsigmoid(), lambda y, gates: gates.expand_as(y) * y)],
    ids=["sigmoid", "hardsigmoid, expanded"],
)
def test_squeeze_and_excitation(gate, spell, tmp_path):
    _, target, _ = check_pipeline(excited(gate, spell), tmp_path, X)
    assert operators(target) == [
        *("QuantizePlanes", "QDenseConvWithCurve", "QDenseConvWithCurve", "QImageMean", "QDenseConvWithCurve"),
        *("QDenseConv", "QChannelGate", "QAdderConvToFloat", "Transpose"),
    ]
    write_twin(target, tmp_path / "twin.onnx")
    assert without_library(tmp_path / "twin.onnx", X.numpy())[0].shape == (64, 4, 4, 4)


def test_an_activation_whose_input_has_other_readers_takes_one_pass_over_bytes(tmp_path):
    model = Graph(lambda p, x: p.b(functional.silu(y := p.a(x)) + y), a=conv(3, 8), b=conv(8, 4))
    _, target, _ = check_pipeline(model, tmp_path, X)
    assert not in_float(target) and "QDenseConvWithCurve" in operators(target)


def test_a_convolution_keeps_small_channels_beside_large_ones(tmp_path):
    sizes = torch.logspace(-1.5, 1.5, 16).view(16, 1, 1)
    last = nn.Conv2d(16, 4, 3, padding=1)
    last.weight.data /= sizes
    model = Graph(lambda p, x: p.last(p.first(x).relu() * sizes), first=conv(3, 16), last=last)
    _, target, report = check_pipeline(model, tmp_path, X, tolerance=0.08)
    assert all(layer.quantized for layer in report.layers) and len(operators(target)) == 4


def test_one_reader_never_narrows_a_tensor_for_the_others(tmp_path):
    def forward(p, x):
        y = p.first(x)
        return p.pooled(functional.max_pool2d(functional.interpolate(y, scale_factor=2), 16)), p.sum(p.other(x) + y)

    model = Graph(forward, first=conv(3, 8), other=conv(3, 8), pooled=nn.Conv2d(8, 4, 1), sum=conv(8, 4))
    check_pipeline(model, tmp_path, X)


def inverted_residual():
    branch = nn.Sequential(conv(16, 48), nn.ReLU6(), conv(48, 48, 3, groups=48), nn.ReLU6(), conv(48, 16))
    return Graph(lambda p, x: x + p.branch(x), branch=branch)


@pytest.mark.parametrize("fine_tuned", [False, True])
def test_a_converted_network_is_one_node_for_each_layer_at_one_bit_a_weight(fine_tuned, tmp_path):
    model = settled(nn.Sequential(conv(3, 16, 3), inverted_residual(), inverted_residual(), conv(16, 4)), X)
    for block in model[1:3]:
        block.parts.branch[2][1].bias.data += 4  # so that the ceiling of ReLU6 matters
    adder.convert(model, data=[X], remove=1, report=None)
    if fine_tuned:
        choose_levels(model, X, 4)
        adder.refresh_batch_norm(model, [X])
    source = adder_export.export(model.eval(), X, tmp_path / "float.onnx").path
    x = torch.randn(32, 3, 8, 8)
    expected = Session(source).run_all(x.numpy())
    in_training = error_of([model(x).detach().numpy()], expected)
    for weight_bits, most in (
        [(None, 1.1 * in_training), (2, 1.1 * in_training)] if fine_tuned else [(None, 0.03), (2, 0.2)]
    ):
        report = adder_export.quantize(source, [X.numpy()], tmp_path / "int.onnx", weight_bits=weight_bits)
        assert [layer.weight_bits for layer in report.layers] == [8, 1, 8, 1, 1, 8, 1, 8]
        assert len(operators(report.path)) == 10 and not in_float(report.path)
        actual = Session(report.path).run_all(x.numpy())
        assert error_of(actual, expected) < most
        np.testing.assert_array_equal(actual, without_library(report.path, x.numpy()))


def test_convolutions_get_small_pairs_of_weights_only_where_that_is_cheap_and_useful(tmp_path):
    cheap, dear, head = nn.Conv2d(32, 32, 1), nn.Conv2d(32, 32, 3), nn.Linear(32, 10)
    for layer in (cheap, head):
        nn.init.normal_(layer.weight, std=0.03)
        layer.weight.data[:, :2] = torch.tensor([1, 0.1]).view(2, *[1] * (layer.weight.dim() - 2))
    model = nn.Sequential(unit(3, 32), cheap, nn.ReLU(), dear, nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), head)
    _, target, _ = check_pipeline(model, tmp_path, X)
    dense = [layer for _, layer in layers(storage.load(target)[0].graph) if layer.kind is Kind.DENSE]
    largest = [np.abs(layer.weights.reshape(-1, 2).sum(1, dtype=int)).max() for layer in dense]
    assert [int(pair) <= 128 for pair in largest] == [True, False, False]
