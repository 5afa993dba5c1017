import numpy as np
import pytest
import torch

from adder.checkpoint import load_model
from adder.training import Request, augment, run, train
from adder_runtime.errors import InputError

TWO_INPUTS = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        self.head = nn.Linear(5, num_classes)

    def forward(self, first, second):
        return self.head(torch.cat([first, second], 1))
"""


@pytest.fixture(autouse=True)
def no_plot(monkeypatch):
    monkeypatch.setattr(run, "plot_metrics", lambda *_: None)


def readings(folder, shape, offset=0.0, unit=1.0):
    """Two classes, a deviation either side of the offset."""
    random, arrays = np.random.default_rng(0), {}
    for split, count in (("train", 64), ("test", 20)):
        labels = np.arange(count) % 2
        values = random.normal(size=(count, *shape)) + (2 * labels - 1).reshape(-1, *[1] * len(shape))
        arrays |= {f"x_{split}": unit * (offset + values), f"y_{split}": labels}
    np.savez(folder / "data.npz", **arrays)
    return folder / "data.npz"


@pytest.mark.parametrize(
    ("shape", "options", "arch", "channels"),
    [
        ((6, 24), {}, "signalnet", 6),
        ((24, 3), {"offset": 100}, "signalnet", 3),
        ((2, 24), {"unit": 1e-4}, "signalnet", 2),
        ((20,), {}, "signalnet", 20),
        ((300,), {}, "signalnet", 1),
        ((2, 8, 9), {}, "resnet14", 2),
    ],
)
def test_tensors_of_any_shape_sign_and_unit_train_with_no_options(tmp_path, shape, options, arch, channels):
    result = train(Request(data=readings(tmp_path, shape, **options), overrides={"epochs": 8}), tmp_path / "run")
    best = load_model(result.best)
    assert (best.network.arch, best.in_channels, best.preprocess) == (arch, channels, None)
    assert best.provenance["input_shapes"] == [list(shape)]
    assert result.test_top1 >= 95


def test_a_picture_network_gets_a_channel_axis_and_resumes(tmp_path):
    request = Request(arch="resnet8", data=readings(tmp_path, (8, 12)), overrides={"epochs": 2, "shift": 2})

    def stop(epoch):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(request, tmp_path / "stopped", on_epoch=stop)
    results = train(Request(), tmp_path / "stopped", resume=True), train(request, tmp_path / "whole")
    assert results[0].settings.input_shapes == ((1, 8, 12),)
    torch.testing.assert_close(*(load_model(each.best).model.state_dict() for each in results), rtol=0, atol=0)


def test_several_inputs_need_a_network_that_takes_them(tmp_path):
    random, labels = np.random.default_rng(0), np.arange(100) % 2
    first, second = random.normal(size=(100, 2)), random.normal(size=(100, 3)) + 4 * labels[:, None] - 2
    np.savez(tmp_path / "two.npz", x1=first, x2=second, y=labels)
    (tmp_path / "net.py").write_text(TWO_INPUTS)
    with pytest.raises(InputError, match=r"2 inputs.*--arch module:factory"):
        train(Request(data=tmp_path / "two.npz"), tmp_path / "run")
    request = Request(arch=f"{tmp_path}/net.py:Net", data=tmp_path / "two.npz", overrides={"epochs": 3})
    result = train(request, tmp_path / "run")
    assert (result.settings.input_shapes, result.test_top1) == (((2,), (3,)), 100)


def test_a_cnn_of_tensors_is_converted_and_then_checked_in_int8(adderctl, tmp_path):
    data = readings(tmp_path, (6, 24))
    cnn = train(Request(data=data, layer="conv", overrides={"epochs": 2}), tmp_path / "cnn")
    result = train(Request(data=data, pretrained=cnn.best, overrides={"epochs": 1, "passes": 1}), tmp_path / "run")
    assert result.multiplications_removed > 0.7
    assert adderctl("export", result.best, "-o", tmp_path / "m.onnx").status == 0
    assert adderctl("quantize", tmp_path / "m.onnx", "--data", data, "-o", tmp_path / "q.onnx").status == 0
    assert adderctl("validate", tmp_path / "q.onnx", "--data", data, "--json").json["top1"] == result.test_top1 >= 95


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"size": 32}, "need pictures"),
        ({"overrides": {"flip": "true"}}, "need pictures"),
        ({"init": "mnist-lenet5"}, "takes pictures|normalised"),
        ({"teacher": "mnist-lenet5"}, "takes pictures"),
    ],
)
def test_what_is_for_pictures_is_refused(tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        train(Request(data=readings(tmp_path, (6, 24)), **options), tmp_path / "run")


def test_a_shift_moves_along_the_longest_axis():
    ramps = np.tile(np.arange(9, dtype=np.float32)[:, None], (50, 1, 2))
    moved = augment.shift_in_time(ramps, 2, np.random.default_rng(0))
    assert {tuple(sample[:, 1]) for sample in moved} == {tuple((np.arange(9) + by).clip(0, 8)) for by in range(-2, 3)}
