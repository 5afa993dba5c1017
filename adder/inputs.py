"""Finding a model's inputs in a batch, as a data loader yields it."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from adder.errors import ArgumentError

_USUAL_KEYS = ("image", "images", "img", "imgs", "pixel_values", "input", "inputs", "input_values", "x", "data")


def model_inputs(model: nn.Module, batch: Any, device: torch.device) -> tuple[list[Tensor], dict[str, Tensor]]:
    """The positional and named arguments for `model`. Labels, and whatever else the batch holds, are left out."""
    parameters = inspect.signature(model.forward).parameters.values()
    required = [p.name for p in parameters if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    if isinstance(batch, Mapping):
        if required and all(name in batch for name in required):
            return [], {name: _tensor(batch[name], device) for name in required}
        if len(required) > 1:
            raise ArgumentError(f"the model takes {', '.join(required)}, and a batch has {', '.join(map(str, batch))}")
        return [_tensor(batch[_input_key(batch)], device)], {}
    if isinstance(batch, list | tuple) and batch:
        if isinstance(batch[0], Mapping | list | tuple):
            return model_inputs(model, batch[0], device)
        return [_tensor(part, device) for part in batch[: max(1, len(required))]], {}
    return [_tensor(batch, device)], {}


def _input_key(batch: Mapping[Any, Any]) -> Any:
    arrays = [key for key, value in batch.items() if isinstance(value, Tensor | np.ndarray) and value.ndim > 1]
    keys = [key for key in arrays if str(key).lower() in _USUAL_KEYS] or arrays
    if len(keys) != 1:
        raise ArgumentError(
            f"cannot tell which of {', '.join(map(str, keys or batch))} in a batch is the model's input: "
            "pass batches that hold the input alone"
        )
    return keys[0]


def _tensor(value: Any, device: torch.device) -> Tensor:
    if not isinstance(value, Tensor | np.ndarray):
        raise ArgumentError(f"a batch must be a tensor, or a list or dict that holds one, not a {type(value).__name__}")
    return torch.as_tensor(value, device=device)
