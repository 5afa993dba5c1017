"""The runner as a program, and both ends of its protocol."""

import io
import struct

import numpy as np
import pytest
from devices.fakes import pictures, save_model

from adder_runtime import InputError
from adder_runtime.devices.protocol import MAGIC, Kind, decode, encode

INPUTS, RUN, OUTPUTS = encode(Kind.INPUTS, [pictures(1)]), encode(Kind.RUN, number=1), encode(Kind.OUTPUTS)


def header(kind=Kind.INPUTS, number=0, count=1):
    return struct.pack("<4sIII", MAGIC, kind, number, count)


def tensor_header(element_type, *shape):
    return header() + struct.pack(f"<II{len(shape)}q", element_type, len(shape), *shape)


def test_every_type_and_shape_comes_back_as_it_went(run_runner, tmp_path):
    types = {"float": "f4", "double": "f8", "float16": "f2", "bool": "?"}
    types |= {f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
    tensors = [np.arange(6).reshape(3, 2).T.astype(dtype) for dtype in types.values()]
    tensors += [np.array(7, np.float32), np.zeros((0, 5), np.float32)]
    declared = [*(f"{name}[?, ?]" for name in types), "float", "float[?, ?]"]
    inputs, outputs = (", ".join(f"{kind} {side}{i}" for i, kind in enumerate(declared)) for side in "xy")
    nodes = " ".join(f"y{i} = Identity(x{i})" for i in range(len(declared)))
    path = save_model(tmp_path / "echo.onnx", f"g ({inputs}) => ({outputs}) {{ {nodes} }}")

    replies = io.BytesIO(
        run_runner(encode(Kind.INPUTS, tensors) + encode(Kind.RUN, number=5) + OUTPUTS, model=path).stdout
    )
    assert decode(replies.read, Kind.RUN)[0].shape == (5,)
    for returned, sent in zip(decode(replies.read, Kind.OUTPUTS), tensors, strict=True):
        np.testing.assert_array_equal(returned, sent, strict=True)


MALFORMED = [
    (b"GET / HTTP/1.1\r\n\r\n", "not a stream of messages"),
    (header(kind=8), "unknown kind"),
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
        (encode(Kind.FRAME, [pictures(1)], 1), "a frame is one tensor"),
        (encode(Kind.PROFILE), "no profile"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_runner_refuses_a_bad_stream(run_runner, requests, message):
    result = run_runner(requests)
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
def test_bad_arguments(run_runner, options, message):
    result = run_runner(b"", *options)
    assert result.returncode == 2
    assert message in result.stderr.decode()


@pytest.mark.parametrize(("factor", "status"), [(1.005, 0), (1.02, 1), (np.nan, 1)])
def test_an_expectation_is_held_to_its_tolerance(run_runner, factor, status):
    expected = (factor * pictures(1).mean((2, 3))).astype(np.float32)
    assert run_runner(INPUTS + RUN + encode(Kind.EXPECT, [expected], number=10_000)).returncode == status
