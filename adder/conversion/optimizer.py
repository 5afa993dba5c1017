"""The optimizer that fine-tunes pretrained and converted networks."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.optim.optimizer import Optimizer

from adder.conversion.modules import ChannelScale, Converted

MOMENTUM, SMOOTHING = 0.9, 0.99
MARGIN = 0.2  # the sum of steps that first turns a sign over


class RelativeAdam(Optimizer):
    """Adam whose rate is a share of each parameter's size, since pretrained channels differ a thousandfold in scale.

    The weights of a converted layer stay on their two values. Their steps add up until they cross to the other.
    """

    def __init__(self, model: nn.Module, lr: float, weight_decay: float = 0) -> None:
        super().__init__(
            [parameter for parameter in model.parameters() if parameter.requires_grad],
            {"lr": lr, "weight_decay": weight_decay},
        )
        for module in model.modules():
            for parameter in module.parameters(recurse=False):
                if parameter.requires_grad:
                    zeros = torch.zeros_like(parameter)
                    unit = _unit(module, parameter.detach())
                    self.state[parameter] = {"steps": 0, "mean": zeros, "square": zeros.clone(), "unit": unit}
        for module in model.modules():
            if isinstance(module, ChannelScale) and module.weight.requires_grad:
                self.state[module.weight]["floor"] = module.weight.detach() / 100  # only a positive factor fuses
            if isinstance(module, Converted) and module.adder.weight.requires_grad:
                weight = module.adder.weight.detach()
                self.state[module.adder.weight] |= {
                    "votes": weight.sign() * MARGIN,
                    "ends": torch.stack(weight.aminmax()),
                }

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        (group,) = self.param_groups
        for parameter in group["params"]:
            if parameter.grad is None:
                continue
            state = self.state[parameter]
            state["steps"] += 1
            mean = state["mean"].lerp_(parameter.grad, 1 - MOMENTUM)
            square = state["square"].mul_(SMOOTHING).addcmul_(parameter.grad, parameter.grad, value=1 - SMOOTHING)
            rate = group["lr"] * (1 - SMOOTHING ** state["steps"]) ** 0.5 / (1 - MOMENTUM ** state["steps"])
            size = square.sqrt().add_(1e-10)
            if "votes" in state:
                votes = state["votes"].addcdiv_(mean, size, value=-rate).clamp_(-MARGIN, MARGIN)
                low, high = state["ends"]
                torch.where(votes > 0, high, low, out=parameter)
            else:
                parameter.mul_(1 - group["lr"] * group["weight_decay"]).addcdiv_(
                    mean * state["unit"], size, value=-rate
                )
                if "floor" in state:
                    parameter.clamp_(min=state["floor"])
        return loss


def _unit(module: Any, parameter: Tensor) -> Tensor:
    if isinstance(module, _BatchNorm) and module.bias is not None:
        return torch.hypot(module.weight.detach(), module.bias.detach())
    if isinstance(module, ChannelScale):
        return parameter.abs()
    if parameter.dim() < 2:
        return parameter.square().mean().sqrt().clamp(min=0.1)
    squares = parameter.square().reshape(*parameter.shape[:2], -1).mean(2)
    sizes = squares.mean(1, keepdim=True) * squares.mean(0) / (squares.mean() + 1e-30)
    return sizes.sqrt().reshape(*sizes.shape, *[1] * (parameter.dim() - 2))
