"""The binaries that a device needs: ours, cross-built once, and ONNX Runtime's official one."""

import hashlib
import os
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

import onnxruntime
import platformdirs

import adder_runtime
from adder_runtime.devices import tools
from adder_runtime.devices.progress import Progress, silent
from adder_runtime.errors import InputError
from adder_runtime.files import atomic_output, require_file

PLATFORMS = ("linux-aarch64", "linux-x86_64", "android-arm64")
GLIBC = (2, 28)
ANDROID_API = 24
NDK_VARIABLE = "ANDROID_NDK_HOME"
AAR_VARIABLE = "ADDERCTL_ONNXRUNTIME_AAR"

RUNNER = "adderctl-runner"
LIBRARY = "libadderctl.so"
ONNXRUNTIME = "libonnxruntime.so"
_LICENCES = ("LICENSE", "ThirdPartyNotices.txt")


@dataclass(frozen=True)
class Toolkit:
    runner: Path
    library: Path
    onnxruntime: Path
    onnxruntime_licences: tuple[Path, ...]


def get_toolkit(
    platform: str, progress: Progress = silent, ndk: Path | None = None, aar: Path | None = None
) -> Toolkit:
    """Android needs the NDK's folder and ONNX Runtime's Android package, given here or by their variables."""
    if platform not in PLATFORMS:
        raise InputError(f"unknown platform {platform!r}: use one of {', '.join(PLATFORMS)}")
    if platform == "android-arm64":
        compiler = _ndk_compiler(ndk)
        runtime = _onnxruntime_for_android(aar)
        licences = Path(onnxruntime.__file__).parent  # the Android package holds none
    else:
        machine = platform.removeprefix("linux-")
        compiler = _zig_compiler(machine)
        runtime = licences = _onnxruntime_for_linux(machine, progress)
    built = _build(platform, compiler, progress)
    return Toolkit(built / RUNNER, built / LIBRARY, runtime / ONNXRUNTIME, tuple(licences / name for name in _LICENCES))


def source_folder() -> Path:
    """The C++ sources: inside an installed package, and around it in a checkout."""
    package = Path(adder_runtime.__file__).parent
    return package / "sources" if (package / "sources").is_dir() else package.parent


def sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(2**20):
            digest.update(chunk)
    return digest.hexdigest()


@dataclass(frozen=True)
class _Compiler:
    """`version_file` is any small file that changes with the compiler's release."""

    cmake_options: Sequence[str]
    version_file: Path


def _zig_compiler(machine: str) -> _Compiler:
    zig = Path(tools.require("zig"))
    options = [
        "-DCMAKE_SYSTEM_NAME=Linux",
        f"-DCMAKE_SYSTEM_PROCESSOR={machine}",
        # `zig cc` compiles C++ too, without first spending minutes on a standard library that we do not use.
        f"-DCMAKE_CXX_COMPILER={zig};cc;-target;{machine}-linux-gnu.{GLIBC[0]}.{GLIBC[1]}",
    ]
    return _Compiler(options, zig.parent / "lib/std/std.zig")


def _ndk_compiler(ndk: Path | None) -> _Compiler:
    ndk = _given(ndk, NDK_VARIABLE, "the folder of Android's NDK")
    toolchain = ndk / "build/cmake/android.toolchain.cmake"
    if not toolchain.is_file():
        raise InputError(f"{ndk} is not an Android NDK: it has no build/cmake/android.toolchain.cmake")
    options = [
        f"-DCMAKE_TOOLCHAIN_FILE={toolchain}",
        "-DANDROID_ABI=arm64-v8a",
        f"-DANDROID_PLATFORM=android-{ANDROID_API}",
        "-DANDROID_STL=none",
    ]
    return _Compiler(options, ndk / "source.properties")


def _given(path: Path | None, variable: str, what: str) -> Path:
    if path is None and not os.environ.get(variable):
        raise InputError(f"a build for Android needs {what}: set {variable} to it")
    return (path or Path(os.environ[variable])).expanduser().absolute()


def _build(platform: str, compiler: _Compiler, progress: Progress) -> Path:
    sources = source_folder()
    options = [*compiler.cmake_options, "-DCMAKE_BUILD_TYPE=Release", "-DADDERCTL_RUNNER=ON"]
    # Stripping also keeps the paths of this machine out of the binaries.
    options += [f"-DCMAKE_{kind}_LINKER_FLAGS_RELEASE=-s" for kind in ("EXE", "SHARED")]
    files = [*sources.glob("*"), *(f for part in ("include", "runner", "src") for f in (sources / part).rglob("*"))]
    contents = [sha256(file) for file in [compiler.version_file, *sorted(files)] if file.is_file()]
    folder = _cache(f"{platform}-{hashlib.sha256(repr([options, contents]).encode()).hexdigest()[:16]}")
    if not all((folder / name).is_file() for name in (RUNNER, LIBRARY)):
        cmake, ninja = tools.require("cmake"), tools.require("ninja")
        with tempfile.TemporaryDirectory() as build, progress(f"Building for {platform} (only once)", None):
            failure = f"the build for {platform} failed:"
            tools.run(
                [cmake, f"-S{sources}", f"-B{build}", "-GNinja", f"-DCMAKE_MAKE_PROGRAM={ninja}", *options], failure
            )
            tools.run([cmake, "--build", build, "--target", "adderctl", RUNNER], failure)
            for name in (RUNNER, LIBRARY):
                with atomic_output(folder / name) as temporary:
                    shutil.copy(Path(build, name), temporary)
    return folder


def _onnxruntime_for_linux(machine: str, progress: Progress) -> Path:
    """The release that this machine has, so that both give the same answers. Before 1.20, wheels lack the library."""
    version = onnxruntime.__version__
    if tuple(map(int, version.split(".")[:2])) < (1, 20):
        version = "1.20.1"
    folder = _cache(f"onnxruntime-{version}-linux-{machine}")
    members = {name: f"onnxruntime/{name}" for name in _LICENCES} | {ONNXRUNTIME: f"onnxruntime/capi/{ONNXRUNTIME}.*"}
    if not all((folder / name).is_file() for name in members):
        with tempfile.TemporaryDirectory() as download, progress(f"Downloading ONNX Runtime {version}", None):
            pip = [sys.executable, "-I", "-m", "pip", "download", "--no-deps", "--only-binary=:all:", "-d", download]
            pip += [f"--platform=manylinux_2_{minor}_{machine}" for minor in (27, GLIBC[1])]
            failure = f"pip cannot download ONNX Runtime {version} for {machine}; that takes the network, once:"
            tools.run([*pip, f"onnxruntime=={version}"], failure)
            _extract(next(Path(download).glob("*.whl")), members, folder)
    return folder


def _onnxruntime_for_android(aar: Path | None) -> Path:
    what = "ONNX Runtime's Android package (the .aar of com.microsoft.onnxruntime:onnxruntime-android)"
    aar = require_file(_given(aar, AAR_VARIABLE, what), what)
    folder = _cache(f"onnxruntime-android-{sha256(aar)[:16]}")
    if not (folder / ONNXRUNTIME).is_file():
        _extract(aar, {ONNXRUNTIME: f"jni/arm64-v8a/{ONNXRUNTIME}"}, folder)
    return folder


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


def _cache(name: str) -> Path:
    return platformdirs.user_cache_path("adderctl") / "devices" / name
