"""The paper's adaptive rate: before each optimizer step, an adder weight's gradient is rescaled to eta * sqrt(numel).

A global optimizer hook does it, so it reaches any training loop. Rescaling inside the backward pass instead would
cancel a loss scaler's factor, and normalise each micro-batch and each process's shard on its own.
"""

import math
import weakref
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook

from adder_runtime.levels import Levels

DEFAULT_ETA = 0.2


class AdderLayer(nn.Module):
    """Base of the adder layers. `eta` sets the adaptive rate, and None turns it off."""

    eta: float | None
    levels: Levels | None = None  # see `adder.low_bit`
    rounds_inputs = True

    def _adapt_rate(self, eta: float | None) -> None:
        if eta is not None and not 0 < eta < math.inf:
            raise ValueError(f"eta must be positive or None, not {eta}")
        self.eta = eta
        _layers.add(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        _layers.add(self)  # copies and unpickled layers skip __init__


# Layers are tracked, not parameters: a tag on a parameter is lost in a copy or when a state dict is assigned.
_layers: weakref.WeakSet[AdderLayer] = weakref.WeakSet()


def adaptive_weights() -> Iterator[tuple[nn.Parameter, float]]:
    """Each weight, of any model, that takes the adaptive rate, with its eta."""
    for layer in list(_layers):
        if layer.eta is not None:
            # Not `layer.weight`, which pruning or a parametrization turns into a derived tensor.
            yield from ((weight, layer.eta) for weight in layer.parameters() if weight.dim() >= 2)


@torch.no_grad()
def _rescale_gradients(optimizer: Optimizer) -> None:
    owned = {id(parameter) for group in optimizer.param_groups for parameter in group["params"]}
    # A fused optimizer divides by the loss scale after this hook.
    loss_scale = getattr(optimizer, "grad_scale", None)
    for weight, eta in adaptive_weights():
        if weight.grad is None or id(weight) not in owned:
            continue
        precision = torch.promote_types(weight.dtype, torch.float32)
        norm = torch.linalg.vector_norm(weight.grad, dtype=precision).clamp(min=1e-12)
        factor = eta * math.sqrt(weight.numel()) / norm
        weight.grad.mul_(factor if loss_scale is None else factor * loss_scale.to(factor.device))


def _before_step(
    optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
    if not _layers:
        return None
    positional = len(args) > 1  # args[0] is the optimizer
    closure = args[1] if positional else kwargs.get("closure")
    if not callable(closure):
        _rescale_gradients(optimizer)
        return None

    def rescaling_closure() -> Any:
        loss = closure()
        _rescale_gradients(optimizer)
        return loss

    if positional:
        return (args[0], rescaling_closure, *args[2:]), kwargs
    return args, {**kwargs, "closure": rescaling_closure}


register_optimizer_step_pre_hook(_before_step)
