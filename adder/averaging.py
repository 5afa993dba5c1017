"""Keeping the running means of PyTorch's `AveragedModel` in step with its adder layers.

Averaged weights give other constants than the trained ones, by many deviations, and so does the average of the running
means. PyTorch has no hook for an update of the average, so importing this module wraps that method.
"""

import functools
from typing import Any

from torch import nn
from torch.optim.swa_utils import AveragedModel

from adder.adaptive_rate import AdderLayer
from adder.modes import unwrapped

_update_parameters = AveragedModel.update_parameters


@functools.wraps(_update_parameters)
def _update_with_running_means(self: AveragedModel, model: nn.Module, *arguments: Any, **named: Any) -> None:
    layers = [module for module in model.modules() if isinstance(module, AdderLayer)]
    for layer in layers:
        layer._drift.catch_up(layer)
    _update_parameters(self, model, *arguments, **named)
    if not layers:
        return
    averaged = dict(unwrapped(self).named_modules())
    copies = {module: averaged[name] for name, module in unwrapped(model).named_modules() if name in averaged}
    for norm in {norm for layer in layers for norm in layer._drift.running_means()} & copies.keys():
        copies[norm].get_buffer("running_mean").copy_(norm.get_buffer("running_mean"))
    for layer in layers:
        layer._drift.move_copies(layer, copies)


AveragedModel.update_parameters = _update_with_running_means  # type: ignore[method-assign]
