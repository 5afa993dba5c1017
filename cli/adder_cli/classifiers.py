"""Opening whatever the user names as a model: an ONNX file, a ready model or a checkpoint."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import onnxruntime

from adder_runtime.classify import Classifier
from adder_runtime.metadata import ModelInfo
from adder_runtime.ready import is_checkpoint, resolve_model
from adder_runtime.session import Session
from adder_runtime.validation import check_comparable

if TYPE_CHECKING:
    from adder.models.resnet import Shortcut
    from adder_cli.torch_classifier import TorchClassifier


def open_classifier(
    model: Path, threads: int | None = None, arch: str | None = None, shortcut: "Shortcut | None" = None
) -> "Session | TorchClassifier":
    """A foreign checkpoint's network is inferred from its keys: a wrong guess shows in the score, and is not stored."""
    path = resolve_model(model)
    if is_checkpoint(path):
        return open_checkpoint(path, threads, arch, shortcut, guess_arch=True)
    options = onnxruntime.SessionOptions()
    # Between runs, idle workers would spin on the cores that the reference and the decoder need.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return Session(path, threads, options=options)


def open_checkpoint(
    path: Path,
    threads: int | None = None,
    arch: str | None = None,
    shortcut: "Shortcut | None" = None,
    *,
    guess_arch: bool = False,
) -> "TorchClassifier":
    import torch

    from adder.checkpoint import load_model
    from adder_cli.torch_classifier import TorchClassifier

    if threads:
        torch.set_num_threads(threads)
    loaded = load_model(path, arch, shortcut, guess_arch=guess_arch)
    info = ModelInfo(loaded.preprocess, loaded.class_names, provenance=loaded.provenance or None)
    return TorchClassifier(loaded.model, info, loaded.in_channels)


def as_reference(reference: Classifier, model: Classifier, notify: Callable[[str], None]) -> Classifier:
    """`reference`, ready to take the same batches as `model`."""
    if reference.info.preprocess is None:
        notify("The reference does not say how to prepare its pictures, so it gets them as the model does.")
        reference.info = replace(reference.info, preprocess=model.info.preprocess)
    check_comparable(model, reference)
    return reference
