"""Pretrained networks, which timm provides with their weights and their preprocessing. It is imported on first use."""

import difflib
from importlib import import_module
from typing import Any

from torch import nn

from adder_runtime.class_lists import IMAGENET
from adder_runtime.errors import InputError
from adder_runtime.installation import package_version
from adder_runtime.preprocess import Preprocess

PREFIX = "timm/"  # sets timm's resnet18 apart from the registry's


def is_timm(arch: str) -> bool:
    return arch.startswith(PREFIX)


def timm_arch(name: str) -> str:
    """The full name of a model that has pretrained weights, such as timm/resnet18.a1_in1k for resnet18."""
    timm = _timm()
    name = name.removeprefix("hf-hub:").removeprefix("hf_hub:").removeprefix(PREFIX)
    known = timm.list_models(pretrained=True)
    if timm.is_model(name) and "." not in name:
        name = f"{name}.{timm.get_pretrained_cfg(name).tag}".removesuffix(".None")
    if name not in known:
        close = difflib.get_close_matches(name, known, 3)
        advice = f"; did you mean {' or '.join(close)}?" if close else ""
        raise InputError(f"{name} is neither a file nor a pretrained model of timm {timm.__version__}{advice}")
    return PREFIX + name


def build(arch: str, num_classes: int | None, in_channels: int | None) -> nn.Module:
    """With fresh weights and no download."""
    timm, name = _timm(), arch.removeprefix(PREFIX)
    # timm also takes addresses and folders, which a checkpoint must not be able to name.
    if name not in timm.list_models(pretrained=True):
        raise InputError(f"timm {timm.__version__} has no model {name}: upgrade timm")
    model: nn.Module = timm.create_model(name, num_classes=num_classes, in_chans=in_channels)
    return model


def download(arch: str) -> tuple[nn.Module, Preprocess, tuple[str, ...] | None]:
    """The pretrained model, how it takes pictures, and its classes if they are ImageNet's."""
    timm, name = _timm(), arch.removeprefix(PREFIX)
    # The hub's client asks the network even about a file that it has, and stops if a proxy fails.
    repository = timm.get_pretrained_cfg(name).hf_hub_id
    cached = repository and import_module("huggingface_hub").try_to_load_from_cache(repository, "model.safetensors")
    overlay = {"file": cached, "custom_load": False} if isinstance(cached, str) else None
    try:
        model = timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay)
    except Exception as error:  # each HTTP library under the hub's client has errors of its own
        raise InputError(
            f"cannot download the weights of {name} from the Hugging Face Hub ({type(error).__name__}: {error})\n"
            "They are cached after one download, so connect once, or copy ~/.cache/huggingface from another machine. "
            "With no network, start from a checkpoint with --from, or train from scratch with --arch resnet20"
        ) from error
    config = timm.data.resolve_model_data_config(model)
    preprocess = Preprocess(config["mean"], config["std"], config["input_size"][1:], min(config["crop_pct"], 1))
    return model.eval(), preprocess, IMAGENET if model.num_classes == len(IMAGENET) else None


def has_fixed_size(arch: str) -> bool:
    return bool(_timm().get_pretrained_cfg(arch.removeprefix(PREFIX)).fixed_input_size)


def _timm() -> Any:
    try:
        return import_module("timm")
    except (ImportError, RuntimeError, AttributeError, OSError) as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "timm":
            raise InputError("pretrained networks need timm, which the train extra has: pip install timm") from error
        torch, torchvision = (package_version(name) or "(not installed)" for name in ("torch", "torchvision"))
        raise InputError(
            f"timm cannot be imported ({error}). It needs torchvision, and torchvision {torchvision} does not work "
            f"with torch {torch}.\nInstall the two as a pair, with pip install --upgrade --force-reinstall torch "
            "torchvision, or train from scratch with --arch resnet20"
        ) from error
