"""The binaries that a device needs: ours, cross-built once, and ONNX Runtime's official one."""

from dataclasses import dataclass
from pathlib import Path

from adder_runtime.errors import InputError
from adder_runtime.progress import Progress, silent
from adder_runtime.toolchain import builds, onnxruntime_packages

PLATFORMS = ("linux-aarch64", "linux-x86_64", "android-arm64")


@dataclass(frozen=True)
class Toolkit:
    runner: Path
    library: Path
    classifier_library: Path
    onnxruntime: Path
    onnxruntime_licences: tuple[Path, ...]


def get_toolkit(
    platform: str, progress: Progress = silent, ndk: Path | None = None, aar: Path | None = None
) -> Toolkit:
    """Android needs the NDK's folder and ONNX Runtime's Android package, given here or by their variables."""
    if platform not in PLATFORMS:
        raise InputError(f"unknown platform {platform!r}: use one of {', '.join(PLATFORMS)}")
    if platform == "android-arm64":
        compiler = builds.ndk_compiler(ndk)
        runtime, licences = onnxruntime_packages.for_android(aar, progress)
    else:
        machine = platform.removeprefix("linux-")
        compiler = builds.zig_compiler(machine)
        runtime, licences = onnxruntime_packages.for_linux(machine, progress)
    built = builds.cross_build(platform, compiler, progress)
    return Toolkit(built / builds.RUNNER, built / builds.LIBRARY, built / builds.CLASSIFIER_LIBRARY, runtime, licences)
