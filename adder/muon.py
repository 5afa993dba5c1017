"""An optimizer with which AdderNets learn more in each epoch than with the paper's SGD.

`torch.optim.Muon` would not do: it takes only matrices, and computes in bfloat16, which many processors emulate.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, ParamsT

from adder.adaptive_rate import adaptive_weights
from adder.errors import ArgumentError
from adder.orthogonal import orthogonal


class Muon(Optimizer):
    """Nesterov SGD in which each adder weight's step is made orthogonal, so that no few directions dominate it.

    The arguments mean what they do for SGD: a step, and its decay, are as long as SGD's under a steady gradient.
    """

    def __init__(self, params: ParamsT, lr: float = 0.1, momentum: float = 0.9, weight_decay: float = 0) -> None:
        try:
            super().__init__(params, {"lr": lr, "momentum": momentum, "weight_decay": weight_decay})
        except ValueError as error:
            raise ArgumentError(str(error)) from error

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        settings = self.defaults | param_group
        if not (settings["lr"] >= 0 and 0 <= settings["momentum"] < 1 and settings["weight_decay"] >= 0):
            raise ArgumentError("lr and weight_decay must be 0 or more, and momentum from 0 to under 1")
        super().add_param_group(param_group)

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        etas = dict(adaptive_weights())
        for group in self.param_groups:
            rate, momentum, decay = group["lr"], group["momentum"], group["weight_decay"]
            steps = {}
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                if weight in etas:
                    steps[weight] = self._look_ahead(weight, weight.grad, momentum)
                else:
                    weight.sub_(self._look_ahead(weight, weight.grad.add(weight, alpha=decay), momentum), alpha=rate)
            steady_rate = rate / (1 - momentum)
            directions = orthogonal(list(steps.values()), [-steady_rate * etas[weight] for weight in steps])
            for weight, direction in zip(steps, directions, strict=True):
                torch.add(direction, weight, alpha=1 - steady_rate * decay, out=weight)
        return loss

    def _look_ahead(self, weight: Tensor, gradient: Tensor, momentum: float) -> Tensor:
        """Nesterov's step, written over `gradient`, as PyTorch's SGD does on a GPU."""
        state = self.state[weight]
        if not state:
            state["momentum_buffer"] = torch.zeros_like(weight)
        velocity = state["momentum_buffer"]
        return gradient.add_(torch.add(gradient, velocity, alpha=momentum, out=velocity), alpha=momentum)
