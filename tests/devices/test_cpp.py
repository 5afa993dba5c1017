"""What needs ONNX Runtime's real headers: the C++ example, the public header, and the runner's declarations."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from devices import elf

from adder_runtime.toolchain import builds, tools
from adder_runtime.toolchain.builds import source_folder

pytestmark = pytest.mark.devices

HERE = Path(__file__).parent
WARNINGS = ["-Wall", "-Wextra", "-Werror"]


def test_the_example_classifies_with_either_library(official, cifar10_test, native_toolkit, ort_include, tmp_path):
    runtime, build = tmp_path / "libonnxruntime.so.1", tmp_path / "build"
    runtime.symlink_to(native_toolkit.onnxruntime)  # the name that it asks the loader for
    cmake = tools.require("cmake")
    options = [f"-DONNXRUNTIME_INCLUDE={ort_include}", f"-DONNXRUNTIME_LIBRARY={runtime}"]
    options += ["-DCMAKE_BUILD_TYPE=None"]  # optimising the kernels takes minutes
    subprocess.run([cmake, "-S", HERE.parents[1] / "examples/cpp", "-B", build, *options], check=True)
    subprocess.run([cmake, "--build", build, "--parallel", str(os.cpu_count())], check=True)
    assert "libadderctl.so" in elf.needed(build / "classify") - elf.needed(build / "classify_static")

    frame = np.asarray(cifar10_test.picture(0).resize((64, 48)))
    (tmp_path / "frame.rgb").write_bytes(frame.tobytes())
    (tmp_path / "labels.txt").write_text("\n".join(cifar10_test.class_names))
    for program in ("classify", "classify_static"):
        command = [build / program, official["app"], "labels.txt", "frame.rgb", "48", "64"]
        assert subprocess.check_output(command, cwd=tmp_path, text=True) == "cat\n"


def test_the_library_links_with_no_processor_named_or_says_why_not(tmp_path):
    """CMake names none for iOS, and both for a universal build."""
    cmake, zig = tools.require("cmake"), builds.zig_compiler("aarch64").cmake_options
    options = [option for option in zig if "PROCESSOR" not in option] + ["-DCMAKE_SYSTEM_PROCESSOR="]
    options += ["-DCMAKE_BUILD_TYPE=None", "-DCMAKE_CXX_FLAGS=-O0 -fno-sanitize=undefined"]
    configure = [cmake, "-S", source_folder(), "-B", tmp_path, *options, "-DCMAKE_SHARED_LINKER_FLAGS=-Wl,-z,defs"]
    subprocess.run(configure, check=True)
    subprocess.run([cmake, "--build", tmp_path, "-j", "2", "--target", "adderctl", "adderctl_static"], check=True)
    assert "kNeon" in elf.readelf(tmp_path / "libadderctl.so", "--symbols")
    universal = subprocess.run([*configure, "-DCMAKE_OSX_ARCHITECTURES=arm64;x86_64"], capture_output=True, text=True)
    assert universal.returncode and "lipo" in universal.stderr


def test_the_public_header_is_c():
    subprocess.run(
        ["cc", "-std=c99", "-pedantic", *WARNINGS, "-fsyntax-only", source_folder() / "include/adderctl.h"], check=True
    )


def test_the_runner_has_no_warnings_and_declares_onnx_runtime_rightly(ort_include):
    runner = source_folder() / "runner"
    sources = [HERE / "abi_check.cc", *runner.glob("*.cc")]
    subprocess.run(
        [
            "c++",
            "-std=c++17",
            *WARNINGS,
            "-fsyntax-only",
            f"-I{runner}",
            f"-I{runner.parent}/include",
            "-isystem",
            ort_include,
            *sources,
        ],
        check=True,
    )
