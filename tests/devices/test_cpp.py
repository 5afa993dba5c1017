"""What needs ONNX Runtime's real headers: the C++ example, the public header, and the runner's declarations."""

import os
import subprocess
from pathlib import Path

import pytest
from devices import elf

from adder_runtime import Session
from adder_runtime.toolchain import tools
from adder_runtime.toolchain.builds import source_folder

pytestmark = pytest.mark.devices

HERE = Path(__file__).parent
WARNINGS = ["-Wall", "-Wextra", "-Werror"]


def test_the_example_classifies_with_either_library(official, cifar10_test, native_toolkit, ort_include, tmp_path):
    runtime, build = tmp_path / "libonnxruntime.so.1", tmp_path / "build"
    runtime.symlink_to(native_toolkit.onnxruntime)  # the name that it asks the loader for
    cmake = tools.require("cmake")
    options = [f"-DONNXRUNTIME_INCLUDE={ort_include}", f"-DONNXRUNTIME_LIBRARY={runtime}"]
    subprocess.run([cmake, "-S", HERE.parents[1] / "examples/cpp", "-B", build, *options], check=True)
    subprocess.run([cmake, "--build", build, "--parallel", str(os.cpu_count())], check=True)
    assert "libadderctl.so" in elf.needed(build / "classify") - elf.needed(build / "classify_static")

    session, picture = Session(official["app"]), tmp_path / "picture.rgb"
    picture.write_bytes(cifar10_test.pixels[0].tobytes())
    best = session.run(cifar10_test.pixels[:1].copy()).max()
    for program in ("classify", "classify_static"):
        answer = subprocess.check_output([build / program, official["app"], picture], text=True)
        assert answer == f"class {cifar10_test.labels[0]} score {best:g} kernel {session.kernel}\n"


def test_the_public_header_is_c():
    subprocess.run(
        ["cc", "-std=c99", "-pedantic", *WARNINGS, "-fsyntax-only", source_folder() / "include/adderctl.h"], check=True
    )


def test_the_runner_has_no_warnings_and_declares_onnx_runtime_rightly(ort_include):
    runner = source_folder() / "runner"
    sources = [HERE / "abi_check.cc", *runner.glob("*.cc")]
    subprocess.run(
        ["c++", "-std=c++17", *WARNINGS, "-fsyntax-only", f"-I{runner}", "-isystem", ort_include, *sources], check=True
    )
