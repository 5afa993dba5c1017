"""Places to run a model: this machine, a board over ssh, a phone over adb, or an emulated ARM processor."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from adder_runtime.devices.adb import AdbTarget
from adder_runtime.devices.local import LocalTarget
from adder_runtime.devices.measurements import Measurements
from adder_runtime.devices.qemu import QemuTarget
from adder_runtime.devices.ssh import SshTarget
from adder_runtime.devices.target import LoadedModel, Target
from adder_runtime.errors import InputError
from adder_runtime.progress import Progress, silent

__all__ = ["LoadedModel", "Measurements", "Target", "open_target"]


@contextmanager
def open_target(spec: str, progress: Progress = silent) -> Iterator[Target]:
    """Connect to `spec`. Leaving the block ends every model that was loaded there."""
    with closing(_parse(spec, progress)) as target:
        target.connect()
        yield target


def _parse(spec: str, progress: Progress) -> Target:
    if spec == "local":
        return LocalTarget(spec, progress)
    for prefix, kind in (("ssh://", SshTarget), ("adb://", AdbTarget), ("qemu:", QemuTarget)):
        if spec.startswith(prefix):
            return kind(spec, progress)
    raise InputError(f"unknown target {spec!r}: use local, ssh://USER@HOST, adb://[SERIAL] or qemu:CPU")
