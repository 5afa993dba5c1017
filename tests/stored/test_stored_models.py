"""ONNX files that every later release must run as this one did. Never rewrite one: a new format gets new samples."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import adder_export
from adder_export.summary import summarize
from adder_runtime import Session

SAMPLES = sorted(Path(__file__).parent.glob("*.onnx"))


def test_each_format_has_its_samples():
    assert [path.stem for path in SAMPLES] == [
        "format-1.float",
        "format-1.int4",
        "format-1.int8",
        "format-1.pixels",
        "format-2.float",
        "format-2.int2",
    ]


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.stem)
def test_a_stored_model_gives_its_stored_answers(path):
    version, kind = path.stem.split(".")
    expected = np.load(path.with_name(f"{version}.expected.npz"))
    session = Session(path)
    assert session.info.class_names == ("a", "b", "c")
    x = session.info.to_input(expected["images"])
    tolerance = 1e-4 if kind == "float" else 0
    np.testing.assert_allclose(session.run(x), expected[kind], rtol=0, atol=tolerance)
    (without_library,) = onnxruntime.InferenceSession(str(path)).run(None, {"input": x})
    np.testing.assert_allclose(without_library, expected[kind], rtol=0, atol=tolerance)
    assert sum(layer.additions for layer in summarize(path)) > 1000


@pytest.mark.parametrize("version", ["format-1", "format-2"])
def test_a_stored_float_model_still_quantizes(version, tmp_path):
    source, expected = (
        SAMPLES[0].with_name(f"{version}.float.onnx"),
        np.load(SAMPLES[0].with_name(f"{version}.expected.npz")),
    )
    x = Session(source).info.to_input(expected["images"])
    report = adder_export.quantize(source, [x], tmp_path / "int8.onnx", bits=8)
    assert all(layer.quantized for layer in report.layers)
    assert abs(Session(report.path).run(x) - expected["float"]).max() < 0.02 * np.ptp(expected["float"])
