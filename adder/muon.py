"""An optimizer with which AdderNets learn more in each epoch than with the paper's SGD.

`torch.optim.Muon` would not do: it takes only matrices, and computes in bfloat16, which many processors emulate.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad
from torch.optim.optimizer import Optimizer, ParamsT

from adder.adaptive_rate import adaptive_weights
from adder.errors import ArgumentError

# Jordan et al., 2024. Five rounds of this polynomial bring the singular values to between about 0.7 and 1.2.
QUINTIC = (3.4445, -4.7750, 2.0315)
ROUNDS = 5
BLOCK_CHANNELS = 64  # the cost for each weight grows with this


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
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                if weight in etas:
                    direction = _orthogonal(self._look_ahead(weight, weight.grad, momentum))
                    steady_rate = rate / (1 - momentum)
                    weight.mul_(1 - steady_rate * decay).sub_(direction, alpha=steady_rate * etas[weight])
                else:
                    weight.sub_(self._look_ahead(weight, weight.grad.add(weight, alpha=decay), momentum), alpha=rate)
        return loss

    def _look_ahead(self, weight: Tensor, gradient: Tensor, momentum: float) -> Tensor:
        state = self.state[weight]
        if not state:
            state["momentum_buffer"] = torch.zeros_like(weight)
        return gradient.add(state["momentum_buffer"].mul_(momentum).add_(gradient), alpha=momentum)


def _orthogonal(update: Tensor) -> Tensor:
    """Level the singular values of each block of output channels. The result has a mean square of 1."""
    rows = update.flatten(1).to(torch.promote_types(update.dtype, torch.float32))
    height, width = min(len(rows), BLOCK_CHANNELS), rows.shape[1]
    blocks = pad(rows, (0, 0, 0, -len(rows) % height)).reshape(-1, height, width)
    blocks = normalize(blocks.flatten(1)).view_as(blocks)
    blocks = blocks.mT if height > width else blocks
    first, third, fifth = QUINTIC
    for _ in range(ROUNDS):
        gram = blocks @ blocks.mT
        blocks = torch.baddbmm(blocks, torch.baddbmm(gram, gram, gram, beta=third, alpha=fifth), blocks, beta=first)
    rows = (blocks.mT if height > width else blocks).flatten(0, 1)[: len(rows)]
    return (normalize(rows.flatten(), dim=0) * math.sqrt(update.numel())).reshape(update.shape)
