"""What adder layers need around each optimizer step. Global optimizer hooks do it, so it reaches any training loop.

Before the step comes the paper's adaptive rate: an adder weight's gradient is rescaled to eta * sqrt(numel). Rescaling
inside the backward pass instead would cancel a loss scaler's factor, and normalise each micro-batch and each process's
shard on its own. After the step, batch norm's running mean follows the weights: see `adder.drift`.
"""

import inspect
import math
import weakref
from collections.abc import Iterable, Iterator
from typing import Any, Self

import torch
from torch import nn
from torch.optim import LBFGS, Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from adder.drift import Drift
from adder.errors import ArgumentError
from adder.low_bit_layer import LowBitLayer

DEFAULT_ETA = 0.2


class AdderLayer(LowBitLayer):
    """Base of the adder layers. `eta` sets the adaptive rate, and None turns it off."""

    eta: float | None
    fast_gradient = False  # see `adder.use_fast_gradient`
    moves_running_mean = True  # a loop that refreshes batch norm anyway can save the time
    _drift: Drift

    def _join_updates(self, eta: float | None) -> None:
        if eta is not None and not 0 < eta < math.inf:
            raise ArgumentError(f"eta must be positive or None, not {eta}")
        self.eta, self._drift = eta, Drift()
        _layers.add(self)

    def train(self, mode: bool = True) -> Self:
        self._drift.catch_up(self)
        return super().train(mode)

    def _save_to_state_dict(self, *arguments: Any, **named: Any) -> None:
        self._drift.catch_up(self)
        super()._save_to_state_dict(*arguments, **named)

    def __getstate__(self) -> dict[str, Any]:
        self._drift.catch_up(self)
        return super().__getstate__()  # type: ignore[no-any-return, no-untyped-call]

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._join_updates(self.eta)  # copies and unpickled layers skip __init__


# Layers are tracked, not parameters: a tag on a parameter is lost in a copy or when a state dict is assigned.
_layers: weakref.WeakSet[AdderLayer] = weakref.WeakSet()


def adaptive_weights(layers: Iterable[AdderLayer] = _layers) -> Iterator[tuple[nn.Parameter, float]]:
    """Each weight, of any model, that takes the adaptive rate, with its eta."""
    for layer in list(layers):
        if layer.eta is not None:
            # Not `layer.weight`, which pruning or a parametrization turns into a derived tensor.
            yield from ((weight, layer.eta) for weight in layer.parameters() if weight.dim() >= 2)


def _owned(optimizer: Optimizer) -> set[int]:
    return {id(parameter) for group in optimizer.param_groups for parameter in group["params"]}


def _stepped_layers(optimizer: Optimizer) -> list[AdderLayer]:
    owned = _owned(optimizer) if _layers else set()
    return [layer for layer in list(_layers) if any(id(p) in owned and p.grad is not None for p in layer.parameters())]


def _searches_a_line(optimizer: Optimizer) -> bool:
    """Such an optimizer compares gradients with losses, so it needs their true size, and a closure."""
    closure = inspect.signature(type(optimizer).step).parameters.get("closure")
    return isinstance(optimizer, LBFGS) or (closure is not None and closure.default is closure.empty)


def _rescale_gradients(optimizer: Optimizer, layers: list[AdderLayer]) -> None:
    owned = _owned(optimizer)
    # A fused optimizer divides by the loss scale after this hook.
    loss_scale = getattr(optimizer, "grad_scale", None)
    for weight, eta in adaptive_weights(layers):
        if weight.grad is None or id(weight) not in owned:
            continue
        precision = torch.promote_types(weight.dtype, torch.float32)
        norm = torch.linalg.vector_norm(weight.grad, dtype=precision).clamp(min=1e-12)
        factor = eta * math.sqrt(weight.numel()) / norm
        weight.grad.mul_(factor if loss_scale is None else factor * loss_scale.to(factor.device))


@torch.no_grad()
def _with_gradients(optimizer: Optimizer) -> None:
    layers = _stepped_layers(optimizer)
    if layers and not _searches_a_line(optimizer):
        _rescale_gradients(optimizer, layers)
    for layer in layers:
        layer._drift.has_optimizer = True
        layer._drift.before_update(layer)


@torch.no_grad()
def _after_step(optimizer: Optimizer, *_: object) -> None:
    for layer in _stepped_layers(optimizer):
        layer._drift.catch_up(layer)


def _before_step(
    optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
    if not _layers:
        return None
    positional = len(args) > 1  # args[0] is the optimizer
    closure = args[1] if positional else kwargs.get("closure")
    if not callable(closure):
        _with_gradients(optimizer)
        return None
    calls = 0

    def wrapped_closure() -> Any:
        nonlocal calls
        if calls:  # the optimizer has moved the weights since the last call
            _after_step(optimizer)
        calls += 1
        loss = closure()
        _with_gradients(optimizer)
        return loss

    if positional:
        return (args[0], wrapped_closure, *args[2:]), kwargs
    return args, {**kwargs, "closure": wrapped_closure}


register_optimizer_step_pre_hook(_before_step)
register_optimizer_step_post_hook(_after_step)
