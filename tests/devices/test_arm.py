"""The official checkpoint, through the real aarch64 ONNX Runtime and our cross-built library, under qemu."""

import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from devices import elf
from devices.fakes import PI_SYSFS, write_files

from adder_runtime import InputError, Session, toolchain
from adder_runtime.devices import open_target
from adder_runtime.devices.qemu import emulator
from adder_runtime.toolchain import builds, tools

pytestmark = pytest.mark.devices

KERNELS = {"cortex-a53": "neon", "cortex-a72": "neon", "cortex-a76": "neon-dot"}


def with_every_byte_tensor_as_output(path, folder):
    model = onnx.load(path)
    tensors = [value for value in model.graph.value_info if value.type.tensor_type.elem_type == onnx.TensorProto.UINT8]
    model.graph.output.extend(value for value in tensors if value.name in {n.output[0] for n in model.graph.node})
    onnx.save(model, folder / path.name)
    return folder / path.name


@pytest.mark.parametrize("cpu", KERNELS)
def test_each_processor_gives_this_machines_answers(cpu, official, cifar10_test, tmp_path):
    here = Session(official["float"])
    batch = here.info.to_input(cifar10_test.pixels[:3])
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
    for name in ("adderctl-runner", "libadderctl.so", "libonnxruntime.so"):
        assert elf.newest_glibc(out / name) <= (2, 28)
    for name in ("adderctl-runner", "libadderctl.so"):
        assert elf.needed(out / name) <= {"libc.so.6", "libdl.so.2", "libm.so.6", "libpthread.so.0"}
        for private in (builds.source_folder(), Path(tools.require("zig")).parent):
            assert bytes(private) not in (out / name).read_bytes()
    assert "Microsoft" in (out / "onnxruntime-LICENSE").read_text()

    write_files(root / "sys", PI_SYSFS)  # qemu looks for every path under `root` first
    command = [*emulator("cortex-a72", root), "./adderctl-runner", "model.onnx", "--check", "self-check.bin"]
    lines = subprocess.check_output(command, cwd=out, text=True).splitlines()
    assert lines[0] == "self-check passed on 3 samples"
    assert {"kernel neon", "governor ondemand", "millidegrees 61835", "undervoltage 1"} <= set(lines)


def test_a_second_use_builds_and_downloads_nothing(monkeypatch):
    first = toolchain.get_toolkit("linux-aarch64")
    monkeypatch.delattr(tools, "run")
    assert toolchain.get_toolkit("linux-aarch64") == first


def test_missing_arm_libraries_are_named(tmp_path, monkeypatch):
    monkeypatch.setenv("QEMU_LD_PREFIX", str(tmp_path))
    with pytest.raises(InputError, match=r"libstdc\+\+6-arm64-cross"), open_target("qemu:cortex-a53"):
        pass
