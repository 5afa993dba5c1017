"""The most that a dataset may hold. Past these, the refusal comes before anything is read."""

from pathlib import Path

from adder_runtime.errors import InputError

MAX_ARRAY_BYTES = 4 * 2**30
MAX_CLASSES = 100_000


def check_bytes(path: Path, size: int) -> None:
    if size > MAX_ARRAY_BYTES:
        raise InputError(
            f"{path} holds {size / 2**30:.1f} GiB, and the limit for a dataset file is {MAX_ARRAY_BYTES >> 30} GiB: "
            "save larger data as folders of pictures, which are streamed"
        )
