"""The arrays of an .npz file, read a few rows at a time, so that a file of any size takes the same memory."""

import math
import threading
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from adder_runtime.data.limits import check_bytes
from adder_runtime.data.samples import BATCH_VALUES, Indices, Labels, in_batches
from adder_runtime.errors import InputError
from adder_runtime.files import require_file

_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, ValueError, TypeError, SyntaxError, tokenize.TokenError),
    *(OSError, RuntimeError, MemoryError, OverflowError),
)
_SKIP_BYTES = 2**18


class Archive:
    def __init__(self, path: Path) -> None:
        self.path = require_file(path, "a dataset")
        with _naming_damage(path):
            self._zip = zipfile.ZipFile(path)
        self._members = {one.filename[:-4]: one for one in self._zip.infolist() if one.filename.endswith(".npy")}
        self.keys = list(self._members)

    def __getitem__(self, key: str) -> StoredArray:
        member = self._members[key]
        with _naming_damage(self.path):
            return StoredArray(self.path, key, self._zip.open(member), member.file_size)


class StoredArray:
    """Quickest when read from front to back, since a compressed array cannot be entered in the middle."""

    def __init__(self, path: Path, key: str, file: IO[bytes], size: int) -> None:
        self.path, self.key, self._file = path, key, file
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        self.shape, self._by_columns, self.dtype = read_header(file)
        if self.dtype.hasobject:
            raise InputError(f"{path} holds pickled objects, which could run code: save plain arrays")
        self._start, self._lock = file.tell(), threading.Lock()
        self._bytes = math.prod(self.shape) * self.dtype.itemsize
        self._whole: NDArray[Any] | None = None
        if self._start + self._bytes != size or min(self.shape, default=0) < 0:
            raise ValueError(f"{key} is not as long as its header says")

    def load(self) -> NDArray[Any]:
        if self._whole is None:
            check_bytes(self.path, self._bytes)
            with self._lock, _naming_damage(self.path):
                self._file.seek(0)
                self._whole = npy.read_array(self._file)
        return self._whole

    def read(self, indices: Labels) -> NDArray[Any]:
        if self._whole is not None or self._by_columns or not self._bytes:
            return np.asarray(self.load()[indices])
        wanted, order = np.unique(indices, return_inverse=True)
        row_bytes = self._bytes // self.shape[0]
        content = bytearray()
        with self._lock, _naming_damage(self.path):
            for run in np.split(wanted, np.flatnonzero(np.diff(wanted) > 1) + 1):
                self._go_to(self._start + int(run[0]) * row_bytes)
                content += self._file.read(len(run) * row_bytes)
            rows = np.frombuffer(content, self.dtype).reshape(-1, *self.shape[1:])
        return rows if np.array_equal(wanted, indices) else rows[order]

    def batches(self) -> Iterator[NDArray[Any]]:
        return map(self.read, in_batches(range(self.shape[0]), max(BATCH_VALUES // math.prod(self.shape[1:]), 1)))

    def _go_to(self, place: int) -> None:
        """In small steps: zipfile's own take 16 MB each."""
        if place < self._file.tell():
            self._file.seek(0)
        while (ahead := place - self._file.tell()) and self._file.read(min(ahead, _SKIP_BYTES)):
            pass


@dataclass(frozen=True)
class StoredRows:
    """Some rows of an array, after `convert`, which gives each the `shape`."""

    array: StoredArray
    shape: tuple[int, ...]
    convert: Callable[[NDArray[Any]], NDArray[Any]] = np.asarray
    places: Labels | None = None

    @classmethod
    def of(cls, array: StoredArray) -> StoredRows:
        return cls(array, array.shape[1:])

    def read(self, indices: Indices) -> NDArray[Any]:
        return self.convert(self.array.read(self._places_of(indices)))

    def subset(self, indices: Indices) -> StoredRows:
        return replace(self, places=self._places_of(indices))

    def _places_of(self, indices: Indices) -> Labels:
        chosen = np.asarray(indices, np.int64)
        return chosen if self.places is None else self.places[chosen]


@contextmanager
def _naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise InputError(f"{path} is cut off, damaged or not an .npz file: {error}") from error
