"""Our binaries for another platform, cross-compiled once and kept."""

import hashlib
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import adder_runtime
from adder_runtime.errors import InputError
from adder_runtime.files import atomic_output, file_sha256
from adder_runtime.progress import Progress
from adder_runtime.toolchain import tools

GLIBC = (2, 28)
ANDROID_API = 24
NDK_VARIABLE = "ANDROID_NDK_HOME"

RUNNER = "adderctl-runner"
LIBRARY = "libadderctl.so"
CLASSIFIER_LIBRARY = "libadderctl_classifier.so"
BINARIES = (RUNNER, LIBRARY, CLASSIFIER_LIBRARY)


def source_folder() -> Path:
    """The C++ sources: inside an installed package, and around it in a checkout."""
    package = Path(adder_runtime.__file__).parent
    return package / "sources" if (package / "sources").is_dir() else package.parent


def source_files() -> list[Path]:
    sources = source_folder()
    below = (path for part in ("include", "runner", "src") for path in (sources / part).rglob("*") if path.is_file())
    return [sources / "CMakeLists.txt", *sorted(below)]


@dataclass(frozen=True)
class Compiler:
    """`version_file` is any small file that changes with the compiler's release."""

    cmake_options: Sequence[str]
    version_file: Path


def zig_compiler(machine: str) -> Compiler:
    zig = Path(tools.require("zig"))
    options = [
        "-DCMAKE_SYSTEM_NAME=Linux",
        f"-DCMAKE_SYSTEM_PROCESSOR={machine}",
        # `zig cc` compiles C++ too, without first spending minutes on a standard library that we do not use.
        f"-DCMAKE_CXX_COMPILER={zig};cc;-target;{machine}-linux-gnu.{GLIBC[0]}.{GLIBC[1]}",
    ]
    return Compiler(options, zig.parent / "lib/std/std.zig")


def ndk_compiler(ndk: Path | None) -> Compiler:
    ndk = tools.given(ndk, NDK_VARIABLE, "the folder of Android's NDK")
    toolchain = ndk / "build/cmake/android.toolchain.cmake"
    if not toolchain.is_file():
        raise InputError(f"{ndk} is not an Android NDK: it has no build/cmake/android.toolchain.cmake")
    options = [
        f"-DCMAKE_TOOLCHAIN_FILE={toolchain}",
        "-DANDROID_ABI=arm64-v8a",
        f"-DANDROID_PLATFORM=android-{ANDROID_API}",
        "-DANDROID_STL=none",
    ]
    return Compiler(options, ndk / "source.properties")


def cross_build(platform: str, compiler: Compiler, progress: Progress) -> Path:
    sources = source_folder()
    options = [*compiler.cmake_options, "-DCMAKE_BUILD_TYPE=Release", "-DADDERCTL_RUNNER=ON"]
    # Stripping also keeps the paths of this machine out of the binaries.
    options += [f"-DCMAKE_{kind}_LINKER_FLAGS_RELEASE=-s" for kind in ("EXE", "SHARED")]
    contents = [file_sha256(file) for file in [compiler.version_file, *source_files()] if file.is_file()]
    folder = tools.cache(f"{platform}-{hashlib.sha256(repr([options, contents]).encode()).hexdigest()[:16]}")
    if not all((folder / name).is_file() for name in BINARIES):
        cmake, ninja = tools.require("cmake"), tools.require("ninja")
        with tempfile.TemporaryDirectory() as build, progress(f"Building for {platform} (only once)", None):
            failure = f"the build for {platform} failed:"
            tools.run(
                [cmake, f"-S{sources}", f"-B{build}", "-GNinja", f"-DCMAKE_MAKE_PROGRAM={ninja}", *options], failure
            )
            tools.run([cmake, "--build", build, "--target", "adderctl", "adderctl_classifier", RUNNER], failure)
            for name in BINARIES:
                with atomic_output(folder / name) as temporary:
                    shutil.copy(Path(build, name), temporary)
    return folder
