"""Read the pickles that CIFAR is published as. Nothing that a file names is imported or called, not even numpy."""

import io
import pickle
import pickletools
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from adder_runtime.errors import InputError
from adder_runtime.preprocess import Pixels


class PickledArray:
    """Stands in for a numpy array, or its dtype, and only records what it was given."""

    shape: object = None
    data: object = None
    column_major = False

    def __init__(self, *arguments: Any) -> None:
        if len(arguments) == 4:  # protocol 5
            self.data, _, self.shape, order = arguments
            self.column_major = order == "F"

    def __setstate__(self, state: Any) -> None:
        if len(state) == 5:
            _, self.shape, _, self.column_major, self.data = state

    def holds(self, rows: int, columns: int) -> bool:
        """Whether this is a matrix of bytes of that shape."""
        is_bytes = isinstance(self.data, bytes | bytearray) and len(self.data) == rows * columns
        return is_bytes and self.shape == (rows, columns)

    def to_numpy(self) -> Pixels:
        assert isinstance(self.data, bytes | bytearray) and isinstance(self.shape, tuple)
        return np.frombuffer(self.data, np.uint8).reshape(self.shape, order="F" if self.column_major else "C")


def _latin1(text: str, _encoding: str) -> bytes:
    """How Python 3 stores bytes in protocol 2."""
    return text.encode("latin1")


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in ("_reconstruct", "_frombuffer", "ndarray", "dtype"):
            return PickledArray
        if (module, name) == ("_codecs", "encode"):
            return _latin1
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}, and a dataset may not run code")


def load_inert(path: Path) -> object:
    content = path.read_bytes()
    try:
        check_claims(content)
        return _InertUnpickler(io.BytesIO(content), encoding="bytes").load()
    except Exception as error:  # a damaged pickle can raise anything
        raise InputError(f"{path} is cut off or is not a CIFAR batch: {error}") from error


def check_claims(content: bytes | BinaryIO) -> None:
    """The unpickler allocates whatever a length or a memo index claims. The disassembler checks lengths first."""
    for count, (opcode, argument, _) in enumerate(pickletools.genops(content)):
        if opcode.name.endswith("PUT") and isinstance(argument, int) and argument > count:
            raise pickle.UnpicklingError("it refers to objects that it does not hold")
