"""The bundle's folder, with binaries for this machine. test_arm.py and test_android.py check the cross-built ones."""

import shutil
import subprocess
import zipfile

import numpy as np
import onnx
import pytest
from devices.fakes import ppm, save_classifier, save_model, save_two_inputs
from toys import COLOURS

from adder_runtime import bundle


@pytest.fixture
def make(adderctl, model, native_toolkit, tmp_path, monkeypatch):
    monkeypatch.setattr(bundle, "get_toolkit", lambda *_: native_toolkit)
    return lambda model=model, *options: adderctl("bundle", model, *options, "-o", tmp_path / "out", "--json")


def check(folder):
    return subprocess.run(bundle.CHECK_COMMAND, shell=True, cwd=folder, capture_output=True, text=True)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_bundle_checks_itself_wherever_it_is_moved(make, tmp_path):
    listed = make().json["files"]
    moved = (tmp_path / "out").rename(tmp_path / "some where")
    assert listed == {path.name: path.stat().st_size for path in moved.iterdir() if not path.is_symlink()}
    assert "MIT License" in (moved / "onnxruntime-LICENSE").read_text()
    result = check(moved)
    assert result.returncode == 0
    assert "self-check passed on 3 samples\nlatency_ms " in result.stdout


def test_the_self_check_notices_wrong_answers(make, tmp_path):
    make()
    other = save_classifier(tmp_path / "other.onnx", gain=1.2)
    command = [tmp_path / "out/adderctl-runner", other, "--check", tmp_path / "out/self-check.bin"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (1, "")
    assert "off by 20%" in result.stderr


def test_raw_tensors_with_several_inputs_become_the_self_check(make, tmp_path):
    model, data = save_two_inputs(tmp_path)
    assert "samples by --data" in make(model).err
    assert make(model, "--data", data).status == 0
    assert "passed on 3 samples" in check(tmp_path / "out").stdout
    recorded = (tmp_path / "out/self-check.bin").read_bytes()
    assert [sound.tobytes() in recorded for sound in np.load(data)["sound_test"]] == [True] * 3 + [False] * 2


def test_an_earlier_bundle_is_replaced_and_other_files_stay(make, tmp_path):
    make()
    (tmp_path / "out/notes.txt").write_text("mine")
    other = save_classifier(tmp_path / "other.onnx", gain=2.0)
    assert make(other).status == 0
    assert (tmp_path / "out/model.onnx").read_bytes() == other.read_bytes()
    assert (tmp_path / "out/notes.txt").read_text() == "mine"
    assert check(tmp_path / "out").returncode == 0


@pytest.mark.parametrize("name", ["model.onnx", "labels.txt", "SHA256SUMS"])
@pytest.mark.parametrize("in_a_bundle", [False, True])
def test_a_users_file_is_never_overwritten(make, tmp_path, name, in_a_bundle):
    (tmp_path / "out").mkdir()
    if in_a_bundle:
        make()
    (tmp_path / "out" / name).write_text("mine")
    before = contents(tmp_path / "out")
    outcome = make()
    assert outcome.status == 2
    assert "choose another folder" in outcome.err
    assert contents(tmp_path / "out") == before


def test_a_full_disk_leaves_the_earlier_bundle(make, tmp_path, monkeypatch):
    make()
    before, copy = contents(tmp_path / "out"), shutil.copyfile
    monkeypatch.setattr(shutil, "copyfile", lambda old, new: copy(old, "/dev/full" if new.suffix == ".h" else new))
    outcome = make(save_classifier(tmp_path / "other.onnx", gain=2.0))
    assert outcome.status == 2
    assert "No space left" in outcome.err
    assert contents(tmp_path / "out") == before


def test_weights_in_a_file_of_their_own_come_along(make, model, tmp_path):
    onnx.save(onnx.load(model), tmp_path / "split.onnx", save_as_external_data=True, size_threshold=0)
    assert make(tmp_path / "split.onnx").status == 0
    assert check(tmp_path / "out").returncode == 0


def test_an_app_builds_against_the_folder_alone(make, tmp_path):
    make()
    out = (tmp_path / "out").rename(tmp_path / "some where")
    subprocess.run(f"{bundle.C_COMMAND} -std=c99 -Wall -Wextra -pedantic -Werror", shell=True, cwd=out, check=True)
    frames = [np.full((48 + i, 64, 3), colour, np.uint8) for i, colour in enumerate(COLOURS.values())]
    (tmp_path / "frames.ppm").write_bytes(b"".join(map(ppm, frames)))
    lines = subprocess.check_output([out / "classify", out / "model.onnx", tmp_path / "frames.ppm"], text=True)
    assert lines == "".join(f"{name}\t0.8780\n" for name in COLOURS)
    assert (out / "labels.txt").read_text() == "red\ngreen\nblue\n"
    failed = subprocess.run([out / "classify", out / "README.txt", tmp_path / "frames.ppm"], capture_output=True)
    assert failed.returncode == 2 and b"ONNX Runtime" in failed.stderr


def test_onnx_runtime_can_be_linked_from_the_folder(make, tmp_path):
    make()
    source = "void* OrtGetApiBase(void); int main(void) { return !OrtGetApiBase(); }"
    build = "cc -xc - -L. -lonnxruntime -Wl,-rpath,'$ORIGIN' -o app && ./app"
    subprocess.run(build, shell=True, input=source, text=True, cwd=tmp_path / "out", check=True)


def test_the_wheel_is_this_installation(make, native_toolkit, tmp_path):
    make()
    (wheel,) = (tmp_path / "out").glob("adderctl-*-py3-none-manylinux_2_28_aarch64.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert archive.read("adder_runtime/libadderctl.so") == native_toolkit.library.read_bytes()
        names = archive.namelist()
    for end in ("report/model.html", "mnist-lenet5.onnx", "sources/CMakeLists.txt", "/METADATA", "/entry_points.txt"):
        assert sum(name.endswith(end) for name in names) == 1
    assert not any("pyc" in name or "direct_url" in name or "editable" in name for name in names)


def test_a_model_of_tensors_leaves_no_labels_behind(make, tmp_path):
    make()
    graph = "g (float[N, 2, 9] a, int64[N] b) => (float[N, 2, 9] y, int64[N] z) { y = Neg(a) z = Abs(b) }"
    assert make(save_model(tmp_path / "raw.onnx", graph)).status == 0
    assert not {"labels.txt", "classify.c"} & set(contents(tmp_path / "out"))
    assert "input a: float32 [any, 2, 9]" in (tmp_path / "out/README.txt").read_text()
    assert check(tmp_path / "out").returncode == 0


def test_a_link_to_the_users_model_is_not_written_through(make, model, tmp_path):
    make()
    mine = shutil.move(tmp_path / "out/model.onnx", tmp_path / "mine.onnx")
    (tmp_path / "out/model.onnx").symlink_to(mine)
    assert make(save_classifier(tmp_path / "other.onnx", gain=2.0)).status == 2
    assert mine.read_bytes() == model.read_bytes()


def test_what_a_platform_lacks_is_named(adderctl, model, tmp_path, monkeypatch):
    def refusal(platform, *options):
        outcome = adderctl("bundle", model, "-o", tmp_path / "out", "--platform", platform, *options)
        assert outcome.status == 2
        assert not (tmp_path / "out").exists()
        return outcome.err

    monkeypatch.delenv("ANDROID_NDK_HOME", raising=False)
    monkeypatch.delenv("ADDERCTL_ONNXRUNTIME_AAR", raising=False)
    assert "linux-aarch64, " in refusal("linux-armv7l")
    assert "set ANDROID_NDK_HOME" in refusal("android-arm64")
    assert "not an Android NDK" in refusal("android-arm64", "--ndk", tmp_path)
    (tmp_path / "build/cmake").mkdir(parents=True)
    (tmp_path / "build/cmake/android.toolchain.cmake").touch()
    monkeypatch.setenv("ANDROID_NDK_HOME", str(tmp_path))
    assert "set ADDERCTL_ONNXRUNTIME_AAR" in refusal("android-arm64")
    assert "is damaged" in refusal("android-arm64", "--onnxruntime-aar", model)
    with zipfile.ZipFile(tmp_path / "x86.aar", "w") as archive:
        archive.writestr("jni/x86/libonnxruntime.so", "")
    assert "no jni/arm64-v8a" in refusal("android-arm64", "--onnxruntime-aar", tmp_path / "x86.aar")
