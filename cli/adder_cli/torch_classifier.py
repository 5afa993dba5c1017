"""A PyTorch module behind the interface of a Session, so that the same code scores both."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray

from adder_runtime.errors import InputError
from adder_runtime.metadata import InputFormat, ModelInfo
from adder_runtime.text import format_list

if TYPE_CHECKING:
    from adder_export import ExportReport


@dataclass
class TorchClassifier:
    module: torch.nn.Module
    info: ModelInfo
    channels: int

    def run(self, batch: NDArray[Any]) -> NDArray[Any]:
        """The module's first output."""
        try:
            with torch.inference_mode():
                output = self.module(torch.from_numpy(batch))
        except (RuntimeError, ValueError) as error:
            shape = "x".join(map(str, batch.shape[1:]))
            raise InputError(f"the network, which takes {self.channels} channels, fails on {shape}: {error}") from error
        while not isinstance(output, torch.Tensor):
            output = next(iter(output.values())) if isinstance(output, dict) else output[0]
        return output.numpy()

    def run_batches(self, batches: Iterable[NDArray[Any]]) -> Iterator[NDArray[Any]]:
        return map(self.run, batches)

    def _example(self) -> NDArray[Any]:
        preprocess = self.info.require_preprocess()
        noise = np.random.default_rng(0).integers(0, 256, (2, *preprocess.size, preprocess.channels), np.uint8)
        return preprocess.normalize(noise)

    def class_count(self) -> int:
        return math.prod(self.run(self._example()).shape[1:2])

    def export(
        self,
        path: Path,
        input_format: InputFormat = "float32-nchw",
        fallback: bool = True,
        dynamic_size: bool = False,
        bgr: bool = False,
    ) -> "ExportReport":
        import adder_export

        preprocess, names, example = self.info.require_preprocess(), self.info.class_names, self._example()
        if names and (count := self.class_count()) != len(names):
            raise InputError(
                f"the network has {count} classes, but there are {len(names)} names "
                f"({format_list(names, 3)}): give its own with --class-names"
            )
        return adder_export.export(
            self.module,
            torch.from_numpy(example),
            path,
            preprocess=preprocess,
            class_names=names,
            provenance=self.info.provenance,
            input_format=input_format,
            bgr=bgr,
            fallback=fallback,
            dynamic_size=dynamic_size,
        )
