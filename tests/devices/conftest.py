import os
import subprocess
from pathlib import Path

import onnxruntime
import pytest
from devices.fakes import Device, save_classifier

from adder_runtime import library_path
from adder_runtime.preprocess import PRESETS
from adder_runtime.toolchain import Toolkit
from adder_runtime.toolchain.builds import RUNNER, source_folder


@pytest.fixture(autouse=True)
def build_cache(request, monkeypatch):
    """Not the user's cache, but one that outlives the run, as the builds are slow."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(request.config.cache.mkdir("devices")))


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return save_classifier(tmp_path_factory.mktemp("model") / "model.onnx")


@pytest.fixture(scope="session")
def native_toolkit(tmp_path_factory):
    """The runner for this machine, with the libraries that are installed: a toolkit that takes a second to build."""
    package = Path(onnxruntime.__file__).parent
    runtime = next(package.glob("capi/libonnxruntime.so.*"), None)
    if runtime is None:
        pytest.skip("this ONNX Runtime package holds no C library for Linux")
    runner = tmp_path_factory.mktemp("runner") / RUNNER
    sources = sorted((source_folder() / "runner").glob("*.cc"))
    subprocess.run([os.environ.get("CXX", "c++"), "-std=c++17", *sources, "-o", runner, "-ldl"], check=True)
    return Toolkit(runner, Path(library_path()), runtime, (package / "LICENSE",))


@pytest.fixture
def device(tmp_path, monkeypatch):
    device = Device(tmp_path)
    monkeypatch.setenv("PATH", f"{device.client_bin}{os.pathsep}{os.environ['PATH']}")
    return device


@pytest.fixture(scope="session")
def ort_include():
    folder = os.environ.get("ADDERCTL_ORT_INCLUDE")
    if not folder:
        pytest.skip("ADDERCTL_ORT_INCLUDE does not name the folder of ONNX Runtime's headers")
    return Path(folder)


@pytest.fixture(scope="session")
def official(official_checkpoint, cifar10_train, tmp_path_factory):
    """The authors' ResNet-20 as files: "float", "int8", "int4", and "app", which is int8 and made for an app."""
    import torch

    from adder.checkpoint import load_model
    from adder_export import export, quantize

    folder, preset = tmp_path_factory.mktemp("official"), PRESETS["cifar10"]
    paths = {name: folder / f"{name}.onnx" for name in ("float", "int8", "int4", "app")}
    network, example = load_model(official_checkpoint, "resnet20").model, torch.zeros(1, 3, 32, 32)
    described = {"preprocess": preset.preprocess, "class_names": preset.class_names}
    export(network, example, paths["float"], **described)
    export(network, example, folder / "pixels.onnx", **described, input_format="uint8-nhwc", fallback=False)
    pixels = cifar10_train.pixels[:32]
    quantize(paths["float"], [preset.preprocess.normalize(pixels)], paths["int8"])
    quantize(paths["float"], [preset.preprocess.normalize(pixels)], paths["int4"], bits=4)
    quantize(folder / "pixels.onnx", [pixels], paths["app"])
    return paths
