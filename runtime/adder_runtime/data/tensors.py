"""Raw tensors, which go into a model as they are: sound, sensor readings, or pictures that are already prepared."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from adder_runtime.data.samples import BATCH_VALUES, Digests, Indices, Labels, Rows, Samples, digest, in_batches
from adder_runtime.errors import InputError
from adder_runtime.signature import Arrays, Runnable, TensorSpec


@dataclass(frozen=True, eq=False, kw_only=True)
class TensorDataset(Samples):
    """`names` lists the inputs in order. Each is in `inputs` or, if it is the same for all samples, in `constants`."""

    names: tuple[str, ...]
    inputs: Mapping[str, Rows]
    constants: Mapping[str, NDArray[Any]] = field(default_factory=dict)

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """Of one sample, for each input."""
        return [rows.shape for rows in self.inputs.values()]

    @property
    def sizes(self) -> str:
        return " and ".join("x".join(map(str, shape)) or "1" for shape in self.shapes)

    def tensors(self, indices: Indices) -> dict[str, NDArray[Any]]:
        tensors = {name: rows.read(indices) for name, rows in self.inputs.items()}
        for name, values in tensors.items():
            if values.dtype.kind == "f" and not (finite := np.isfinite(values).reshape(len(values), -1).all(1)).all():
                where = self.describe(indices[int(finite.argmin())])
                raise InputError(f"sample {where} of {self.source} holds NaN or infinity, in {name}")
        return {name: tensors[name] if name in tensors else self.constants[name] for name in self.names}

    def feeds(self, indices: Indices, models: Sequence[Runnable]) -> list[Arrays]:
        tensors = self.tensors(indices)
        return [self._feed(tensors, model) for model in models]

    def batch_size(self, model: Runnable | None = None) -> int:
        return min(max(BATCH_VALUES // sum(map(math.prod, self.shapes)), 1), 256)

    def digests(self) -> Digests:
        batches = (self.tensors(chosen) for chosen in in_batches(range(len(self)), self.batch_size()))
        samples = (
            row for batch in batches for row in zip(*(batch[name].astype("<f4") for name in self.inputs), strict=True)
        )
        return np.fromiter((digest(*sample) for sample in samples), np.uint64, len(self))

    def picture(self, index: int) -> Image.Image:
        return self.pictures([index])[0]

    def pictures(self, indices: Indices) -> list[Image.Image]:
        """Heat maps of the first input, from black at its lowest value to white at its highest."""
        maps = (np.atleast_1d(one).astype(np.float32) for one in next(iter(self.inputs.values())).read(indices))
        scaled = ((one - one.min()) * (255 / (np.ptp(one) or 1)) for one in maps)
        return [Image.fromarray(one.reshape(-1, one.shape[-1]).astype(np.uint8)) for one in scaled]

    def _inputs_of(self, chosen: Labels) -> dict[str, Any]:
        return {"inputs": {name: rows.subset(chosen) for name, rows in self.inputs.items()}}

    def _feed(self, tensors: Mapping[str, NDArray[Any]], model: Runnable) -> Arrays:
        """By name, or in order for a second model whose inputs are called otherwise."""
        if len(model.inputs) != len(tensors):
            raise InputError(f"{model.path} takes {len(model.inputs)} inputs, but {self.source} has {len(tensors)}")
        by_name = {spec.name for spec in model.inputs} == set(tensors)
        feed = []
        for spec, name in zip(model.inputs, [spec.name for spec in model.inputs] if by_name else tensors, strict=True):
            values = tensors[name]
            shape = values.shape if name in self.constants else fitting_shape(values.shape, spec)
            if shape is None:
                raise InputError(
                    f"{model.path} takes {spec}, but a sample of {self.source} has the shape {list(values.shape[1:])}"
                )
            with np.errstate(invalid="ignore", over="ignore"):
                cast = np.asarray(values.reshape(shape), spec.dtype, order="C")
            if cast.dtype.kind != "f" and not np.array_equal(cast, values.reshape(shape)):
                raise InputError(f"{model.path} takes {spec}, which cannot hold the values of {self.source}")
            feed.append(cast)
        return feed


def fitting_shape(shape: tuple[int, ...], spec: TensorSpec) -> tuple[int, ...] | None:
    """A batch's shape as the model takes it, which may have a channel axis of length one more, or less."""
    count, sides, declared = shape[0], shape[1:], spec.shape[1:]
    options = [sides, (1, *sides), (*sides, 1), sides[1:], sides[:-1], (1, *sides[:-1]), (*sides[1:], 1)]
    for option in options:
        same_values = [side for side in option if side != 1] == [side for side in sides if side != 1]
        allowed = all(wanted in (None, side) for wanted, side in zip(declared, option, strict=False))
        if same_values and allowed and len(option) == len(declared):
            return (count, *option)
    return None if declared else shape
