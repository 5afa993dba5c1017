"""Reading a checkpoint file without running anything that it names."""

import warnings
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from adder.checkpoint.legacy import load_legacy
from adder.checkpoint.stand_ins import StandIn, stand_in_for
from adder_runtime.errors import InputError
from adder_runtime.files import StrPath, require_file

MAX_BYTES = 4 * 2**30
MAX_MODULES = 100_000

_NESTING_KEYS = ("state_dict", "model", "model_state_dict", "model_state", "net")


def read_file(path: StrPath) -> object:
    """What a torch.save or safetensors file holds, on the CPU."""
    path = require_file(path, "a checkpoint")
    _check_size(path, path.stat().st_size)
    with path.open("rb") as file:
        head = file.read(64)
    try:
        if head[8:9] == b"{":
            from safetensors.torch import load_file

            return load_file(path)
        return _load_zip(path) if head.startswith(b"PK\x03\x04") else load_legacy(path)
    except InputError, ImportError:
        raise
    except Exception as error:  # a damaged file can raise anything
        if head.startswith(b"version https://git-lfs"):
            raise InputError(f"{path} is a Git LFS pointer, not the checkpoint itself: run git lfs pull") from error
        if "TorchScript" in str(error):
            raise InputError(f"{path} is a TorchScript archive: save the model's state_dict() instead") from error
        raise InputError(
            f"{path} is cut off or damaged, or is not a checkpoint that can be read without running its code "
            "(weights saved by torch.save with its default pickle protocol, or safetensors)"
        ) from error


def _load_zip(path: Path) -> object:
    with zipfile.ZipFile(path) as archive:
        _check_size(path, sum(member.file_size for member in archive.infolist()))
        # torch.load ignores the checksums. torch.save can be told to leave them zero.
        if any(member.CRC for member in archive.infolist()) and archive.testzip():
            raise zipfile.BadZipFile("a checksum does not match")
    names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    stand_ins: list[Any] = [(stand_in_for(name), name) for name in names]
    # Opened here, because torch.load would choose a reader by the file's name.
    with torch.serialization.safe_globals(stand_ins), warnings.catch_warnings(), path.open("rb") as file:
        warnings.simplefilter("ignore")
        return torch.load(file, map_location="cpu", weights_only=True)


def find_weights(content: object, path: StrPath) -> dict[str, Tensor]:
    """The state dict in a file's content: all of it, a part under a usual key, or that of a pickled module."""
    parts = content.items() if isinstance(content, Mapping) else ()
    found = {key: weights for key, part in parts if (weights := _as_weights(part, path))}
    usual = [key for key in _NESTING_KEYS if key in found]
    if len(found) > 1 and not usual:
        raise InputError(f"{path} holds several sets of weights ({', '.join(map(str, found))}): save one alone")
    weights = found[next(iter(usual or found))] if found else _as_weights(content, path)
    if not weights:
        raise InputError(f"{path} holds no model weights")
    # A view can claim far more elements than the file stores.
    _check_size(path, sum(tensor.numel() * tensor.element_size() for tensor in weights.values()))
    for key, tensor in weights.items():
        if tensor.layout != torch.strided or tensor.is_meta or tensor.is_quantized or tensor.is_complex():
            raise InputError(f"{key} in {path} is not an ordinary tensor of real numbers")
        if not tensor.float().isfinite().all():
            raise InputError(f"{key} in {path} holds NaN or infinity: the training that wrote it diverged")
    return weights


def _as_weights(part: object, path: StrPath) -> dict[str, Tensor]:
    items = part.items() if isinstance(part, Mapping) else _module_tensors(part, path)
    tensors = {key: value.detach() for key, value in items if isinstance(key, str) and isinstance(value, Tensor)}
    return tensors if any(tensor.dim() > 1 for tensor in tensors.values()) else {}


def _module_tensors(root: object, path: StrPath) -> Iterator[tuple[str, object]]:
    """What `state_dict` would give, had the stand-ins been real modules."""
    pending = [("", root)]
    for _ in range(MAX_MODULES):
        if not pending:
            return
        prefix, module = pending.pop()
        state = module.state if isinstance(module, StandIn) else None
        if not isinstance(state, dict) or len(prefix) > 1000:
            continue
        tables = {key: table for key, table in state.items() if isinstance(table, dict)}
        parameters, buffers, children = (tables.get(key, {}) for key in ("_parameters", "_buffers", "_modules"))
        unsaved = state.get("_non_persistent_buffers_set")
        for name, value in (parameters | buffers).items():
            if not (isinstance(unsaved, set) and name in unsaved):
                yield f"{prefix}{name}", value
        pending += [(f"{prefix}{name}.", child) for name, child in children.items()]
    raise InputError(f"{path} holds more than {MAX_MODULES:,} modules")


def _check_size(path: StrPath, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{path} holds {size / 2**30:.1f} GiB; the limit for a checkpoint is {MAX_BYTES >> 30} GiB")
