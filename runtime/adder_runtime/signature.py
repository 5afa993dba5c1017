"""The named tensors that a model takes and gives, wherever it runs."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adder_runtime.errors import InputError
from adder_runtime.metadata import ModelInfo
from adder_runtime.text import format_list

Arrays = Sequence[NDArray[Any]]

_DTYPES: dict[str, np.dtype[Any]] = {
    "tensor(float)": np.dtype("float32"),
    "tensor(double)": np.dtype("float64"),
    **{f"tensor({name})": np.dtype(name) for name in ("bool", "float16")},
    **{f"tensor({sign}int{bits})": np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)},
}


@dataclass(frozen=True)
class TensorSpec:
    """None in `shape` is a free size. `dtype` is None for anything but a tensor of numbers."""

    name: str
    dtype: np.dtype[Any] | None
    shape: tuple[int | None, ...]

    @classmethod
    def of(cls, declared: Any) -> TensorSpec:
        """From ONNX Runtime's description of an input or output."""
        shape = tuple(size if isinstance(size, int) else None for size in declared.shape or ())
        return cls(declared.name, _DTYPES.get(declared.type), shape)

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype} [{', '.join('any' if size is None else str(size) for size in self.shape)}]"


class Runnable(ABC):
    """A model that is ready to run, in this process or on a device. Samples lie along the first axis."""

    path: Path
    info: ModelInfo
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    piece_values: int | None = None
    """The most input values to run at once, where memory is short."""

    @abstractmethod
    def run_all(self, *inputs: NDArray[Any]) -> list[NDArray[Any]]:
        """All of the model's outputs, from one run."""

    @property
    def fixed_batch(self) -> int | None:
        """The only batch size that the file takes, or None if it takes any."""
        return next((spec.shape[0] for spec in self.inputs if spec.shape), None)

    def holds_samples(self, spec: TensorSpec) -> bool:
        """False for an input that is the same for the whole batch, such as a threshold."""
        return spec.shape[:1] == (self.fixed_batch,)

    def run(self, *inputs: NDArray[Any]) -> NDArray[Any]:
        """The model's first output, for any number of samples."""
        return self._run_samples(inputs)[0]

    def run_batches(self, batches: Iterable[NDArray[Any]]) -> Iterator[NDArray[Any]]:
        """The first output for each batch, taking one batch at a time."""
        return map(self.run, batches)

    def run_named(self, feeds: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        """Every output by its name, for any number of samples."""
        names = [spec.name for spec in self.inputs]
        if set(feeds) != set(names):
            raise InputError(f"{self.path} takes the inputs {format_list(names)}, not {format_list(list(feeds))}")
        outputs = self._run_samples([feeds[name] for name in names])
        return {spec.name: output for spec, output in zip(self.outputs, outputs, strict=True)}

    def count_samples(self, inputs: Arrays) -> int:
        """0 where the inputs have no samples, or are not as many as the model takes."""
        return next((len(x) for x in inputs if np.ndim(x)), 0) if len(inputs) == len(self.inputs) else 0

    def take_samples(self, inputs: Arrays, places: NDArray[np.intp]) -> Arrays:
        count = self.count_samples(inputs)
        return [
            x[places] if self.holds_samples(spec) and np.shape(x)[:1] == (count,) else x
            for spec, x in zip(self.inputs, inputs, strict=True)
        ]

    def _run_samples(self, inputs: Arrays) -> list[NDArray[Any]]:
        fixed = self.fixed_batch
        if not (fixed or self.piece_values) or not (count := self.count_samples(inputs)):
            return self.run_all(*inputs)
        step = fixed or min(max((self.piece_values or 0) * count // (sum(map(np.size, inputs)) or 1), 1), count)
        if step == count:
            return self.run_all(*inputs)
        pieces = []
        for start in range(0, count, step):
            kept = min(step, count - start)
            places = np.minimum(start + np.arange(fixed or kept), count - 1)  # the last sample fills a fixed batch
            outputs = self.run_all(*self.take_samples(inputs, places))
            if any(np.shape(y)[:1] != places.shape for y in outputs):
                return self.run_all(*inputs)  # an output of the whole batch cannot be put together from pieces
            pieces.append([y[:kept] for y in outputs])
        return [np.concatenate(parts) for parts in zip(*pieces, strict=True)]
