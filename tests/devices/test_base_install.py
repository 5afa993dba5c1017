"""A bundle's wheel in a fresh environment, as on a Pi: no torch, no onnx, and nothing of this checkout."""

import json
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from adder_runtime.bundle import write_bundle
from adder_runtime.toolchain import tools

pytestmark = pytest.mark.devices


def test_the_base_install_runs_models(official, cifar10_test, tmp_path):
    environment, bundle = tmp_path / "venv", tmp_path / "bundle"
    write_bundle(official["int8"], f"linux-{platform.machine()}", bundle)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
    pip = [sys.executable, "-m", "pip", "--python", environment / "bin/python"]
    subprocess.run([*pip, "install", "--quiet", "--no-compile", *bundle.glob("*.whl")], check=True)
    (packages,) = environment.glob("lib/*/site-packages")
    assert not {"torch", "onnx", "onnxscript"} & {path.name for path in packages.iterdir()}

    def adderctl(*arguments, status=0):
        result = subprocess.run(
            [environment / "bin/adderctl", *arguments], cwd=tmp_path, capture_output=True, text=True
        )
        assert result.returncode == status, result.stderr
        return result

    model = official["int8"]
    cifar10_test.picture(0).save(tmp_path / "cat.png")
    np.savez(tmp_path / "data.npz", x_test=cifar10_test.pixels[:200], y_test=cifar10_test.labels[:200])
    assert json.loads(adderctl("run", model, "cat.png", "--json").stdout)["predictions"][0]["label"] == "cat"
    assert json.loads(adderctl("validate", model, "--data", "data.npz", "--json").stdout)["top1"] > 85
    benched = adderctl("bench", model, "--seconds", "0.05")
    assert "QAdderConv" in benched.stdout
    assert "train extra" in benched.stderr
    assert (
        "train extra" in adderctl("quantize", official["float"], "--data", "data.npz", "-o", "q.onnx", status=2).stderr
    )
    assert "devices extra" in adderctl("bundle", model, "-o", "out", status=2).stderr
    assert "self-test" in adderctl("doctor").stdout

    # Lending it the compiler spares a 400 MB install. The sources that it builds from are its own.
    (packages / "ziglang").symlink_to(Path(tools.require("zig")).parent)
    for name in ("cmake", "ninja"):
        (environment / "bin" / name).symlink_to(tools.require(name))
    assert "libadderctl.so" in json.loads(adderctl("bundle", model, "-o", "out", "--json").stdout)["files"]
