"""What is installed here, and what this machine can have."""

import platform
from importlib import metadata

from adder_runtime.errors import InputError

# By import name, with the name that pip knows.
TRAIN_EXTRA = {
    "torch": "torch",
    "onnx": "onnx",
    "onnx_ir": "onnx-ir",
    "onnxscript": "onnxscript",
    "matplotlib": "matplotlib",
    "safetensors": "safetensors",
    "sklearn": "scikit-learn",
    "timm": "timm",
}


def package_version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def describe_platform() -> str:
    return f"{platform.system()} {platform.machine()}, Python {platform.python_version()}"


def require_supported_host() -> None:
    if platform.system() == "Windows":
        raise InputError("adderctl does not run on Windows itself: install it in WSL (wsl --install), which is Linux")


def train_extra_advice() -> str:
    if (platform.system(), platform.machine()) == ("Darwin", "x86_64"):
        return (
            "PyTorch has no current release for Intel Macs: train and export on Linux or Apple silicon (with an arm64 "
            "Python). run, validate, bench and bundle work here."
        )
    return "In adderctl's source folder, run: pip install '.[train]'"
