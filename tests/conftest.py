"""Fixtures for the whole suite."""

import functools
import gc
import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from adder_cli.main import main
from adder_runtime.data import ArrayDataset
from adder_runtime.preprocess import PRESETS


def pytest_collection_finish():
    """Spare the suite what a single command pays only once."""
    gc.freeze()  # every full collection would walk through all that PyTorch imported
    gc.set_threshold(20_000)
    if "adder_export" in sys.modules:  # half of a small export goes to listing PyTorch's operators
        from torch._export import utils
        from torch.onnx._internal.exporter._registration import ONNXRegistry

        ONNXRegistry.from_torchlib = staticmethod(functools.cache(ONNXRegistry.from_torchlib))
        utils._materialize_cpp_cia_ops = functools.cache(utils._materialize_cpp_cia_ops)


@pytest.fixture(autouse=True, scope="session")
def no_downloads(tmp_path_factory):
    """No test touches the user's cache, and a download that no test has set up fails before it connects."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ADDERCTL_DATA", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("ADDERCTL_MIRROR", "nowhere:")
        yield


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("ADDERCTL_TEST_DATA")
    if not folder:
        pytest.skip("ADDERCTL_TEST_DATA does not name the folder of real data")
    return Path(folder)


@pytest.fixture(scope="session")
def official_checkpoint(real_data):
    return real_data / "checkpoints" / "ResNet20-AdderNet.pth"


@pytest.fixture(scope="session")
def cifar10_test(real_data):
    return read_mosaic(real_data, "test_batch", "test")


@pytest.fixture(scope="session")
def cifar10_train(real_data):
    """The first 10,000 training images."""
    return read_mosaic(real_data, "data_batch_1", "train")


def read_mosaic(real_data, name, split):
    with Image.open(real_data / "cifar10" / f"{name}.webp") as mosaic:
        pixels = np.asarray(mosaic.convert("RGB")).reshape(100, 32, 100, 32, 3).swapaxes(1, 2).reshape(-1, 32, 32, 3)
    labels = np.array(list((real_data / "cifar10" / f"{name}.labels").read_text().strip())).astype(np.int64)
    names = PRESETS["cifar10"].class_names
    return ArrayDataset(pixels=pixels, labels=labels, class_names=names, kind="cifar10", split=split)


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def adderctl(capfd):
    """Run a command in this process. An exception that the user would see as a traceback fails the test."""

    def run(*arguments):
        capfd.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Outcome(stop.value.code or 0, *capfd.readouterr())

    return run
