"""What an exported file holds, takes and refuses."""

import contextlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from export.checks import error_of, operators, settled, unit, without_library
from torch import nn

import adder
import adder_export
from adder_export import plan
from adder_export.storage import pack_bits, unpack_bits
from adder_runtime import Session
from adder_runtime.errors import CheckError, InputError
from adder_runtime.preprocess import Preprocess

X = torch.randn(16, 3, 8, 8, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), unit(16, 32), nn.ReLU(), unit(32, 32), nn.ReLU()]
    return settled(nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 4)), X)


@pytest.fixture(scope="module")
def files(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    adder_export.export(model, X, folder / "float.onnx")
    adder_export.quantize(folder / "float.onnx", [X.numpy()], folder / "int8.onnx")
    return folder / "float.onnx", folder / "int8.onnx"


def test_a_file_is_valid_and_alone_and_names_no_path(files):
    assert sorted(files[0].parent.iterdir()) == list(files)
    for path in files:
        onnx.checker.check_model(path, full_check=True)
        content = path.read_bytes()
        assert not any(part.encode() in content for part in (str(path.parent), sys.prefix, "test_files", ".py"))


def test_an_empty_batch_gives_an_empty_output(files):
    assert [Session(path).run(X[:0].numpy()).shape for path in files] == [(0, 4)] * 2


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_nan_and_infinity_spoil_one_float_sample_and_are_refused_as_bytes(files, value):
    x = X[:2].numpy().copy()
    x[1, 2, 3, 4] = value
    scores = Session(files[0]).run(x)
    assert np.isfinite(scores[0]).all() and not np.isfinite(scores[1]).any()
    with pytest.raises(InputError, match="node 'quantize': an input holds NaN or infinity"):
        Session(files[1]).run(x)


@pytest.mark.parametrize(
    ("attribute", "value", "cause"),
    [
        ("strides", [0, 1], "'strides' must be 2 integers"),
        ("kernel_shape", [5, 3], "'W' must be a vector of"),
        ("group", 3, "group count must divide"),
        ("bits", 9, "'bits' must be an integer from 1 to 8"),
    ],
)
def test_a_malformed_node_is_named(files, tmp_path, attribute, value, cause):
    stored = onnx.load(files[1])
    node = next(node for node in stored.graph.node if node.op_type == "QAdderConv")
    next(item for item in node.attribute if item.name == attribute).CopyFrom(
        onnx.helper.make_attribute(attribute, value)
    )
    onnx.save(stored, tmp_path / "bad.onnx")
    with pytest.raises(InputError, match=f"QAdderConv node '2.0': .*{cause}"):
        Session(tmp_path / "bad.onnx")


def test_a_model_in_training_mode_is_exported_as_in_eval_and_handed_back(tmp_path):
    model = settled(nn.Sequential(unit(3, 4), nn.Dropout(), nn.BatchNorm2d(4)), X)
    expected = model(X).detach().numpy()
    model.train()[2].eval()
    before = {key: value.clone() for key, value in model.state_dict().items()}
    adder_export.export(model, X[:1], tmp_path / "model.onnx")
    assert error_of([Session(tmp_path / "model.onnx").run(X.numpy())], [expected]) < 1e-4
    assert [module.training for module in model] == [True, True, False]
    assert all(torch.equal(value, before[key]) for key, value in model.state_dict().items())


def test_an_export_for_apps_takes_pixels_and_needs_the_library(model, tmp_path):
    preprocess = Preprocess((0.4, 0.5, 0.6), (0.2, 0.3, 0.25), (8, 8))
    source, target = tmp_path / "float.onnx", tmp_path / "int8.onnx"
    adder_export.export(model, X, source, preprocess=preprocess, input_format="uint8-nhwc", fallback=False)
    pixels = np.random.default_rng(0).integers(0, 256, (16, 8, 8, 3), np.uint8)
    adder_export.quantize(source, [pixels], target)
    expected = [model(torch.from_numpy(preprocess.normalize(pixels))).detach().numpy()]
    assert error_of(Session(source).run_all(pixels), expected) < 1e-3
    assert error_of(Session(target).run_all(pixels), expected) < 0.05
    assert operators(target)[:2] == ["FitFrame", "QDenseConv"]
    for path in (source, target):
        with pytest.raises(Exception, match="not a registered function"):
            onnxruntime.InferenceSession(path)


def test_a_normalised_picture_goes_back_to_its_own_bytes(tmp_path):
    preprocess = Preprocess((0.4, 0.5, 0.6), (0.2, 0.3, 0.25), (8, 8))
    model = nn.Conv2d(3, 3, 1, bias=False)
    nn.init.dirac_(model.weight)
    source = adder_export.export(model, X, tmp_path / "float.onnx", preprocess=preprocess).path
    x = preprocess.normalize(np.random.default_rng(0).integers(0, 256, (16, 8, 8, 3), np.uint8))
    assert abs(Session(adder_export.quantize(source, [x], tmp_path / "int8.onnx").path).run(x) - x).max() < 1e-5


def test_an_export_that_differs_from_pytorch_is_not_written(files, tmp_path):
    class TwoFaced(nn.Module):
        def forward(self, x):
            return x + float(torch.compiler.is_exporting())

    earlier = files[0].read_bytes()
    (tmp_path / "model.onnx").write_bytes(earlier)
    with pytest.raises(CheckError, match="differs from PyTorch"):
        adder_export.export(TwoFaced(), X, tmp_path / "model.onnx")
    assert (tmp_path / "model.onnx").read_bytes() == earlier


@pytest.mark.parametrize("bits", range(4, 9))
def test_each_width_is_stored_packed_and_matches_its_body_bit_for_bit(files, tmp_path, bits):
    report = adder_export.quantize(files[0], [X.numpy()], tmp_path / "model.onnx", bits=bits)
    weights = 9 * (16 * 32 + 32 * 32)
    assert report.bytes == pytest.approx(files[1].stat().st_size - weights * (8 - bits) / 8, abs=50)
    assert report.relative_error < 0.01 * 2 ** (9 - bits)
    assert (Session(report.path).run(X.numpy()) == without_library(report.path, X.numpy())[0]).all()


def test_bits_are_packed_little_endian():
    codes = np.array([0b00001, 0b11111, 0b10010], np.uint8)
    assert pack_bits(codes, 5).tolist() == [0b11100001, 0b01001011]
    assert unpack_bits(pack_bits(codes, 5), 5, 3).tolist() == codes.tolist()


@pytest.mark.parametrize("groups", [1, 4])
def test_channels_of_unlike_range_get_a_grid_each_or_stay_in_float(tmp_path, groups):
    torch.manual_seed(0)
    sizes = torch.tensor([1, 0.001, 1000, 0.1]).view(4, 1, 1)
    x = torch.randn(16, 4, 8, 8) * sizes
    first = unit(4, 4, groups=4) if groups == 4 else nn.Sequential(nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4))
    with torch.no_grad():
        first[0].weight.mul_(sizes.view(4, 1, 1, 1) if groups == 4 else 1 / sizes)
    adder_export.export(settled(nn.Sequential(first, nn.ReLU(), unit(4, 4)), x), x, tmp_path / "float.onnx")
    report = adder_export.quantize(tmp_path / "float.onnx", [x.numpy()], tmp_path / "int8.onnx")
    assert [layer.quantized for layer in report.layers] == [groups == 4, True]
    assert report.relative_error < 0.1


