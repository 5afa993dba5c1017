"""ONNX Runtime's library for a device, with its licences, out of Microsoft's own packages."""

import re
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path

import onnxruntime

from adder_runtime.errors import InputError
from adder_runtime.files import atomic_output, file_sha256, require_file
from adder_runtime.progress import Progress
from adder_runtime.toolchain import tools
from adder_runtime.toolchain.builds import GLIBC

ONNXRUNTIME = "libonnxruntime.so"
AAR_VARIABLE = "ADDERCTL_ONNXRUNTIME_AAR"

_LICENCES = ("LICENSE", "ThirdPartyNotices.txt")

Runtime = tuple[Path, tuple[Path, ...]]


def for_linux(machine: str, progress: Progress) -> Runtime:
    """This machine's release, so that both give the same answers, or else the newest before it.

    Distributions build releases that PyPI never had.
    """
    newest = ".".join(re.findall(r"\d+", onnxruntime.__version__)[:3])
    folder = tools.cache(f"onnxruntime-{newest}-linux-{machine}")
    members = {name: f"onnxruntime/{name}" for name in _LICENCES} | {ONNXRUNTIME: f"onnxruntime/capi/{ONNXRUNTIME}.*"}
    if not all((folder / name).is_file() for name in members):
        with tempfile.TemporaryDirectory() as download, progress("Downloading ONNX Runtime (only once)", None):
            pip = [sys.executable, "-I", "-m", "pip", "download", "--no-deps", "--only-binary=:all:", "-d", download]
            pip += [f"--platform=manylinux_2_{minor}_{machine}" for minor in (27, GLIBC[1])]
            wanted = f"onnxruntime<={newest}"
            tools.run([*pip, wanted], f"pip cannot get {wanted} for {machine}:")
            _extract(next(Path(download).glob("*.whl")), members, folder)
    return folder / ONNXRUNTIME, tuple(folder / name for name in _LICENCES)


def for_android(aar: Path | None, progress: Progress) -> Runtime:
    what = "ONNX Runtime's Android package (the .aar of com.microsoft.onnxruntime:onnxruntime-android)"
    aar = require_file(tools.given(aar, AAR_VARIABLE, what), what)
    folder = tools.cache(f"onnxruntime-android-{file_sha256(aar)[:16]}")
    if not (folder / ONNXRUNTIME).is_file():
        _extract(aar, {ONNXRUNTIME: f"jni/arm64-v8a/{ONNXRUNTIME}"}, folder)
    # The Android package holds no licences, nor does a distribution's Python package.
    licences = tuple(Path(onnxruntime.__file__).with_name(name) for name in _LICENCES)
    return folder / ONNXRUNTIME, licences if all(map(Path.is_file, licences)) else for_linux("aarch64", progress)[1]


def _extract(package: Path, patterns: Mapping[str, str], folder: Path) -> None:
    try:
        with zipfile.ZipFile(package) as archive:
            for name, pattern in patterns.items():
                member = next((member for member in archive.namelist() if fnmatchcase(member, pattern)), None)
                if member is None:
                    raise InputError(f"{package} is not the expected package of ONNX Runtime: it has no {pattern}")
                with atomic_output(folder / name) as path, archive.open(member) as source, path.open("wb") as copy:
                    shutil.copyfileobj(source, copy)
    except (zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{package} is damaged, or is not a package of ONNX Runtime: {error}") from error
