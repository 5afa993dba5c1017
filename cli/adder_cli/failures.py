"""The one table from exception to message and exit status. What it does not list is our fault, and keeps its trace."""

from collections.abc import Callable
from typing import Any, NamedTuple

from adder_runtime.errors import CheckError, InputError

CHECK_FAILED = 1
BAD_INPUT = 2


class Failure(NamedTuple):
    message: str
    status: int


def _missing_extra(error: ModuleNotFoundError) -> str | None:
    from adder_runtime.installation import TRAIN_EXTRA, train_extra_advice

    package = (error.name or "").partition(".")[0]
    if package not in TRAIN_EXTRA:
        return None
    return (
        f"this needs the train extra, adderctl[train], and {TRAIN_EXTRA[package]} is not installed.\n"
        + train_extra_advice()
    )


def _system_error(error: OSError) -> str:
    return f"{error.filename}: {error.strerror}" if error.filename else str(error)


_TABLE: tuple[tuple[type[Exception], Callable[[Any], str | None], int], ...] = (
    (CheckError, str, CHECK_FAILED),
    (InputError, str, BAD_INPUT),
    (ModuleNotFoundError, _missing_extra, BAD_INPUT),
    (OSError, _system_error, BAD_INPUT),
    (MemoryError, lambda _: "out of memory: use a smaller batch, picture size or dataset", BAD_INPUT),
)


def explain(error: Exception) -> Failure | None:
    for kind, describe, status in _TABLE:
        if isinstance(error, kind) and (message := describe(error)) is not None:
            return Failure(message, status)
    return None
