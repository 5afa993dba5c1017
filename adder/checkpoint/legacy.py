"""The format that `torch.save` wrote before PyTorch 1.6, which `torch.load` reads only by running a file's code.

It is five pickles: a magic number, a version, facts of the machine, the content, and the keys of its storages. Then
comes each storage, as a count of 8 bytes and that many elements.
"""

import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any, BinaryIO

import torch
from torch import Tensor, nn

from adder.checkpoint.stand_ins import stand_in_for
from adder_runtime.data.inert_pickle import check_claims

_MAGIC = 0x1950A86A20F9469CFC6C
_DTYPES = {
    "torch.DoubleStorage": torch.float64,
    "torch.FloatStorage": torch.float32,
    "torch.HalfStorage": torch.float16,
    "torch.BFloat16Storage": torch.bfloat16,
    "torch.LongStorage": torch.int64,
    "torch.IntStorage": torch.int32,
    "torch.ShortStorage": torch.int16,
    "torch.CharStorage": torch.int8,
    "torch.ByteStorage": torch.uint8,
    "torch.BoolStorage": torch.bool,
}


class _Sealed(nn.Parameter):
    """A pickle could resize an ordinary tensor, by giving it a state."""

    def __setstate__(self, state: object) -> None:
        raise pickle.UnpicklingError("a tensor has no state")


def _view(storage: Tensor, offset: int, size: tuple[int, ...], stride: tuple[int, ...], *_: object) -> Tensor:
    return _Sealed(storage.as_strided(size, stride, storage.storage_offset() + offset), requires_grad=False)


def _first(tensor: object, *_: object) -> object:
    return tensor


_KNOWN: dict[str, object] = {
    "collections.OrderedDict": OrderedDict,
    "builtins.set": set,
    "__builtin__.set": set,
    "torch._utils._rebuild_tensor": _view,
    "torch._utils._rebuild_tensor_v2": _view,
    "torch._utils._rebuild_parameter": _first,
    "torch._utils._rebuild_parameter_with_state": _first,
    **_DTYPES,
}


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: BinaryIO, storages: dict[str, Tensor], file_bytes: int) -> None:
        super().__init__(file, encoding="latin1")
        self.storages, self.unclaimed_bytes = storages, file_bytes

    def find_class(self, module: str, name: str) -> Any:
        qualified = f"{module.replace('torch.cuda', 'torch')}.{name}"
        return _KNOWN.get(qualified) or stand_in_for(qualified)

    def persistent_load(self, reference: Any) -> Any:
        if reference[0] == "module":  # a class, with its source
            return reference[1]
        _, dtype, key, _, count, part = reference
        if key not in self.storages:
            self.unclaimed_bytes -= int(count) * dtype.itemsize
            if self.unclaimed_bytes < 0:
                raise pickle.UnpicklingError("its tensors are larger than the file")
            self.storages[key] = torch.empty(count, dtype=dtype)
        return _Sealed(self.storages[key].narrow(0, *part[1:]) if part else self.storages[key], requires_grad=False)


def load_legacy(path: Path) -> object:
    """A damaged file can raise anything."""
    storages: dict[str, Tensor] = {}
    with path.open("rb") as file:

        def next_pickle() -> Any:
            start = file.tell()
            check_claims(file)
            file.seek(start)
            return _Unpickler(file, storages, path.stat().st_size).load()

        if next_pickle() != _MAGIC:
            raise pickle.UnpicklingError("torch.save did not write it")
        _, _, content, keys = (next_pickle() for _ in range(4))
        if sorted(keys) != sorted(storages):
            raise pickle.UnpicklingError("it lists other storages than it uses")
        for storage in (storages[key] for key in keys):
            count = int.from_bytes(file.read(8), "little")
            if count != len(storage) or (
                count and file.readinto(storage.view(torch.uint8).numpy().data) != storage.nbytes
            ):
                raise pickle.UnpicklingError("a storage is cut off")
    return content
