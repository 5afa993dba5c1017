"""Opening whatever the user names as a model: an ONNX file, a ready model or a checkpoint."""

from pathlib import Path
from typing import TYPE_CHECKING

import onnxruntime

from adder_runtime.errors import InputError
from adder_runtime.ready import is_checkpoint, resolve_model
from adder_runtime.scoring.own_metric import MetricFunction
from adder_runtime.session import Session
from adder_runtime.signature import Runnable
from adder_runtime.user_code import imported

if TYPE_CHECKING:
    from adder.models.resnet import Shortcut


def open_model(
    model: Path, threads: int | None = None, arch: str | None = None, shortcut: Shortcut | None = None
) -> Runnable:
    """A foreign checkpoint's network is inferred from its keys: a wrong guess shows in the score, and is not stored."""
    path = resolve_model(model)
    if not is_checkpoint(path):
        options = onnxruntime.SessionOptions()
        # Between runs, idle workers would spin on the cores that the reference and the decoder need.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        return Session(path, threads, options=options)
    import torch

    from adder.checkpoint import load_model
    from adder.runnable import TorchModel

    if threads:
        torch.set_num_threads(threads)
    return TorchModel(load_model(path, arch, shortcut, guess_arch=True), path)


def load_metric(reference: str | None) -> MetricFunction | None:
    if reference is None:
        return None
    if ":" not in reference:
        raise InputError(f"--metric names a function of yours, as in metrics.py:score, not {reference!r}")
    try:
        with imported(reference) as function:
            return function
    except Exception as error:  # the user's code can raise anything
        raise InputError(f"cannot import {reference}: {type(error).__name__}: {error}") from error
