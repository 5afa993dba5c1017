"""The commands that need PyTorch, on real networks."""

import re
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import adder
from adder_runtime import Session, ready

CHECKPOINT_OPTIONS = ("--arch", "resnet14", "--shortcut", "adams")


@pytest.fixture
def weights(colours):
    """Someone else's state dict, of a network with three classes."""
    torch.manual_seed(0)
    model = adder.create_model("resnet14", num_classes=3, shortcut="adams")
    adder.refresh_batch_norm(model, [torch.randn(32, 3, 8, 8)])
    torch.save(model.state_dict(), "weights.pth")
    return "weights.pth"


def test_the_demo_and_the_doctor(adderctl, tmp_path, monkeypatch):
    done = adderctl("demo", "-o", tmp_path, "--json")
    models = done.json["models"]
    assert done.status == 0 and list(models) == ["PyTorch", "float", "int8"]
    assert all(one["top1"] > 90 and one["agreement"] > 97 for one in models.values())
    assert models["int8"]["bytes"] == (tmp_path / "model.int8.onnx").stat().st_size < models["float"]["bytes"] / 2

    assert (
        adderctl("validate", tmp_path / "best.pt", "--data", "digits", "--json").json["top1"]
        == models["PyTorch"]["top1"]
    )

    monkeypatch.setattr(ready, "FOLDER", tmp_path)
    assert [(one["name"], one["passed"]) for one in adderctl("doctor", "--json").json["checks"]][-1] == (
        "self-test",
        True,
    )
    assert adderctl("inspect", "model.int8", "--json").json["provenance"]["seed"] == 0
    monkeypatch.setattr(Session, "run", lambda session, batch: -session.run_all(batch)[0])
    assert adderctl("doctor").status == 1


def test_an_export_for_an_app_through_every_command(adderctl, weights):
    options = "--mean 0.5 --std 0.25 --size 8x12 --class-names photos --input uint8-nhwc --no-fallback --dynamic-size"
    assert adderctl("export", weights, *CHECKPOINT_OPTIONS, *options.split(), "-o", "app/model.onnx").status == 0
    session = Session("app/model.onnx")
    assert session.info.class_names == ("blue", "green", "red") and session.info.preprocess.size == (8, 12)
    assert session.run(np.zeros((5, 20, 16, 3), np.uint8)).shape == (5, 3)
    with pytest.raises(Exception, match=r"ai\.adderctl"):
        onnxruntime.InferenceSession("app/model.onnx")

    compared = adderctl(
        "validate", "app/model.onnx", "--data", "photos", "--reference", weights, *CHECKPOINT_OPTIONS, "--json"
    )
    assert compared.json["agreement"] == 100
    quantize = ("quantize", "app/model.onnx", "--bits", 6, "-o", "small.onnx", "--json", "--data")
    assert "give typical samples" in adderctl(*quantize, "photos/red").err
    np.savez("noise.npz", x_train=np.random.default_rng(0).integers(0, 256, (2, 8, 12, 3), np.uint8))
    quantized = adderctl(*quantize, "noise.npz")
    assert (quantized.json["bits"], quantized.json["samples"]) == (6, 2)
    assert len(adderctl("run", "small.onnx", "photos", "--json").json["predictions"]) == 6
    counts = [adderctl("inspect", "small.onnx", "--json", *size).json["additions"] for size in ([], ["--size=8x12"])]
    assert counts[0] == counts[1] > 0  # a free size is counted as the one that the preprocessing gives


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("", "give --preprocess"),
        ("--preprocess cifar10", "3 classes, but there are 10 names"),
        ("--preprocess mnist", "takes 3 channels"),
        ("--mean 0,0 --std 1 --size 8", "or 3 with commas"),
    ],
)
def test_an_export_that_does_not_add_up_is_refused(adderctl, weights, options, cause):
    before = Path("model.onnx").read_bytes()
    done = adderctl("export", weights, *CHECKPOINT_OPTIONS, *options.split(), "-o", "model.onnx")
    assert done.status == 2 and cause in done.err and Path("model.onnx").read_bytes() == before


def test_bytes_are_not_fed_as_they_are_to_bare_weights(adderctl, weights):
    np.savez("data.npz", x=np.full((3, 3, 8, 8), 200, np.uint8), y=np.arange(3))
    done = adderctl("validate", weights, *CHECKPOINT_OPTIONS, "--data", "data.npz")
    assert done.status == 2 and "give --preprocess" in done.err


def test_the_official_checkpoint(adderctl, official_checkpoint, cifar10_train, cifar10_test, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train, test = cifar10_train.subset(range(128)), cifar10_test.subset(range(500))
    np.savez("data.npz", x_train=train.pixels, y_train=train.labels, x_test=test.pixels, y_test=test.labels)
    adderctl("export", official_checkpoint, "--arch", "resnet20", "--preprocess", "cifar10", "-o", "model.onnx")
    adderctl("quantize", "model.onnx", "--data", "data.npz", "-o", "int8.onnx")
    result = adderctl("validate", "int8.onnx", "--data", "data.npz", "--reference", "model.onnx", "--json").json
    assert result["passed"] and result["samples"] == 500 and result["top1"] > 89 and result["agreement"] > 98

    exact = adderctl(
        "validate", "model.onnx", "--data", "data.npz", "--reference", official_checkpoint, "--limit", 32, "--json"
    )
    assert exact.json["agreement"] == 100

    test.picture(0).resize((300, 300)).save("cat.jpg")
    assert adderctl("run", "int8.onnx", "cat.jpg", "--json").json["predictions"][0]["label"] == "cat"
    assert re.search(
        r"layer1.0.conv2 +AdderConv +16x32x32 +32 +4.75 M .* yes +batch norm, residual, relu",
        adderctl("inspect", "model.onnx").out,
    )
