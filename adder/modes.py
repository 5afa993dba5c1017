"""Handling a user's model without changing it."""

import contextlib
from collections.abc import Iterator

import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel


@contextlib.contextmanager
def in_eval_mode(model: nn.Module) -> Iterator[None]:
    """Afterwards each module is in the mode that it had, whatever the block did to it."""
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        yield
    finally:
        for module, training in modes.items():
            module.training = training


def unwrapped(model: nn.Module) -> nn.Module:
    """The model inside `AveragedModel`, `torch.compile`, `DataParallel` and `DistributedDataParallel`."""
    if isinstance(model, AveragedModel | nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        return unwrapped(model.module)
    inner = model._modules.get("_orig_mod")
    return model if inner is None else unwrapped(inner)
