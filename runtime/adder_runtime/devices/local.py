"""This machine as a target."""

import pickle
import platform
import re
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnxruntime
from numpy.typing import NDArray

from adder_runtime.classifier import Classifier
from adder_runtime.devices.conditions import read_conditions
from adder_runtime.devices.measurements import Measurements, Report
from adder_runtime.devices.target import LoadedModel, Target
from adder_runtime.errors import InputError
from adder_runtime.files import StrPath
from adder_runtime.preprocess import Pixels
from adder_runtime.progress import silent
from adder_runtime.session import Session
from adder_runtime.signature import Arrays
from adder_runtime.timing import Timer, timer

# Without the current folder on its path, where a file of the user's could pass for one of our modules.
_CHILD = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as local; local.answer_footprint()"


class LocalTarget(Target):
    def connect(self) -> None:
        self.device = f"local ({platform.system()} {platform.machine()})"

    def _load(self, model: StrPath, threads: int | None, profile: bool) -> LocalModel:
        return LocalModel(self, model, threads, profile)

    def footprint(self, model: StrPath, threads: int | None, inputs: Arrays) -> Measurements:
        """In a fresh interpreter, because a process's peak memory never comes down again."""
        request = pickle.dumps((model, threads, inputs))
        child = subprocess.run([sys.executable, "-c", _CHILD, *sys.path], input=request, capture_output=True)
        if child.returncode:
            cause = child.stderr.decode(errors="replace").strip() or "it was killed, most likely for lack of memory"
            raise InputError(f"the process that measures memory failed: {cause}")
        measurements: Measurements = pickle.loads(child.stdout)
        return measurements


def answer_footprint() -> None:
    """The child's side of `LocalTarget.footprint`."""
    target = LocalTarget("local", silent)
    target.connect()
    request, before = pickle.load(sys.stdin.buffer), 1024 * _peak_kib()
    try:
        measured = Target.footprint(target, *request)
    except InputError as error:
        sys.exit(str(error))
    peak = measured.peak_memory_bytes
    pickle.dump(replace(measured, model_memory_bytes=peak and peak - before), sys.stdout.buffer)


class LocalModel(LoadedModel):
    def __init__(self, target: Target, model: StrPath, threads: int | None, profile: bool) -> None:
        self._resources = ExitStack()
        options = onnxruntime.SessionOptions()
        if profile:
            options.enable_profiling = True
            options.profile_file_prefix = str(Path(self._resources.enter_context(tempfile.TemporaryDirectory()), "p"))
        start = time.perf_counter()
        self.session = Session(model, threads, options=options)
        self._facts = {"load_ms": 1e3 * (time.perf_counter() - start), "threads": threads}
        super().__init__(target, self.session)

    def run_all(self, *inputs: NDArray[Any]) -> list[NDArray[Any]]:
        return self.session.run_all(*inputs)

    def timer(self, inputs: Arrays) -> Timer:
        return timer(lambda: self.session.run_all(*inputs))

    def frame_timer(self, frame: Pixels) -> Timer:
        self.session.info = self.info
        classifier = Classifier(self.session)
        return timer(lambda: classifier(frame))

    def end_profile(self) -> str:
        return Path(self.session.inference_session.end_profiling()).read_text(encoding="utf-8", errors="replace")

    def report(self) -> Report:
        report = {"kernel": self.session.kernel, "onnxruntime": onnxruntime.__version__, "peak_kib": _peak_kib()}
        facts = {**report, **self._facts, **read_conditions()}
        return {name: str(value) for name, value in facts.items() if value is not None}

    def close(self) -> None:
        vars(self).pop("session", None)  # frees its memory and its threads now
        self._resources.close()


def _peak_kib() -> int:
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    # On Linux, getrusage would count the peak of the parent process too.
    found = re.search(rb"VmHWM:\s*(\d+)", Path("/proc/self/status").read_bytes())
    return int(found[1]) if found else 0
