"""Where the native library is, and which of its kernels this processor runs."""

import ctypes
import os
from pathlib import Path

import adder_runtime
from adder_runtime.errors import InputError
from adder_runtime.installation import require_supported_host


def library_path() -> str:
    """The custom-operator library, for `SessionOptions.register_custom_ops_library`."""
    for folder in adder_runtime.__path__:  # an editable install keeps built files apart from the source
        path = Path(folder, "libadderctl.so")
        if path.is_file():
            return str(path)
    require_supported_host()
    raise InputError("the native library libadderctl.so is missing: reinstall adderctl, with a C++ compiler at hand")


def available_kernels() -> list[str]:
    """The names of all kernels that this processor can run."""
    return (_ask("adderctl_kernels") or "").split()


def active_kernel() -> str:
    """The kernel in use: the fastest, unless ADDERCTL_KERNEL names another."""
    name = _ask("adderctl_kernel")
    if name is None:
        asked = os.environ.get("ADDERCTL_KERNEL")
        raise InputError(f"ADDERCTL_KERNEL is {asked!r}, but this processor runs: {', '.join(available_kernels())}")
    return name


def _ask(symbol: str) -> str | None:
    try:
        function = ctypes.CDLL(library_path())[symbol]
    except OSError as error:
        raise InputError(f"the native library does not load ({error}): reinstall adderctl") from error
    function.restype = ctypes.c_char_p
    answer: bytes | None = function()
    return None if answer is None else answer.decode()
