"""Measuring batch-norm statistics afresh."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from adder.errors import ArgumentError
from adder.inputs import model_inputs
from adder.modes import in_eval_mode, unwrapped


@torch.no_grad()
def refresh_batch_norm(model: nn.Module, batches: Iterable[Any]) -> None:
    """Replace the model's running statistics with those of `batches`, which may gain a little accuracy.

    Pass about 2,000 training images, augmented as in training. A batch is a tensor, or a list or a dict that holds
    one, as a DataLoader yields.
    """
    model = unwrapped(model)
    norms = [module for module in model.modules() if isinstance(module, _BatchNorm) and module.track_running_stats]
    if not norms:
        return
    before = [(norm, norm.momentum, deepcopy(norm.state_dict())) for norm in norms]
    try:
        with in_eval_mode(model):
            _measure(model, norms, [batches] if isinstance(batches, Tensor | Mapping) else batches)
    except BaseException:
        for norm, _, state in before:
            norm.load_state_dict(state)
        raise
    finally:
        for norm, momentum, _ in before:
            norm.momentum = momentum


def _measure(model: nn.Module, norms: list[_BatchNorm], batches: Iterable[Any]) -> None:
    device = next(norms[0].buffers()).device
    seen = 0
    for batch in batches:
        arguments, named = model_inputs(model, batch, device)
        samples = len([*arguments, *named.values()][0])
        if not samples:
            continue
        for norm in norms:
            norm.training = True
            norm.momentum = samples / (seen + samples)  # a mean over all samples so far
        seen += samples
        try:
            model(*arguments, **named)
        except (ValueError, TypeError) as error:
            raise ArgumentError(f"the model does not run on a batch given to refresh_batch_norm: {error}") from error
    if not seen:
        raise ArgumentError("refresh_batch_norm got no batches")
