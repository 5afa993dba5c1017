"""A PyTorch module behind the interface of a Session, so that the same code scores both."""

import inspect
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from adder.checkpoint import Checkpoint
from adder_runtime.errors import InputError
from adder_runtime.metadata import ModelInfo
from adder_runtime.signature import Runnable, TensorSpec


class TorchModel(Runnable):
    """The inputs are the required arguments of `forward`. The outputs are known once the module has run.

    `input_shapes` has one sample's shape for each input, if the network was trained on raw tensors.
    """

    def __init__(self, checkpoint: Checkpoint, path: Path) -> None:
        self.module, self.channels, self.path = checkpoint.model, checkpoint.in_channels, path
        self.info = ModelInfo(checkpoint.preprocess, checkpoint.class_names, provenance=checkpoint.provenance or None)
        self.input_shapes: list[list[int]] = checkpoint.provenance.get("input_shapes") or []
        arguments = inspect.signature(self.module.forward).parameters.values()
        names = [one.name for one in arguments if one.default is one.empty and one.kind < one.VAR_POSITIONAL]
        shapes = self.input_shapes or [[]] * (len(names) or 1)
        names = names if len(names) == len(shapes) else [f"input{place + 1}" for place in range(len(shapes))]
        self.inputs = tuple(
            TensorSpec(name, np.dtype("float32"), (None, *shape)) for name, shape in zip(names, shapes, strict=True)
        )
        self.outputs = (TensorSpec("output", None, ()),)

    def run_all(self, *inputs: NDArray[Any]) -> list[NDArray[Any]]:
        try:
            with torch.inference_mode():
                outputs = dict(_named_tensors("output", self.module(*map(torch.tensor, inputs))))
        except (RuntimeError, ValueError, TypeError) as error:
            shapes = " and ".join("x".join(map(str, x.shape[1:])) for x in inputs)
            raise InputError(
                f"the network in {self.path}, which takes {self.channels} channels, fails on {shapes}: {error}"
            ) from error
        self.outputs = tuple(TensorSpec(name, None, ()) for name in outputs)
        return [output.numpy() for output in outputs.values()]


def _named_tensors(name: str, value: object) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(value, torch.Tensor):
        yield name, value
    elif isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _named_tensors(f"{name}.{key}", item)
