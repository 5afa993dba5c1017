"""Writing files so that nothing is lost."""

import hashlib
import os
import stat
import tempfile
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from adder_runtime.errors import InputError
from adder_runtime.text import format_bytes

StrPath = str | os.PathLike[str]
Kind = Literal["model", "report", "checkpoint"]

_KIND_BY_SUFFIX: dict[str, Kind] = {".onnx": "model", ".html": "report", ".htm": "report"}


def require_file(path: StrPath, what: str) -> Path:
    """`path` as a Path, if a regular file with some content is there."""
    path = path if isinstance(path, Path) else Path(path)
    try:
        status = path.stat()
    except FileNotFoundError as error:
        raise InputError(f"{path} does not exist") from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if stat.S_ISDIR(status.st_mode):
        raise InputError(f"{path} is a folder, not {what}")
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"{path} is not a regular file")
    if status.st_size == 0:
        raise InputError(f"{path} is empty, not {what}")
    return path


def read_text(path: Path, most_bytes: int) -> str:
    if path.stat().st_size > most_bytes:
        raise InputError(f"{path} is past the limit of {format_bytes(most_bytes)} for such a file")
    content = path.read_text("utf-8-sig", errors="replace")
    if "\ufffd" in content or "\0" in content:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8")
    return unicodedata.normalize("NFC", content)


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def kind_of(path: Path) -> Kind | None:
    """What a file holds, by its first bytes or else by its name."""
    with path.open("rb") as file:
        start = file.read(14)
    if start.startswith((b"PK", b"\x80")) or start[4:10] == b'\0\0\0\0{"':  # zip, pickle, safetensors
        return "checkpoint"
    if start.startswith(b"\x08"):  # ONNX's first field is its version
        return "model"
    return "report" if start.lower() == b"<!doctype html" else _KIND_BY_SUFFIX.get(path.suffix.lower())


@contextmanager
def atomic_output(path: StrPath) -> Iterator[Path]:
    """Yield a temporary path to write. It replaces `path` in one step, and only if the block succeeds."""
    try:
        target = Path(os.path.realpath(path))  # write through a symbolic link, as open() would
        check_output(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        # A folder of its own lets the file keep its name, by which some writers choose the format.
        with tempfile.TemporaryDirectory(prefix=".adderctl-", dir=target.parent) as folder:
            temporary = Path(folder, Path(path).name)
            yield temporary
            if target.exists():
                temporary.chmod(target.stat().st_mode & 0o777)
            with temporary.open("rb") as written:
                os.fsync(written.fileno())
            temporary.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error


def check_output(output: StrPath, *inputs: StrPath | None, kind: Kind | None = None) -> None:
    """Refuse, before any work is done, a file that could not or should not be written.

    An output of some `kind` replaces only a file of that kind: anything else under its name is a slip of the user's.
    """
    path = Path(output)
    if path.exists() and not path.is_file():
        raise InputError(f"cannot write {path}: it is {'a folder' if path.is_dir() else 'not a regular file'}")
    folder = next(parent for parent in Path(os.path.realpath(path)).parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"cannot write {path}: {folder} is not a folder that you may write to")
    refuse_overwriting_input(output, *inputs)
    if path.exists() and path.suffix.lower() not in (".onnx", ".html"):  # which no dataset is made of
        for source in filter(None, inputs):
            if path.resolve().is_relative_to(os.path.realpath(source)):
                raise InputError(f"{output} is also an input, being in {source}: choose another name for the output")
    if kind and path.exists() and path.stat().st_size and kind_of(path) != kind:
        raise InputError(
            f"{output} exists and is not a {kind}, so it is not replaced: choose another name, or remove it"
        )


def refuse_overwriting_input(output: StrPath, *inputs: StrPath | None) -> None:
    """Refuse an output that is one of the inputs, under any name."""
    for source in filter(None, inputs):
        with suppress(OSError):  # one of the two is not there
            if Path(output).samefile(source):
                raise InputError(f"{output} is also an input: choose another name for the output")
