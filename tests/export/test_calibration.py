"""`quantize` is not fooled by its samples, and takes any file that `export` wrote."""

import numpy as np
import onnx
import pytest
import torch
from export.checks import Graph, error_of, settled, unit
from torch import nn

import adder_export
from adder_export import calibration, storage
from adder_export.graph import layers
from adder_export.summary import summarize
from adder_runtime import Session
from adder_runtime.errors import InputError

X = np.random.default_rng(0).standard_normal((96, 3, 8, 8), np.float32)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), unit(8, 8), nn.ReLU(), nn.MaxPool2d(2))
    model.extend([unit(8, 8), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4)])
    x, path = torch.from_numpy(X), tmp_path_factory.mktemp("calibration") / "float.onnx"
    return adder_export.export(settled(model, x), x, path).path


@pytest.fixture
def target(tmp_path):
    return tmp_path / "int8.onnx"


@pytest.mark.parametrize("samples", [X[:1], X[[0] * 50], 0.4 * X], ids=["one", "copies of one", "dim"])
def test_few_or_dim_samples_still_give_ranges_that_fit_real_data(source, target, samples):
    adder_export.quantize(source, [samples], target)
    assert error_of(Session(target).run_all(X), Session(source).run_all(X)) < 0.03


@pytest.mark.parametrize(
    ("samples", "bits", "cause"),
    [
        (64 * X + 128, 8, "normalised as in training"),
        (X / 4 + 0.5, 8, "vary 0.2. times as much"),
        (0 * X, 8, "vary .* times as much"),
        (0.4 * X, 4, "vary 0.4 times as much"),
    ],
    ids=["0 to 255", "0 to 1", "blank", "dim at 4 bits"],
)
def test_samples_that_would_mislead_are_refused(source, target, samples, bits, cause):
    with pytest.raises(InputError, match=cause):
        adder_export.quantize(source, [samples], target, bits=bits)


def test_the_report_comes_from_samples_that_set_no_range(source, target):
    assert adder_export.quantize(source, [X[:16]], target).agreement is None
    usual = adder_export.quantize(source, [X[:24]], target)
    model, _ = storage.load(source)
    ((spared,),) = calibration.Calibration(model, [X[:24]]).checks
    wild = adder_export.quantize(source, [np.where(spared == X, 2.5 * X, X)[:24]], target)
    assert (usual.samples, usual.held_out, usual.agreement) == (24, 1, 100)
    assert wild.relative_error > 5 * usual.relative_error


def test_samples_sorted_by_class_are_kept_fairly(source, monkeypatch):
    monkeypatch.setattr(calibration, "KEPT_BYTES", 4 * 40 * X[0].nbytes)
    x = X.copy()
    x[:, 0, 0, 0] = np.arange(len(x)) // 24
    model, _ = storage.load(source)
    kept = calibration.Calibration(model, np.split(x, 3)).inputs_of(next(layers(model.graph))[0])[:, 0, 0, 0]
    assert len(kept) == 40 and np.bincount(kept.astype(int)).min() >= 6
    assert len(set(kept[:8])) >= 3  # a search reads only the first few


@pytest.mark.parametrize("tool", ["onnxslim", "no shapes", "no doc strings"])
def test_a_file_that_went_through_another_tool_quantizes_alike(source, target, tmp_path, tool):
    model = pytest.importorskip("onnxslim").slim(str(source)) if tool == "onnxslim" else onnx.load(source)
    if tool == "no shapes":
        del model.graph.value_info[:]
    onnx.helper.strip_doc_string(model)
    onnx.save(model, tmp_path / "changed.onnx")
    expected = Session(adder_export.quantize(source, [X], target).path).run(X)
    np.testing.assert_array_equal(
        Session(adder_export.quantize(tmp_path / "changed.onnx", [X], target).path).run(X), expected
    )


def test_outputs_whose_size_depends_on_their_values(tmp_path, target):
    torch.manual_seed(0)
    model, x = Graph(lambda p, x: ((y := p.a(x))[y > 0.5], (y > 9).nonzero()), a=unit(3, 4)), torch.from_numpy(X)
    source = adder_export.export(settled(model, x), x, tmp_path / "float.onnx").path
    assert adder_export.quantize(source, [X], target).relative_error < 0.1
    assert len(Session(target).run(X)) == pytest.approx(len(Session(source).run(X)), rel=0.01)


def test_what_stays_in_float_is_named_with_its_reason(tmp_path, target):
    torch.manual_seed(0)
    model = Graph(
        lambda p, x: p.b(p.volume(p.a(x).cos().unsqueeze(1)).flatten(1, 2)),
        a=unit(3, 4),
        volume=nn.Conv3d(1, 2, 3, padding=1),
        b=unit(8, 4),
    )
    x = torch.from_numpy(X)
    report = adder_export.quantize(adder_export.export(settled(model, x), x, tmp_path / "float.onnx").path, [X], target)
    assert [(layer.name, layer.bits) for layer in report.layers if layer.reason] == [("parts.volume", 32)]
    reasons = {layer.operator: layer.why_float for layer in summarize(target)}
    assert "no integer form" in reasons["Cos"] and reasons["Conv"] and not reasons["QAdderConvToFloat"]


def with_rare_peaks(count, seed):
    """One sample in 25 has a pixel of 80 times the usual size."""
    x = np.random.default_rng(seed).standard_normal((count, 4, 8, 8), np.float32)
    x[3::25, 0, 0, 0] = 80
    return x


def exported(model, tmp_path):
    x = torch.randn(64, 4, 8, 8)
    return adder_export.export(settled(model, x), x, tmp_path / "float.onnx").path


@pytest.mark.parametrize(("bits", "tolerance"), [(8, 0.04), (4, 0.2)])
def test_rare_peaks_do_not_coarsen_the_other_samples(tmp_path, target, bits, tolerance):
    torch.manual_seed(0)
    stem = nn.Conv2d(4, 8, 1), nn.BatchNorm2d(8), nn.ReLU()
    model = nn.Sequential(*stem, unit(8, 8, 1), nn.ReLU(), nn.Flatten(), nn.Linear(512, 4))
    source, usual = exported(model, tmp_path), np.random.default_rng(1).standard_normal((64, 4, 8, 8), np.float32)
    report = adder_export.quantize(source, [with_rare_peaks(200, 0)], target, bits=bits)
    assert 4 <= report.rare_peaks <= 8
    assert [layer.bits for layer in report.layers] == [8, bits, 8]
    assert error_of(Session(target).run_all(usual), Session(source).run_all(usual)) < tolerance


def test_rare_peaks_are_kept_where_they_are_what_the_model_measures(tmp_path, target):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(4, 8, 1), nn.ReLU(), nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(8, 1))
    source, x = exported(model, tmp_path), with_rare_peaks(100, 1)
    assert adder_export.quantize(source, [with_rare_peaks(200, 0)], target).rare_peaks == 0
    assert error_of(Session(target).run_all(x), Session(source).run_all(x)) < 0.05
