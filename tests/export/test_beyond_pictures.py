"""Sequences, and networks that enlarge their input, fuse and stay on bytes like picture classifiers."""

import numpy as np
import onnx_ir as ir
import pytest
import torch
from export.checks import Graph, check_float, check_pipeline, error_of, in_float, operators, unit, without_library
from torch import nn
from torch.nn import functional

import adder
from adder_export.graph import Builder
from adder_export.running import open_session, run
from adder_export.shuffling import Shuffle
from adder_export.summary import summarize
from adder_export.twin import write_twin
from adder_runtime import Session


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def row(inputs, outputs, kernel, kind=adder.AdderConv1d, **settings):
    return nn.Sequential(kind(inputs, outputs, kernel, **settings), nn.BatchNorm1d(outputs), nn.ReLU())


def test_a_sequence_classifier_is_one_node_for_each_layer_at_any_length(tmp_path):
    causal = nn.Sequential(nn.ConstantPad1d((4, 0), 0), row(16, 16, 3, dilation=2))
    model = nn.Sequential(
        *(row(3, 16, 5, nn.Conv1d, stride=2, padding=2), nn.MaxPool1d(2), Graph(lambda p, x: x + p.a(x), a=causal)),
        *(row(16, 8, 4, padding="same"), nn.AvgPool1d(2), nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(8, 4)),
    )
    source, target, _ = check_pipeline(model, tmp_path, torch.randn(32, 3, 64), dynamic_size=True)
    assert operators(target) == [
        *("Unsqueeze", "QuantizePlanes", "QDenseConv", "QWindowMax", "QAdderConv", "QDenseConv", "QAdderConv"),
        *("QDenseConv", "QImageMean", "QDenseConvToFloat", "Flatten"),
    ]
    longer = torch.randn(5, 3, 101)
    assert error_of(Session(target).run_all(longer.numpy()), check_float(model, source, longer)) < 0.05
    write_twin(target, tmp_path / "twin.onnx")
    assert without_library(tmp_path / "twin.onnx", longer.numpy())[0].shape == (5, 4)


def test_sequences_with_time_first_are_cropped_joined_and_enlarged_on_bytes(tmp_path):
    def forward(p, x):
        y = p.a(x.transpose(1, 2))[:, 2:, :-2]
        z = p.b(torch.cat([functional.interpolate(y, scale_factor=2), p.up(y)], 1))
        return p.c(z), p.head(z.amax(-1)), p.flat(z.flatten(1))

    up = row(8, 4, 4, nn.ConvTranspose1d, stride=2, padding=1)
    parts = {"a": row(3, 10, 3, padding=2), "b": row(12, 8, 3), "c": nn.Conv1d(8, 2, 1)}
    model = Graph(forward, up=up, head=nn.Linear(8, 3), flat=nn.Linear(8 * 38, 3), **parts)
    _, target, _ = check_pipeline(model, tmp_path, torch.randn(32, 20, 3), tolerance=0.08)
    assert not in_float(target) and operators(target).count("Transpose") == 1


def test_transposed_convolutions_of_every_geometry(tmp_path):
    geometries = [(2, 2), (4, 2, 1), (3, 2, 1, 1), (3, 1, 1), (1, 3, 0, 2), ((5, 2), (3, 1), (4, 0), (1, 0))]
    geometries += [(3, 2, 1, 0, 2), (3, 2, 2, 1, 1, False, 2), (4, 2, 1, 0, 4)]
    ups = [nn.ConvTranspose2d(4, 8, *geometry) for geometry in geometries]
    paths = {f"p{i}": nn.Sequential(up, nn.BatchNorm2d(8), nn.ReLU(), unit(8, 2)) for i, up in enumerate(ups)}
    model = Graph(lambda p, x: [path(x) for path in p.values()], **paths)
    _, target, report = check_pipeline(model, tmp_path, torch.randn(16, 4, 5, 6))
    assert not in_float(target) and all(layer.quantized for layer in report.layers)
    assert operators(target).count("QDenseConv") == len(ups)  # batch norm and ReLU are inside them


def test_a_u_net_needs_no_pass_of_its_own_over_any_tensor(tmp_path):
    def forward(p, x):
        skip = p.a(x).relu()
        low = functional.interpolate(p.b(functional.max_pool2d(skip, 2)).relu(), scale_factor=2, mode="bilinear")
        return p.d(functional.pixel_shuffle(p.c(torch.cat([skip, low], 1)), 2).clamp(0, 2))

    model = Graph(forward, a=unit(3, 8), b=unit(8, 8), c=unit(16, 16), d=unit(4, 2, padding_mode="reflect"))
    source, target, _ = check_pipeline(model, tmp_path, torch.randn(16, 3, 8, 12), dynamic_size=True)
    assert operators(target) == [
        *("QuantizePlanes", "QAdderConv", "QWindowMax", "QAdderConv", "Resize", "Concat", "QAdderConv"),
        *("QPixelShuffle", "Pad", "QAdderConvToFloat", "Transpose"),
    ]
    other = torch.randn(2, 3, 14, 10)
    assert error_of(Session(target).run_all(other.numpy()), check_float(model, source, other)) < 0.05
    write_twin(target, tmp_path / "twin.onnx")
    assert "DepthToSpace" in operators(tmp_path / "twin.onnx")


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
@pytest.mark.parametrize(("block", "channels"), [((2, 2), 1), ((2, 2), 3), ((2, 2), 20), ((3, 2), 5), ((1, 4), 70)])
def test_the_shuffle_puts_each_value_in_its_place(dtype, block, channels):
    blocks = np.random.default_rng(0).integers(0, 256, (2, 5, block[0], 19, block[1], channels)).astype(dtype)
    image = blocks.reshape(2, 5 * block[0], -1, channels)
    for outer, order in enumerate([(0, 1, 3, 2, 4, 5), (0, 1, 3, 5, 2, 4)]):
        x = np.ascontiguousarray(blocks.transpose(order).reshape(2, 5, 19, -1))
        for crop, expected in (((0, 0, 0, 0), image), ((1, 3, 2, 1), image[:, 1:-2, 3:-1])):
            source = ir.Value(name="x", type=ir.TensorType(ir.DataType.from_numpy(x.dtype)))
            graph = ir.Graph([source], [], nodes=[], name="shuffle")
            graph.outputs.append(Shuffle(block, crop, outer).apply(Builder(graph), source, expected.shape))
            np.testing.assert_array_equal(run(open_session(ir.Model(graph, ir_version=8)), [x])[0], expected)


def test_each_operator_in_float_gives_its_own_reason(tmp_path):
    middle = nn.AvgPool2d(3, 1, 1, count_include_pad=False), nn.Upsample(scale_factor=2, mode="bicubic")
    model = nn.Sequential(
        unit(3, 4), middle[0], unit(4, 4), middle[1], unit(4, 4), nn.Tanh(), unit(4, 4), nn.Hardswish()
    )
    _, target, _ = check_pipeline(model, tmp_path, torch.randn(16, 3, 6, 6))
    assert {layer.operator: layer.why_float for layer in summarize(target) if layer.operator in in_float(target)} == {
        "AveragePool": "it averages fewer values at the border than inside",
        "Resize": "only nearest and linear resizing, without antialiasing, work channels last",
        "Tanh": "this Tanh has no integer form",
        "HardSwish": "its result is needed in float",
    }
