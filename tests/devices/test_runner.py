"""The runner as a program, and both ends of its protocol."""

import io
import re
import struct
import subprocess

import numpy as np
import pytest
from devices.fakes import pictures, save_model

from adder_runtime import InputError
from adder_runtime.devices.measurements import CONDITION_FILES, Measurements
from adder_runtime.devices.protocol import MAGIC, Kind, decode, encode
from adder_runtime.devices.runner import runner_command
from adder_runtime.toolchain.builds import source_folder

INPUTS, RUN, OUTPUTS = encode(Kind.INPUTS, [pictures(1)]), encode(Kind.RUN, number=1), encode(Kind.OUTPUTS)


@pytest.fixture
def run(native_toolkit, model):
    def run(requests, *options, model=model):
        paths = native_toolkit.runner, native_toolkit.library, native_toolkit.onnxruntime, model
        return subprocess.run([*runner_command(paths, 1, None), *options], input=requests, capture_output=True)

    return run


def header(kind=Kind.INPUTS, number=0, count=1):
    return struct.pack("<4sIII", MAGIC, kind, number, count)


def tensor_header(element_type, *shape):
    return header() + struct.pack(f"<II{len(shape)}q", element_type, len(shape), *shape)


def test_every_type_and_shape_comes_back_as_it_went(run, tmp_path):
    types = {"float": "f4", "double": "f8", "float16": "f2", "bool": "?"}
    types |= {f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
    tensors = [np.arange(6).reshape(3, 2).T.astype(dtype) for dtype in types.values()]
    tensors += [np.array(7, np.float32), np.zeros((0, 5), np.float32)]
    declared = [*(f"{name}[?, ?]" for name in types), "float", "float[?, ?]"]
    inputs, outputs = (", ".join(f"{kind} {side}{i}" for i, kind in enumerate(declared)) for side in "xy")
    nodes = " ".join(f"y{i} = Identity(x{i})" for i in range(len(declared)))
    path = save_model(tmp_path / "echo.onnx", f"g ({inputs}) => ({outputs}) {{ {nodes} }}")

    replies = io.BytesIO(run(encode(Kind.INPUTS, tensors) + encode(Kind.RUN, number=5) + OUTPUTS, model=path).stdout)
    assert decode(replies.read, Kind.RUN)[0].shape == (5,)
    for returned, sent in zip(decode(replies.read, Kind.OUTPUTS), tensors, strict=True):
        np.testing.assert_array_equal(returned, sent, strict=True)


MALFORMED = [
    (b"GET / HTTP/1.1\r\n\r\n", "not a stream of messages"),
    (header(kind=7), "unknown kind"),
    (header(count=65), "more than 64 tensors"),
    (tensor_header(8, 1), "known type"),
    (tensor_header(99, 1), "known type"),
    (tensor_header(1, *[1] * 9), "more than 8 dimensions"),
    (tensor_header(1, -1), "negative dimension"),
    (tensor_header(1, 2**28 + 1), "larger than 1 GiB"),
    (tensor_header(1, 4, 2**62), "larger than 1 GiB"),
]


@pytest.mark.parametrize(
    ("requests", "message"),
    [
        *MALFORMED,
        (INPUTS[:3], "middle of a message"),
        (INPUTS[:30], "middle of a message"),
        (INPUTS[:-1], "middle of a message"),
        (header(Kind.RUN, 2**20 + 1, 0), "number is above"),
        (RUN, "before any inputs"),
        (INPUTS + OUTPUTS, "before a run"),
        (encode(Kind.INPUTS, [pictures(1)] * 2), "takes 1 inputs, not 2"),
        (encode(Kind.PROFILE), "no profile"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_runner_refuses_a_bad_stream(run, requests, message):
    result = run(requests)
    assert (result.returncode, result.stdout) == (2, b"")
    assert message in result.stderr.decode()


@pytest.mark.parametrize("reply", [stream for stream, _ in MALFORMED], ids=[message for _, message in MALFORMED])
def test_the_host_refuses_a_bad_reply(reply):
    with pytest.raises(InputError, match="garbled"):
        decode(io.BytesIO(reply).read, Kind.INPUTS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--threads", "0"], "--threads takes"),
        (["--threads"], "usage"),
        (["--fast", "1"], "unknown option"),
        (["--library", "/nowhere.so"], "/nowhere.so"),
        (["--check", "/dev/null"], "holds no samples"),
    ],
)
def test_bad_arguments(run, options, message):
    result = run(b"", *options)
    assert result.returncode == 2
    assert message in result.stderr.decode()


@pytest.mark.parametrize(("factor", "status"), [(1.005, 0), (1.02, 1), (np.nan, 1)])
def test_an_expectation_is_held_to_its_tolerance(run, factor, status):
    expected = (factor * pictures(1).mean((2, 3))).astype(np.float32)
    assert run(INPUTS + RUN + encode(Kind.EXPECT, [expected], number=10_000)).returncode == status


def test_the_runner_and_the_local_target_read_the_same_files():
    listed = re.findall(r'\{"(\w+)",\s*"(/sys/.*)"\}', (source_folder() / "runner/device.cc").read_text())
    assert dict(listed) == CONDITION_FILES


@pytest.mark.parametrize(
    ("conditions", "temperature", "throttled"),
    [
        ({}, None, None),
        ({"millidegrees": "61835", "pi_throttled": "50005"}, 61.835, True),
        ({"millidegrees": "-2500", "pi5_throttled": "e0000"}, -2.5, False),
        ({"millidegrees": "?", "allowed_khz": "1200000", "rated_khz": "1800000"}, None, True),
        ({"allowed_khz": "1800000", "rated_khz": "1800000"}, None, None),
    ],
)
def test_conditions(conditions, temperature, throttled):
    report = {"kernel": "neon", "onnxruntime": "1.20.1", "load_ms": "1.5"} | conditions
    measured = Measurements.from_report(report, "pi", emulated=False, latency_ms=None)
    assert (measured.temperature_c, measured.throttled) == (temperature, throttled)
