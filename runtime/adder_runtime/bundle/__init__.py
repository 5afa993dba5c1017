"""One folder that runs a model on a device with nothing installed."""

import shutil
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pooch import file_hash

from adder_runtime.benchmarking.samples import sample_inputs
from adder_runtime.devices.protocol import Kind, encode
from adder_runtime.errors import CheckError, InputError
from adder_runtime.files import StrPath, atomic_output
from adder_runtime.progress import Progress, silent
from adder_runtime.self_test import SELF_TEST_TOLERANCE
from adder_runtime.session import Session
from adder_runtime.toolchain import get_toolkit
from adder_runtime.toolchain.builds import LIBRARY, RUNNER, source_folder
from adder_runtime.toolchain.onnxruntime_packages import ONNXRUNTIME

MODEL = "model.onnx"
SELF_CHECK = "self-check.bin"
CHECKSUMS = "SHA256SUMS"
CHECK_COMMAND = f"sha256sum -c {CHECKSUMS} && ./{RUNNER} {MODEL} --check {SELF_CHECK}"

SAMPLES = 3

_README = f"""An AdderNet with all that it needs to run on {{platform}}. To check it there:

    {CHECK_COMMAND}

In an application, register {LIBRARY} with ONNX Runtime (see adderctl.h) before opening {MODEL}.
{ONNXRUNTIME} is Microsoft's ONNX Runtime, under the licence beside it.
"""


@dataclass(frozen=True)
class Bundle:
    path: Path
    platform: str
    bytes: int
    files: dict[str, int]


def write_bundle(
    model: StrPath,
    platform: str,
    folder: Path,
    *,
    size: tuple[int, int] | None = None,
    ndk: Path | None = None,
    aar: Path | None = None,
    progress: Progress = silent,
) -> Bundle:
    """It replaces the files of an earlier bundle in `folder`, and never any other."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    session = Session(model)
    written = {SELF_CHECK: _self_check(session, size), "README.txt": _README.format(platform=platform).encode()}
    toolkit = get_toolkit(platform, progress, ndk, aar)
    copied = {
        MODEL: session.path,
        RUNNER: toolkit.runner,
        LIBRARY: toolkit.library,
        "adderctl.h": source_folder() / "include/adderctl.h",
        ONNXRUNTIME: toolkit.onnxruntime,
        **{f"onnxruntime-{path.name}": path for path in toolkit.onnxruntime_licences},
    }
    names = [*copied, *written]
    _refuse_foreign_files(folder, names)
    with ExitStack() as stack:  # nothing takes its place until everything is written; the checksums go last
        staged = {name: stack.enter_context(atomic_output(folder / name)) for name in [CHECKSUMS, *names]}
        for name, source in copied.items():
            shutil.copyfile(source, staged[name])
        for name, content in written.items():
            staged[name].write_bytes(content)
        _require_self_contained(staged[MODEL], session.path)
        staged[RUNNER].chmod(0o755)
        staged[CHECKSUMS].write_text("".join(f"{_checksum(staged[name], name)}\n" for name in names))
        sizes = {name: staged[name].stat().st_size for name in [*names, CHECKSUMS]}
    return Bundle(folder, platform, sum(sizes.values()), sizes)


def _self_check(session: Session, size: tuple[int, int] | None) -> bytes:
    """Requests for the runner: inputs, a run, and the outputs that this machine gave."""
    messages = []
    for seed in range(SAMPLES):
        inputs = sample_inputs(session, session.fixed_batch or 1, size, seed)
        outputs = session.run_all(*inputs)
        if not all(isinstance(output, np.ndarray) for output in outputs):
            raise InputError(f"{session.path} has an output that is not a tensor")
        if not all(np.isfinite(output).all() for output in outputs if output.dtype.kind == "f"):
            raise CheckError(f"{session.path} gives NaN or infinity on ordinary inputs")
        messages += [encode(Kind.INPUTS, inputs), encode(Kind.RUN, number=1)]
        messages.append(encode(Kind.EXPECT, outputs, number=round(1e6 * SELF_TEST_TOLERANCE)))
    return b"".join(messages)


def _require_self_contained(copy: Path, model: Path) -> None:
    try:
        Session(copy, threads=1)
    except InputError as error:
        raise InputError(f"{model} does not load away from its folder: save it with its weights inside") from error


def _refuse_foreign_files(folder: Path, names: Collection[str]) -> None:
    checksums = folder / CHECKSUMS
    ours = checksums.read_text(errors="replace").splitlines() if checksums.is_file() else []
    foreign = [
        name
        for name in names
        if (path := folder / name).exists() and not (path.is_file() and _checksum(path, name) in ours)
    ]
    if any(line.partition("  ")[2] not in names for line in ours):
        foreign.append(CHECKSUMS)
    if foreign:
        raise InputError(f"{folder / foreign[0]} is not from an earlier bundle, or was changed: choose another folder")


def _checksum(path: Path, name: str) -> str:
    return f"{file_hash(str(path))}  {name}"
