"""What a model offers wherever it runs: named tensors, for any number of samples."""

import platform

import numpy as np
import onnxruntime
import pytest
from devices.fakes import save_model

from adder_runtime import InputError, Session, installation, library_path
from adder_runtime.benchmarking import time_in_turns
from adder_runtime.devices import open_target

TWO_BY_TWO = """g (float[{0}, 3] signal, int64[{0}] shift, float[3] gain) => (float[{0}, 3] scaled, int64[{0}] moved) {{
    scaled = Mul(signal, gain)
    moved = Neg(shift)
}}"""


def feeds(count):
    signal = np.arange(3 * count, dtype=np.float32).reshape(count, 3)
    return {"gain": np.float32([1, -2, 3]), "shift": np.arange(count), "signal": signal}


def test_one_options_object_serves_many_sessions_and_keeps_its_settings():
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(library_path())
    first, second = Session("mnist-lenet5", 1, options=options), Session("cifar10-resnet20", options=options)
    assert second.run(np.zeros((1, 3, 32, 32), np.float32)).shape == (1, 10)
    assert [one.inference_session.get_session_options().intra_op_num_threads for one in (first, second)] == [1, 0]


@pytest.mark.parametrize("batch", ["N", 1, 3, 4])
@pytest.mark.parametrize("count", [1, 3, 7])
def test_named_tensors_for_any_number_of_samples(tmp_path, batch, count):
    session, given = Session(save_model(tmp_path / "m.onnx", TWO_BY_TWO.format(batch))), feeds(count)
    outputs = session.run_named(given)
    np.testing.assert_array_equal(outputs["scaled"], given["signal"] * given["gain"])
    np.testing.assert_array_equal(outputs["moved"], -given["shift"])


def test_a_missing_input_is_named(tmp_path):
    with pytest.raises(InputError, match="signal, shift, gain, not x"):
        Session(save_model(tmp_path / "m.onnx", TWO_BY_TWO.format("N"))).run_named({"x": np.zeros(3)})


def test_an_output_of_the_whole_batch_is_not_pieced_together(tmp_path):
    session = Session(save_model(tmp_path / "m.onnx", "g (float[N, 3] x) => (float[1, 1] y) { y = ReduceSum(x) }"))
    session.piece_values = 6
    assert session.run(np.ones((5, 3), np.float32)).tolist() == [[15]]


def test_unlike_models_are_timed_in_turns(model, tmp_path):
    models = [Session(model), Session(save_model(tmp_path / "m.onnx", TWO_BY_TWO.format(4)))]
    with open_target("local") as target:
        turns = time_in_turns(target, models, seconds=0.01)
    assert [round(one.samples_per_second * one.latency.mean_ms) for one in turns.figures] == [1000, 4000]
    assert turns.target.threads == 1


def test_hosts_that_cannot_work_are_told_so(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    assert "Intel Macs" in installation.train_extra_advice()
    monkeypatch.setattr(platform, "system", lambda: "Windows")
    with pytest.raises(InputError, match="WSL"):
        installation.require_supported_host()
