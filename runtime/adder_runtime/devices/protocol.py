"""The messages that the on-device runner reads and writes. runtime/runner/message.h specifies them."""

import enum
import math
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adder_runtime.errors import InputError

MAGIC = b"ADR1"
MAX_TENSORS = 64
MAX_RANK = 8
MAX_MESSAGE_BYTES = 2**30

# By ONNX element type.
_CODES = {1: "f4", 2: "u1", 3: "i1", 4: "u2", 5: "i2", 6: "i4", 7: "i8", 9: "?", 10: "f2", 11: "f8", 12: "u4", 13: "u8"}
_DTYPES = {number: np.dtype(code) for number, code in _CODES.items()}
_ELEMENT_TYPES = {dtype: number for number, dtype in _DTYPES.items()}
_HEADER = struct.Struct("<4sIII")
_LAYOUT = struct.Struct("<II")


class Kind(enum.IntEnum):
    INPUTS = 1
    RUN = 2
    OUTPUTS = 3
    EXPECT = 4
    REPORT = 5
    PROFILE = 6
    FRAME = 7


def encode(kind: Kind, tensors: Sequence[NDArray[Any]] = (), number: int = 0) -> bytes:
    parts = [_HEADER.pack(MAGIC, kind, number, len(tensors))]
    for tensor in tensors:
        if tensor.dtype not in _ELEMENT_TYPES:
            raise InputError(f"arrays of type {tensor.dtype} cannot be sent to a device")
        parts += [_LAYOUT.pack(_ELEMENT_TYPES[tensor.dtype], tensor.ndim), np.array(tensor.shape, "<i8").tobytes()]
        parts.append(tensor.tobytes())
    return b"".join(parts)


def decode(read: Callable[[int], bytes], kind: Kind) -> list[NDArray[Any]]:
    """The tensors of the next message, which must be of `kind`. `read` gives all the bytes asked for, or raises."""
    magic, found, _, count = _HEADER.unpack(read(_HEADER.size))
    _require(magic == MAGIC and found == kind and count <= MAX_TENSORS)
    tensors = []
    bytes_left = MAX_MESSAGE_BYTES
    for _ in range(count):
        element_type, rank = _LAYOUT.unpack(read(_LAYOUT.size))
        _require(element_type in _DTYPES and rank <= MAX_RANK)
        dtype, shape = _DTYPES[element_type], struct.unpack(f"<{rank}Q", read(8 * rank))
        _require(dtype.itemsize * math.prod(max(extent, 1) for extent in shape) <= bytes_left)
        size = dtype.itemsize * math.prod(shape)
        tensors.append(np.frombuffer(read(size), dtype).reshape(shape).copy())
        bytes_left -= size
    return tensors


def _require(sound: bool) -> None:
    if not sound:
        raise InputError("the device's reply is garbled: check that nothing else there writes to the connection")
