"""Run AdderNets with ONNX Runtime. Never imports torch, and imports the rest only when it is used."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

from adder_runtime.errors import CheckError, InputError
from adder_runtime.library import library_path

if TYPE_CHECKING:
    from adder_runtime.classifier import Classifier
    from adder_runtime.data import open_dataset
    from adder_runtime.metadata import ModelInfo
    from adder_runtime.preprocess import Preprocess
    from adder_runtime.session import Session

__all__ = [
    "CheckError",
    "Classifier",
    "InputError",
    "ModelInfo",
    "Preprocess",
    "Session",
    "library_path",
    "open_dataset",
]

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or ONNX Runtime reports its use over the network

_MODULES = {
    "Classifier": "classifier",
    "ModelInfo": "metadata",
    "Preprocess": "preprocess",
    "Session": "session",
    "open_dataset": "data",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
