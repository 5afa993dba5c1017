"""Samples, with the outputs that this machine gave, for the runner's --check."""

from collections.abc import Iterable

import numpy as np

from adder_runtime.benchmarking.samples import Size, batch_of, sample_inputs
from adder_runtime.data.feeding import real_inputs
from adder_runtime.data.opening import Notify
from adder_runtime.devices.protocol import Kind, encode
from adder_runtime.errors import CheckError, InputError
from adder_runtime.files import StrPath
from adder_runtime.self_test import SELF_TEST_TOLERANCE
from adder_runtime.session import Session
from adder_runtime.signature import Arrays

SAMPLES = 3


def choose_samples(session: Session, data: StrPath | None, size: Size | None, notify: Notify) -> list[Arrays]:
    batch = session.fixed_batch or 1
    if data is None:
        return [sample_inputs(session, batch, size, seed) for seed in range(SAMPLES)]
    if size:
        raise InputError("the samples of --data have a size of their own: leave out --size")
    real = real_inputs(session, data, SAMPLES * batch, notify)
    return [batch_of(session, real, batch, start=place * batch) for place in range(SAMPLES)]


def record_requests(session: Session, samples: Iterable[Arrays]) -> bytes:
    """For each sample: its inputs, a run, and the outputs to expect."""
    messages = []
    for inputs in samples:
        outputs = session.run_all(*inputs)
        if not all(isinstance(output, np.ndarray) for output in outputs):
            raise InputError(f"{session.path} has an output that is not a tensor")
        if not all(np.isfinite(output).all() for output in outputs if output.dtype.kind == "f"):
            raise CheckError(f"{session.path} gives NaN or infinity on ordinary inputs")
        messages += [encode(Kind.INPUTS, inputs), encode(Kind.RUN, number=1)]
        messages.append(encode(Kind.EXPECT, outputs, number=round(1e6 * SELF_TEST_TOLERANCE)))
    return b"".join(messages)
