"""The processes of one run: a single one, or those that torchrun started."""

import atexit
import gc
import os
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from adder_runtime.errors import CheckError, InputError

PATIENCE = timedelta(days=1)  # the others wait while the leader converts or scores, and NCCL allows 10 minutes


@dataclass(frozen=True)
class Processes:
    device: torch.device
    rank: int = 0
    count: int = 1

    @property
    def has_fast_bfloat16(self) -> bool:
        if self.device.type == "cuda":
            return bool(torch.cuda.is_bf16_supported(including_emulation=False))
        return self.device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())

    def synchronised(self, model: nn.Module) -> nn.Module:
        return model if self.count == 1 else DistributedDataParallel(model)

    def mean(self, values: Tensor) -> Tensor:
        if self.count > 1:
            distributed.all_reduce(values)
        return values / self.count

    def on_leader[T](self, work: Callable[[], T]) -> T:
        """Only the first process does the work, so only its machine needs the run folder. All share the outcome."""
        if self.count == 1:
            return work()
        outcome: list[Any] = [None]
        if self.rank == 0:
            try:
                outcome = [work()]
            except (InputError, CheckError) as error:
                outcome = [error]
        distributed.broadcast_object_list(outcome)
        if isinstance(outcome[0], Exception):
            raise outcome[0]
        result: T = outcome[0]
        return result


def is_leader() -> bool:
    return not _under_torchrun() or os.environ["RANK"] == "0"


def join_processes(device_name: str | None) -> Processes:
    device = _choose_device(device_name)
    if not _under_torchrun():
        return Processes(device)
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    if not distributed.is_initialized():
        import_module("torch.distributed.nn")  # imported later, its default arguments would keep the group alive
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=PATIENCE)
        atexit.register(_leave_group)
    return Processes(device, distributed.get_rank(), distributed.get_world_size())


def _leave_group() -> None:
    """Stop gloo's threads while they can still take the interpreter lock. Any other last owner of the group would
    wait for them while holding it, or leave them to abort in an interpreter that is shutting down."""
    gc.collect()
    distributed.destroy_process_group()


def _under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def _choose_device(name: str | None) -> torch.device:
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.zeros(1, device=device).add_(1).item()  # filling alone needs no kernel built for this GPU
    except (RuntimeError, AssertionError, ImportError) as error:
        if name is None:
            return torch.device("cpu")
        cause = str(error).splitlines()[0]
        raise InputError(f"cannot use the device {name!r}: {cause}; --device cpu always works") from error
    return device
