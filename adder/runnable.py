"""A PyTorch module behind the interface of a Session, so that the same code scores both."""

import inspect
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from adder_runtime.errors import InputError
from adder_runtime.metadata import ModelInfo
from adder_runtime.signature import Runnable, TensorSpec


class TorchModel(Runnable):
    """The inputs are the required arguments of `forward`. The outputs are known once the module has run."""

    def __init__(self, module: torch.nn.Module, info: ModelInfo, path: Path) -> None:
        self.module, self.info, self.path = module, info, path
        arguments = inspect.signature(module.forward).parameters.values()
        names = [one.name for one in arguments if one.default is one.empty and one.kind < one.VAR_POSITIONAL]
        shapes = (info.provenance or {}).get("input_shapes") or [()] * len(names or ["input"])
        self.inputs = tuple(
            TensorSpec(name, np.dtype("float32"), (None, *shape))
            for name, shape in zip(names or ["input"], shapes, strict=False)
        )
        self.outputs = (TensorSpec("output", None, ()),)

    def run_all(self, *inputs: NDArray[Any]) -> list[NDArray[Any]]:
        try:
            with torch.inference_mode():
                outputs = dict(_named_tensors("output", self.module(*map(torch.tensor, inputs))))
        except (RuntimeError, ValueError, TypeError) as error:
            shapes = " and ".join("x".join(map(str, x.shape[1:])) for x in inputs)
            raise InputError(f"the network in {self.path} fails on {shapes}: {error}") from error
        self.outputs = tuple(TensorSpec(name, None, ()) for name in outputs)
        return [output.numpy() for output in outputs.values()]


def _named_tensors(name: str, value: object) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(value, torch.Tensor):
        yield name, value
    elif isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _named_tensors(f"{name}.{key}", item)
