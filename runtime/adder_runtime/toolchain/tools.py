"""The outside programs that targets and bundles need, and the cache of what they make."""

import os
import shutil
import subprocess
import sysconfig
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import platformdirs

from adder_runtime.errors import InputError

_EXTRA = "install adderctl's devices extra: pip install '.[devices]' in its source folder"
_REMEDIES = {
    "ssh": "install OpenSSH's client",
    "adb": "install Android's platform tools, and put them on PATH",
    "qemu-aarch64": "install qemu-user (it exists for Linux only)",
    "zig": _EXTRA,
    "cmake": _EXTRA,
    "ninja": _EXTRA,
}


def find(name: str) -> str | None:
    if name == "zig":  # only the package's, whose version we choose
        package = find_spec("ziglang")
        return str(Path(package.origin).resolve().with_name("zig")) if package and package.origin else None
    # An environment's own programs count even when it is not activated.
    return shutil.which(name, path=os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]))


def available() -> dict[str, str | None]:
    return {name: find(name) for name in _REMEDIES}


def require(name: str) -> str:
    if path := find(name):
        return path
    raise InputError(f"{name} is not installed: {_REMEDIES[name]}")


def run(command: Sequence[str], failure: str) -> None:
    """Run a build step quietly. If it fails, the message is `failure` and the end of the step's output."""
    # Flags meant for this machine's own compiler, as conda sets them, would spoil a build for another.
    environment = {name: value for name, value in os.environ.items() if name not in ("CXXFLAGS", "LDFLAGS")}
    result = subprocess.run(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=environment
    )
    if result.returncode:
        raise InputError("\n".join([failure, *result.stdout.decode(errors="replace").splitlines()[-20:]]))


def given(path: Path | None, variable: str, what: str) -> Path:
    if path is None and not os.environ.get(variable):
        raise InputError(f"a build for Android needs {what}: set {variable} to it")
    return (path or Path(os.environ[variable])).expanduser().absolute()


def cache(name: str) -> Path:
    return platformdirs.user_cache_path("adderctl") / "devices" / name
