"""What every target offers."""

from abc import ABC, abstractmethod
from contextlib import ExitStack, closing
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adder_runtime.devices.measurements import Measurements, Report
from adder_runtime.files import StrPath
from adder_runtime.preprocess import Pixels
from adder_runtime.progress import Progress
from adder_runtime.session import Session
from adder_runtime.signature import Arrays, Runnable
from adder_runtime.timing import Timer, interleave

LATENCY_SECONDS = 0.1
FOOTPRINT_RUNS = 3


class Target(ABC):
    """Made by `open_target`. `device` describes the machine, once it is connected."""

    emulated = False

    def __init__(self, spec: str, progress: Progress) -> None:
        self.spec = spec
        self.device = spec
        self._progress = progress
        self._resources = ExitStack()

    @abstractmethod
    def connect(self) -> None: ...

    @abstractmethod
    def _load(self, model: StrPath, threads: int | None, profile: bool) -> LoadedModel: ...

    def load(self, model: StrPath, threads: int | None = None, *, profile: bool = False) -> LoadedModel:
        """`model` is an ONNX file or a ready model's name. `threads` defaults to one per core."""
        return self._resources.enter_context(closing(self._load(model, threads, profile)))

    def footprint(self, model: StrPath, threads: int | None, inputs: Arrays) -> Measurements:
        """Load time and memory, of a process that does nothing but run `model` on `inputs`."""
        with closing(self.load(model, threads)) as loaded:
            loaded.timer(inputs)(1 if self.emulated else FOOTPRINT_RUNS)
            return loaded.measurements()

    def close(self) -> None:
        self._resources.close()


class LoadedModel(Runnable):
    """A model that is ready to run on a target."""

    def __init__(self, target: Target, session: Session) -> None:
        self.path = session.path
        self.info = session.info
        self.inputs, self.outputs = session.inputs, session.outputs
        self._target = target
        self._sample: Arrays | None = None

    @abstractmethod
    def timer(self, inputs: Arrays) -> Timer:
        """Times runs on the target itself, with `inputs` already there."""

    @abstractmethod
    def frame_timer(self, frame: Pixels) -> Timer:
        """Times the whole way from `frame` to its label: in Python here, and through the C interface on a device."""

    @abstractmethod
    def end_profile(self) -> str:
        """ONNX Runtime's trace of all runs so far, for a model that was loaded with `profile`."""

    @abstractmethod
    def report(self) -> Report: ...

    @abstractmethod
    def close(self) -> None: ...

    def _run_samples(self, inputs: Arrays) -> list[NDArray[Any]]:
        outputs = super()._run_samples(inputs)
        if self._sample is None and self.count_samples(inputs):
            self._sample = self.take_samples(inputs, np.zeros(self.fixed_batch or 1, np.intp))
        return outputs

    def measurements(self) -> Measurements:
        """The latency is that of the first sample that was run, alone."""
        target, latency_ms = self._target, None
        if self._sample is not None and not target.emulated:
            latency_ms = interleave([self.timer(self._sample)], LATENCY_SECONDS)[0].median_ms
        return Measurements.from_report(self.report(), target.device, target.emulated, latency_ms)
