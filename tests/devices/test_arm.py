"""The official checkpoint, through the real aarch64 ONNX Runtime and our cross-built library, under qemu."""

import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from devices import elf
from devices.fakes import PI_SYSFS, ppm, save_model, write_files

from adder_runtime import Classifier, InputError, Session, toolchain
from adder_runtime.bundle import C_COMMAND
from adder_runtime.devices import open_target
from adder_runtime.devices.qemu import emulator
from adder_runtime.progress import silent
from adder_runtime.toolchain import builds, onnxruntime_packages, tools

pytestmark = pytest.mark.devices

KERNELS = {"cortex-a53": "neon", "cortex-a76": "neon-dot", "max": "neon-i8mm"}


def with_every_byte_tensor_as_output(path, folder):
    model = onnx.load(path)
    tensors = [value for value in model.graph.value_info if value.type.tensor_type.elem_type == onnx.TensorProto.UINT8]
    model.graph.output.extend(value for value in tensors if value.name in {n.output[0] for n in model.graph.node})
    onnx.save(model, folder / path.name)
    return folder / path.name


@pytest.mark.parametrize("cpu", KERNELS)
def test_each_processor_gives_this_machines_answers(cpu, official, cifar10_test, tmp_path):
    here = Session(official["float"])
    batch = here.info.to_input(cifar10_test.pixels[:2])
    with open_target(f"qemu:{cpu}") as target:
        there = target.load(official["float"])
        np.testing.assert_allclose(there.run_all(batch)[0], here.run(batch), atol=2e-3)
        assert there.measurements().kernel == KERNELS[cpu]
        for name in ("int8", "int4"):
            opened = with_every_byte_tensor_as_output(official[name], tmp_path)
            expected = Session(opened).run_all(batch)
            assert len(expected) > 21, "the logits, and a tensor for each layer"
            for actual, wanted in zip(target.load(opened).run_all(batch), expected, strict=True):
                np.testing.assert_array_equal(actual, wanted, strict=True)


def test_emulation_reports_answers_and_no_timings(adderctl, official, cifar10_test, tmp_path):
    np.savez(tmp_path / "data.npz", x_test=cifar10_test.pixels[:16], y_test=cifar10_test.labels[:16])
    target = ("--target", "qemu:cortex-a53", "--json")
    validated = adderctl("validate", official["app"], "--data", tmp_path / "data.npz", *target).json
    assert (validated["samples"], validated["agreement"]) == (16, 100)
    benched = adderctl("bench", official["int8"], *target).json
    assert benched["settings"] == benched["layers"] == []
    for measured in (validated, benched["target"]):
        assert (measured["emulated"], measured["kernel"]) == (True, "neon")
        assert measured["latency_ms"] is measured["load_ms"] is measured["peak_memory_bytes"] is None


def test_a_bundle_passes_its_check_on_a_pi(adderctl, official, tmp_path):
    out, root = tmp_path / "out", tmp_path / "root"
    assert adderctl("bundle", official["int8"], "--platform", "linux-aarch64", "-o", out).status == 0
    for name in ("adderctl-runner", "libadderctl.so", "libadderctl_classifier.so", "libonnxruntime.so"):
        assert elf.newest_glibc(out / name) <= (2, 28)
    for name in ("adderctl-runner", "libadderctl.so", "libadderctl_classifier.so"):
        assert elf.needed(out / name) <= {"libc.so.6", "libdl.so.2", "libm.so.6", "libpthread.so.0"}
        for private in (builds.source_folder(), Path(tools.require("zig")).parent):
            assert bytes(private) not in (out / name).read_bytes()
    assert "Microsoft" in (out / "onnxruntime-LICENSE").read_text()

    write_files(root / "sys", PI_SYSFS)  # qemu looks for every path under `root` first
    command = [*emulator("cortex-a72", root), "./adderctl-runner", "model.onnx", "--check", "self-check.bin"]
    lines = subprocess.check_output(command, cwd=out, text=True).splitlines()
    assert lines[0] == "self-check passed on 3 samples"
    assert {"kernel neon", "governor ondemand", "millidegrees 61835", "undervoltage 1"} <= set(lines)


