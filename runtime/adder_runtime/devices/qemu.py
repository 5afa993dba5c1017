"""An emulated ARM processor: the device's own binaries and results, but not its speed."""

import os
import platform
import tempfile
from pathlib import Path

from adder_runtime.devices.channel import Channel
from adder_runtime.devices.runner import RunnerModel, explain_runner, runner_command
from adder_runtime.devices.target import Target
from adder_runtime.errors import InputError
from adder_runtime.files import StrPath
from adder_runtime.progress import Progress
from adder_runtime.session import Session
from adder_runtime.toolchain import get_toolkit, tools

# The part number that each core shows in /proc/cpuinfo. "max" has every extension, and passes for a recent phone's.
CPUS = {"cortex-a53": 0xD03, "cortex-a72": 0xD08, "cortex-a76": 0xD0B, "neoverse-n1": 0xD0C, "max": 0xD47}


class QemuTarget(Target):
    emulated = True

    def __init__(self, spec: str, progress: Progress) -> None:
        super().__init__(spec, progress)
        self._cpu = spec.removeprefix("qemu:")
        if self._cpu not in CPUS:
            raise InputError(f"unknown processor {self._cpu!r}: a qemu target is one of {', '.join(CPUS)}")
        self.device = f"{spec} (emulated)"

    def connect(self) -> None:
        self._root = Path(self._resources.enter_context(tempfile.TemporaryDirectory(prefix="adderctl-")))
        self._qemu = emulator(self._cpu, self._root)
        self._toolkit = get_toolkit("linux-aarch64", self._progress)

    def _load(self, model: StrPath, threads: int | None, profile: bool) -> RunnerModel:
        session = Session(model, threads=1)
        files = self._toolkit.runner, self._toolkit.library, self._toolkit.onnxruntime, session.path.absolute()
        command = runner_command([str(file) for file in files], threads, f"{self._root}/profile" if profile else None)
        # ADDERCTL_KERNEL names a kernel of the host.
        environment = {name: value for name, value in os.environ.items() if name != "ADDERCTL_KERNEL"}
        return RunnerModel(self, session, Channel([*self._qemu, *command], self._explain, environment))

    def _explain(self, status: int, errors: str) -> str:
        return f"on {self.spec}, {explain_runner(128 - status if status < 0 else status, errors) or errors}"


def emulator(cpu: str, root: Path) -> list[str]:
    """The command that runs an aarch64 program on `cpu`. It fills the empty folder `root` with what that needs."""
    qemu = tools.require("qemu-aarch64")
    if platform.machine() != "aarch64":
        libraries = Path(os.environ.get("QEMU_LD_PREFIX", "/usr/aarch64-linux-gnu"), "lib").absolute()
        if not (libraries / "ld-linux-aarch64.so.1").exists() or not any(libraries.glob("**/libstdc++.so.6")):
            raise InputError(
                f"ARM's C and C++ libraries are not in {libraries}: install Debian's or Ubuntu's "
                "libstdc++6-arm64-cross, or set QEMU_LD_PREFIX to an aarch64 system's root"
            )
        (root / "lib").symlink_to(libraries)
    # ONNX Runtime reads /proc/cpuinfo as it starts, and crashes on an x86 host's.
    core = f"CPU implementer\t: 0x41\nCPU architecture: 8\nCPU variant\t: 0x0\nCPU part\t: {CPUS[cpu]:#x}\n"
    (root / "proc").mkdir()
    (root / "proc/cpuinfo").write_text("".join(f"processor\t: {n}\n{core}\n" for n in range(os.cpu_count() or 1)))
    return [qemu, "-cpu", cpu, "-L", str(root)]
