"""Every mistake gets exit status 2 and a message with its cause, and changes no file."""

import shlex
from pathlib import Path

import numpy as np
import pytest
from dataset_files import write_mnist
from toys import PREPROCESS, write_colour_model

from adder_runtime import ModelInfo

MISTAKES = {
    "run missing.onnx photos": "missing.onnx does not exist",
    "run photos photos": "is a folder",
    "run cut.onnx photos": "cut off",
    "run photos/red/0.png model.onnx": "not an ONNX model",
    "run empty photos": "is empty",
    "run bare.onnx photos": "--preprocess",
    "run misnamed.onnx photos": "3 outputs but 2 class names",
    "run model.onnx photos/red/9.png": "9.png does not exist",
    "run model.onnx cut.onnx": "cut.onnx is damaged, or is not a JPEG",
    f"run model.onnx {'x' * 300}.png": "too long",
    "validate model.onnx --data cifar11": "not one of the names mnist",
    "validate model.onnx --data ~nobody9/x": "does not exist",
    "validate model.onnx --data ''": "does not exist",
    "validate model.onnx --data MNIST": "the model lacks",
    "validate model.onnx --data photos/red": "no classes",
    "validate model.onnx --data cut.onnx": "not an .npz",
    "validate model.onnx --data cifar100": "cannot download",
    "validate model.onnx --data photos --limit 0": "--limit",
    "validate model.onnx --data photos --min-top1 nan": "0 to 100",
    "validate model.onnx --data photos --max-drop 1": "need a --reference",
    "validate model.onnx --data photos --reference wider.onnx": "the reference has 4",
    "validate model.onnx --data photos --reference reordered.onnx": "other classes",
    "validate model.onnx --data photos --target pi": "unknown target",
    "validate model.onnx --data photos --report ./model.onnx": "also an input",
    "validate model.onnx --data photos --report photos/red/0.png": "also an input",
    "validate model.onnx --data photos --report photos": "a folder",
    "validate model.onnx --data photos --report wider.onnx": "is not a report",
    "validate bare.onnx --data photos": "give --preprocess",
    "validate bare.onnx --data photos --mean 0.5": "or else --std",
    "validate bare.onnx --data photos --preprocess mnist": "not 1 channels",
    "validate model.onnx --data photos --preprocess cifar10": "leave out the preprocessing",
    "validate model.onnx --data photos --metric f1": "metrics.py:score",
    "validate model.onnx --data photos --metric nowhere.py:f1": "cannot import",
    "validate model.onnx --data photos --min-score nan": "not a number",
    "compare model.onnx bare.onnx --data photos": "bare.onnx does not say",
    "compare model.onnx cut.onnx --data photos": "cut off",
    "compare model.onnx wider.onnx --data photos": "the model has 4",
    "compare model.onnx --data photos --report wider.onnx": "is not a report",
    "demo -o .": "would replace model.onnx",
    "quantize model.onnx --data photos -o model.onnx": "also an input",
    "quantize model.onnx --data photos -o photos/red/0.png": "also an input",
    "quantize model.onnx --data MNIST -o cut.onnx": "the model lacks",
    "quantize model.onnx --data photos --bits 3 -o cut.onnx": "--bits",
    "quantize cut.onnx --data photos -o model.onnx": "cut off",
    "inspect cut.onnx": "cut off",
    "inspect model.onnx --report model.onnx": "also an input",
    "export missing.pt -o model.onnx": "does not exist",
    "export cut.onnx -o cut.onnx": "also an input",
    "export cut.onnx -o model.onnx": "not a checkpoint",
    "export cut.onnx --preprocess cifar -o model.onnx": "choose from cifar10",
}


@pytest.mark.parametrize(("command", "cause"), MISTAKES.items(), ids=[command[:70] for command in MISTAKES])
def test_mistake(adderctl, colours, command, cause):
    Path("cut.onnx").write_bytes(Path("model.onnx").read_bytes()[:100])
    Path("empty").touch()
    write_colour_model("bare.onnx", info=None)
    write_colour_model("wider.onnx", ModelInfo(PREPROCESS), np.eye(3, 4))
    write_colour_model("misnamed.onnx", ModelInfo(PREPROCESS, ("a", "b")))
    write_colour_model("reordered.onnx", ModelInfo(PREPROCESS, ("blue", "green", "red")))
    write_mnist(colours / "MNIST")

    def files():
        return {path: path.read_bytes() for path in colours.rglob("*") if path.is_file()}

    before = files()
    done = adderctl(*shlex.split(command), "--json")
    assert (done.status, done.out) == (2, "") and cause in done.err
    assert files() == before


def test_an_unknown_kernel_is_refused(adderctl, colours, monkeypatch):
    monkeypatch.setenv("ADDERCTL_KERNEL", "sse9")
    assert "this processor runs:" in adderctl("run", "model.onnx", "photos").err
    done = adderctl("doctor", "--json")
    assert (done.status, done.json["passed"]) == (1, False)
