"""The part of an adder layer that rounds its inputs and weights as the deployed model will."""

from typing import Any

import torch
from torch import Tensor, nn

from adder_runtime.levels import Levels

LEVELS_KEY = "levels"


class LowBitLayer(nn.Module):
    """`adder.low_bit.choose_levels` sets `levels`. Only a layer that has them adds a key to its state dict."""

    levels: Levels | None = None
    rounds_inputs = True

    def rounded(self, x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        """Both on the levels, if there are any. Gradients pass through the rounding as if it were not there."""
        return self.rounded_input(x), self.rounded_weight(weight)

    def rounded_input(self, x: Tensor) -> Tensor:
        if (levels := self.levels) is None:
            return x
        x = x.to(torch.promote_types(x.dtype, torch.float32)).clamp(float(levels.low), float(levels.high))
        if self.rounds_inputs:
            x.detach().copy_(levels.nearest(x.detach()))
        return x

    def rounded_weight(self, weight: Tensor) -> Tensor:
        """A weight outside the range stays there. It adds only a constant, and keeps the gradient it had in float."""
        if (levels := self.levels) is None:
            return weight
        nearest: Tensor = levels.low + levels.step * levels.weight_codes_of(weight.detach())
        return weight + (nearest - weight.clamp(float(levels.low), float(levels.high))).detach()

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self.levels is not None:
            destination[prefix + LEVELS_KEY] = torch.tensor(self.levels.numbers(), dtype=torch.float64)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        """The levels belong to the weights: new weights bring their own, or none."""
        errors = rest[-1]
        if (stored := state_dict.pop(prefix + LEVELS_KEY, None)) is not None:
            try:
                self.levels = Levels.parse(stored.tolist())
            except AttributeError, TypeError, ValueError:
                errors.append(f"{prefix}{LEVELS_KEY} is damaged")
        elif any(prefix + name in state_dict for name, _ in self.named_parameters()):
            self.levels = None
        super()._load_from_state_dict(state_dict, prefix, *rest)