@pytest.fixture
def pi(adderctl, official, tmp_path):
    """Runs a command in an int8 model's bundle, on an emulated Pi 4."""
    assert adderctl("bundle", official["app"], "--platform", "linux-aarch64", "-o", tmp_path / "out").status == 0
    (tmp_path / "root").mkdir()
    qemu = emulator("cortex-a72", tmp_path / "root")
    return lambda *command, **more: subprocess.check_output([*qemu, *command], cwd=tmp_path / "out", text=True, **more)


def test_the_runner_and_the_c_example_label_frames_as_python_does_here(pi, official, cifar10_test, tmp_path):
    sizes = [(64, 48), (33, 200), (640, 480), (17, 17)]
    frames = [np.asarray(cifar10_test.picture(index).resize(size)) for index, size in enumerate(sizes)]
    (tmp_path / "out/frames.ppm").write_bytes(b"".join(map(ppm, frames)))
    expected = "".join(f"{seen.label}\t{seen.confidence:.4f}\n" for seen in map(Classifier(official["app"]), frames))
    compiler = f"{tools.require('zig')} cc -target aarch64-linux-gnu.2.28"
    subprocess.run(C_COMMAND.replace("cc", compiler, 1), shell=True, cwd=tmp_path / "out", check=True)
    assert pi("./adderctl-runner", "model.onnx", "frames.ppm", "--top", "1") == expected
    assert pi("./classify", "model.onnx", "frames.ppm") == expected


def test_the_wheel_installs_and_classifies_with_no_compiler(pi, cifar10_test, tmp_path):
    if not (prefix := os.environ.get("ADDERCTL_ARM_PYTHON")):
        pytest.skip("ADDERCTL_ARM_PYTHON does not name an arm64 Python with adderctl's dependencies")
    python, bare = f"{prefix}/bin/python3", {"PATH": "/nowhere", "PYTHONUSERBASE": str(tmp_path / "user")}
    (wheel,) = (tmp_path / "out").glob("*.whl")
    pi(python, "-m", "pip", "install", "--user", "--no-index", "--no-compile", wheel, env=bare)
    cifar10_test.picture(0).resize((64, 48)).save(tmp_path / "out/cat.png")
    script = """import adder_runtime, numpy, PIL.Image
classifier = adder_runtime.Classifier("model.onnx")
print(classifier(numpy.asarray(PIL.Image.open("cat.png"))).label, classifier.session.kernel)"""
    assert pi(python, "-c", script, env=bare) == "cat neon\n"
    assert (tmp_path / "user/bin/adderctl").is_file()


def test_the_resize_gives_this_machines_bytes(tmp_path):
    node = "ai.adderctl.FitFrame<height=37, width=50, channels={}, crop=[7, 8], bgr=1>(x)"
    graph = f"""g (uint8[N, H, W, C] x) => (uint8[N, 37, 50, 3] rgb, uint8[N, 37, 50, 1] grey)
        {{ rgb = {node.format(3)} grey = {node.format(1)} }}"""
    path, random = save_model(tmp_path / "fit.onnx", graph), np.random.default_rng(0)
    with open_target("qemu:cortex-a53") as target:
        there, here = target.load(path), Session(path)
        for shape in [(480, 640, 3), (1, 1, 1), *([*random.integers(1, 200, 2), 4 - n % 2] for n in range(20))]:
            frame = random.integers(0, 256, (1, *shape), np.uint8)
            np.testing.assert_equal(there.run_all(frame), here.run_all(frame))


def test_a_distributions_onnx_runtime_gets_the_nearest_release(monkeypatch):
    monkeypatch.setattr(onnxruntime, "__version__", "1.31.9+dfsg")
    assert b"VERS_1.31.1" in onnxruntime_packages.for_linux("aarch64", silent)[0].read_bytes()


def test_a_second_use_builds_and_downloads_nothing(monkeypatch):
    first = toolchain.get_toolkit("linux-aarch64")
    monkeypatch.delattr(tools, "run")
    assert toolchain.get_toolkit("linux-aarch64") == first


def test_missing_arm_libraries_are_named(tmp_path, monkeypatch):
    monkeypatch.setenv("QEMU_LD_PREFIX", str(tmp_path))
    with pytest.raises(InputError, match=r"libstdc\+\+6-arm64-cross"), open_target("qemu:cortex-a53"):
        pass
