"""Keeping freed memory for the next step, and giving it back between stages."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # mallopt's parameters
LARGEST_KEPT, MOST_KEPT = 2**26, 2**28


def reuse_freed_memory() -> None:
    """glibc hands every large tensor back to the kernel, and faulting it in again is a third of a MobileNet's step."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_TRIM_THRESHOLD, MOST_KEPT)
        mallopt(_MMAP_THRESHOLD, LARGEST_KEPT)


def release_freed_memory() -> None:
    """The holes that one kind of work leaves are of little use to the next, whose tensors have other sizes."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
