import sys

import numpy as np
import pytest
import torch
from devices.fakes import save_model, save_two_inputs
from toys import PREPROCESS, write_colour_folders

import adder
import adder_export
from adder_runtime import InputError, ModelInfo, Session
from adder_runtime.benchmarking.samples import sample_inputs
from adder_runtime.devices import open_target
from adder_runtime.devices.local import LocalModel

QUICK = ("--seconds", 0.01)


def test_every_setting_is_reported(adderctl, model):
    result = adderctl("bench", model, "--batch", "1, 4", "--threads", "2", "--no-twin", *QUICK, "--json").json
    assert [(setting["batch"], setting["threads"]) for setting in result["settings"]] == [(1, 2), (4, 2)]
    assert result["target"]["kernel"] == Session(model).kernel
    for setting in result["settings"]:
        figures, latency = setting["model"], setting["model"]["latency"]
        assert 0 < latency["median_ms"] <= latency["p90_ms"] <= latency["p99_ms"]
        assert figures["samples_per_second"] == pytest.approx(1000 * setting["batch"] / latency["mean_ms"])
        assert figures["load_ms"] > 0
        assert setting["twin"] is setting["speedup"] is None
    assert sum(layer["percent"] for layer in result["layers"]) == pytest.approx(100)


def test_a_frame_is_timed_all_the_way_to_its_label(adderctl, model):
    result = adderctl("bench", "mnist-lenet5", "--size", "480x640", "--no-twin", *QUICK, "--json").json
    assert result["frame"] == [480, 640]
    assert result["settings"][0]["frame_to_label"]["runs"] >= 3
    assert adderctl("bench", model, "--size", "48x64", "--no-twin", *QUICK, "--json").json["frame"] is None


def test_a_file_from_elsewhere_is_timed_alone_with_preprocessing_by_option(adderctl, tmp_path):
    graph = "g (float[1, 8, 8, 3] x) => (float[1, 3] y) <int64[2] s = {1, 2}> { y = ReduceMean<keepdims = 0>(x, s) }"
    foreign, data = save_model(tmp_path / "m.onnx", graph), write_colour_folders(tmp_path / "colours", 2)
    options = ("--mean", 0.5, "--std", 0.5, "--size", "48x64", "--data", data, *QUICK, "--json")
    (setting,) = adderctl("bench", foreign, *options).json["settings"]
    assert setting["frame_to_label"]["runs"] >= 3 and setting["twin"] is None
    assert "--preprocess" in adderctl("bench", foreign, "--data", data).err


def test_raw_tensors_give_the_shapes_that_a_file_leaves_free(adderctl, tmp_path, monkeypatch):
    model, data = save_two_inputs(tmp_path)
    assert "samples by --data" in adderctl("bench", model).err
    assert "--size is for pictures" in adderctl("bench", model, "--size", 8).err
    assert "not both" in adderctl("bench", model, "--size", 8, "--data", data).err
    timed, timer = [], LocalModel.timer
    monkeypatch.setattr(LocalModel, "timer", lambda self, inputs: timed.append(inputs) or timer(self, inputs))
    assert adderctl("bench", model, "--data", data, "--batch", 7, *QUICK).status == 0
    np.testing.assert_equal(timed[0], [np.load(data)[name][np.arange(7) % 5] for name in ("sound_test", "gain_test")])


def test_without_the_train_extra_there_is_a_note_and_no_twin(adderctl, monkeypatch):
    monkeypatch.setitem(sys.modules, "adder_export.twin", None)
    outcome = adderctl("bench", "mnist-lenet5", *QUICK)
    assert outcome.status == 0
    assert "train extra" in outcome.err
    assert "median ms" in outcome.out
    assert "twin" not in outcome.out


def test_memory_is_the_models_and_not_this_processs(tmp_path):
    graph = """g (float[N, 1] x) => (float y) <int64[2] wide = {1, 12500000}> {
        large = Expand(x, wide)
        y = ReduceMax<keepdims = 0>(large)
    }"""
    ballast = np.ones(400_000_000, np.uint8)
    with open_target("local") as target:
        measured = target.footprint(save_model(tmp_path / "m.onnx", graph), 1, [np.ones((1, 1), np.float32)])
    assert 50e6 < measured.model_memory_bytes < measured.peak_memory_bytes < ballast.nbytes


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--batch", "0"), "--batch takes"),
        (("--batch", "1;2"), "--batch takes"),
        (("--batch", "99999"), "--batch takes"),
        (("--threads", ""), "--threads takes"),
        (("--seconds", "nan"), "--seconds must"),
        (("--size", "big"), "--size is"),
        (("--target", "pi"), "unknown target"),
    ],
)
def test_bad_arguments(adderctl, model, arguments, message):
    outcome = adderctl("bench", model, "--no-twin", *arguments)
    assert outcome.status == 2
    assert message in outcome.err


def test_samples_follow_the_model(model, tmp_path):
    free = Session(model)
    assert sample_inputs(free, 2)[0].shape == (2, 3, 8, 8)
    assert sample_inputs(free, 1, (5, 7))[0].shape == (1, 3, 5, 7)
    assert np.abs(sample_inputs(free, 9)[0]).max() == pytest.approx(2)
    with pytest.raises(InputError, match="over the limit"):
        sample_inputs(free, 4096, (8192, 8192))

    fixed = Session(
        save_model(tmp_path / "fixed.onnx", "g (float[4, 3, 8, 8] x) => (float y) { y = ReduceMax<keepdims = 0>(x) }")
    )
    with pytest.raises(InputError, match="only batches of 4, not 1"):
        sample_inputs(fixed, 1)
    with pytest.raises(InputError, match="only pictures of 8x8"):
        sample_inputs(fixed, 4, (8, 9))

    graph = "g (uint8[N, H, W, 3] x, double[N, 2] k) => (uint8[N, H, W, 3] y) { y = Identity(x) }"
    camera = Session(save_model(tmp_path / "camera.onnx", graph, ModelInfo(PREPROCESS, input_format="uint8-nhwc")))
    assert [(x.shape, x.dtype) for x in sample_inputs(camera, 2)] == [((2, 8, 8, 3), "u1"), ((2, 2), "f8")]
    with pytest.raises(InputError, match="--size"):
        sample_inputs(Session(save_model(tmp_path / "bare.onnx", graph)), 1)


def test_an_addernet_is_timed_beside_its_twin(adderctl, tmp_path):
    network = torch.nn.Sequential(adder.AdderConv2d(3, 8, 3), torch.nn.BatchNorm2d(8), torch.nn.ReLU())
    adder.refresh_batch_norm(network, [torch.randn(16, 3, 8, 8)])
    adder_export.export(network, torch.zeros(1, 3, 8, 8), tmp_path / "adder.onnx")
    result = adderctl("bench", tmp_path / "adder.onnx", *QUICK, "--json").json
    (setting,) = result["settings"]
    medians = [setting[name]["latency"]["median_ms"] for name in ("twin", "model")]
    assert setting["speedup"] == pytest.approx(medians[0] / medians[1])
    assert ("0", "AdderConv") in {(layer["name"], layer["operator"]) for layer in result["layers"]}
