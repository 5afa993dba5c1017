"""A model inside the C++ runner, wherever that runs."""

import signal
from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

from adder_runtime.devices.channel import Channel
from adder_runtime.devices.measurements import Report
from adder_runtime.devices.protocol import Kind, decode, encode
from adder_runtime.devices.target import LoadedModel, Target
from adder_runtime.preprocess import Pixels
from adder_runtime.session import Session
from adder_runtime.signature import Arrays
from adder_runtime.timing import Timer

# Activations are many times their input, so a board with little memory gets a batch in pieces of this size.
PIECE_VALUES = 2**16

_PREFIX = "adderctl-runner: "
_SIGNAL_STATUS = 128  # a shell adds the signal's number to this
_SIGNAL_CAUSES: Mapping[int, str] = {
    signal.SIGKILL: "was killed, most likely for lack of memory: use a smaller batch or a quantized model",
    signal.SIGILL: "hit an instruction that this processor lacks: try another release of ONNX Runtime",
}


def runner_command(paths: Sequence[str], threads: int | None, profile_prefix: str | None) -> list[str]:
    """`paths` are those of the runner, our library, ONNX Runtime and the model."""
    runner, library, onnxruntime, model = paths
    command = [runner, model, "--library", library, "--onnxruntime", onnxruntime]
    if threads is not None:
        command += ["--threads", str(threads)]
    if profile_prefix is not None:
        command += ["--profile", profile_prefix]
    return command


def explain_runner(status: int, errors: str) -> str | None:
    """Why the runner stopped, if that is what happened."""
    if _PREFIX in errors:
        return errors.partition(_PREFIX)[2]
    if 0 < (number := status - _SIGNAL_STATUS) < 32:
        return "the runner " + _SIGNAL_CAUSES.get(number, f"was ended by signal {number}\n{errors}")
    return None


class RunnerModel(LoadedModel):
    piece_values = PIECE_VALUES

    def __init__(self, target: Target, session: Session, channel: Channel) -> None:
        super().__init__(target, session)
        self._channel = channel
        self._inputs_there: Arrays | None = None

    def run_all(self, *inputs: NDArray[Any]) -> list[NDArray[Any]]:
        self._inputs_there = None
        self._channel.write(encode(Kind.INPUTS, inputs) + encode(Kind.RUN, number=1) + encode(Kind.OUTPUTS))
        decode(self._channel.read, Kind.RUN)
        return decode(self._channel.read, Kind.OUTPUTS)

    def timer(self, inputs: Arrays) -> Timer:
        def run(count: int) -> list[float]:
            if self._inputs_there is not inputs:
                self._channel.write(encode(Kind.INPUTS, inputs))
                self._inputs_there = inputs
            return [float(seconds) for seconds in self._ask(Kind.RUN, count)]

        return run

    def frame_timer(self, frame: Pixels) -> Timer:
        def run(count: int) -> list[float]:
            self._inputs_there = None
            return [float(seconds) for seconds in self._ask(Kind.FRAME, count, [frame])]

        return run

    def end_profile(self) -> str:
        return self._ask_text(Kind.PROFILE)

    def report(self) -> Report:
        lines = (line.partition(" ") for line in self._ask_text(Kind.REPORT).splitlines())
        return {name: value for name, _, value in lines}

    def close(self) -> None:
        self._channel.close()

    def _ask(self, kind: Kind, number: int = 0, tensors: Arrays = ()) -> NDArray[Any]:
        self._channel.write(encode(kind, tensors, number))
        return decode(self._channel.read, kind)[0]

    def _ask_text(self, kind: Kind) -> str:
        return self._ask(kind).tobytes().decode(errors="replace")