@pytest.mark.parametrize(("allowed", "bits"), [(1, [8, 4, 4, 8]), (0.02, [8, 8, 4, 8]), (1e-7, None)])
def test_a_collapsed_model_is_never_handed_over(files, tmp_path, monkeypatch, allowed, bits):
    monkeypatch.setattr(plan, "COLLAPSED", allowed)
    with pytest.raises(CheckError, match="would ruin it") if bits is None else contextlib.nullcontext():
        report = adder_export.quantize(files[0], [X.numpy()], tmp_path / "model.onnx", bits=4)
        assert [layer.bits for layer in report.layers] == bits
    assert (tmp_path / "model.onnx").exists() == (bits is not None)


@pytest.mark.parametrize(("allowed", "bits"), [(0.02, [8, 8, 4, 8]), (0, [8, 8, 8, 8])])
def test_layers_get_more_bits_while_that_mends_a_poor_model(files, tmp_path, monkeypatch, allowed, bits):
    monkeypatch.setattr(plan, "POOR", allowed)
    report = adder_export.quantize(files[0], [X.numpy()], tmp_path / "model.onnx", bits=4)
    assert [layer.bits for layer in report.layers] == bits


def test_quantize_refuses_what_it_cannot_use(files, tmp_path):
    for source, batches, cause in (
        (files[1], [X.numpy()], "quantized already"),
        (files[0], [], "at least one calibration sample"),
        (files[0], [X.numpy()[:, :2]], "does not fit the model"),
        (files[0], [X.numpy() * np.nan], "NaN or infinity"),
    ):
        with pytest.raises(InputError, match=cause):
            adder_export.quantize(source, batches, tmp_path / "out.onnx")
    assert not list(tmp_path.iterdir())


PEAK_GROWTH = """
import sys, numpy, onnxruntime
from pathlib import Path
peak = lambda: int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
x = numpy.ones((1, 64, 56, 56), numpy.float32)
before = peak()
onnxruntime.InferenceSession(sys.argv[1]).run(None, {"input": x})
print((peak() - before) * 1024)
"""


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads the peak memory from /proc")
def test_without_the_library_a_large_layer_takes_under_200_mb(tmp_path):
    x = torch.randn(1, 64, 56, 56)
    adder_export.export(adder.AdderConv2d(64, 64, 3, padding=1), x, tmp_path / "float.onnx")
    adder_export.quantize(tmp_path / "float.onnx", [x.numpy()], tmp_path / "int8.onnx")
    for path in tmp_path.iterdir():
        growth = int(subprocess.check_output([sys.executable, "-c", PEAK_GROWTH, path]))
        print(path.name, growth)
        assert growth < 200e6
