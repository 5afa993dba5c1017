"""Opening a checkpoint for export."""

from pathlib import Path
from typing import TYPE_CHECKING

from adder_cli.models import open_model as open_classifier
from adder_runtime.metadata import ModelInfo

if TYPE_CHECKING:
    from adder.models.resnet import Shortcut
    from adder_cli.torch_classifier import TorchClassifier

__all__ = ["open_checkpoint", "open_classifier"]


def open_checkpoint(
    path: Path,
    threads: int | None = None,
    arch: str | None = None,
    shortcut: "Shortcut | None" = None,
) -> "TorchClassifier":
    import torch

    from adder.checkpoint import load_model
    from adder_cli.torch_classifier import TorchClassifier

    if threads:
        torch.set_num_threads(threads)
    loaded = load_model(path, arch, shortcut)
    info = ModelInfo(loaded.preprocess, loaded.class_names, provenance=loaded.provenance or None)
    return TorchClassifier(loaded.model, info, loaded.in_channels)
