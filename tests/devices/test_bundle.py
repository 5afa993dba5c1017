"""The bundle's folder, with binaries for this machine. test_arm.py and test_android.py check the cross-built ones."""

import shutil
import subprocess
import zipfile

import onnx
import pytest
from devices.fakes import save_classifier

from adder_runtime import bundle


@pytest.fixture
def make(adderctl, model, native_toolkit, tmp_path, monkeypatch):
    monkeypatch.setattr(bundle, "get_toolkit", lambda *_: native_toolkit)
    return lambda model=model: adderctl("bundle", model, "-o", tmp_path / "out", "--json")


def check(folder):
    return subprocess.run(bundle.CHECK_COMMAND, shell=True, cwd=folder, capture_output=True, text=True)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_bundle_checks_itself_wherever_it_is_moved(make, tmp_path):
    listed = make().json["files"]
    moved = (tmp_path / "out").rename(tmp_path / "some where")
    assert listed == {path.name: path.stat().st_size for path in moved.iterdir()}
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


def test_an_earlier_bundle_is_replaced_and_other_files_stay(make, tmp_path):
    make()
    (tmp_path / "out/notes.txt").write_text("mine")
    other = save_classifier(tmp_path / "other.onnx", gain=2.0)
    assert make(other).status == 0
    assert (tmp_path / "out/model.onnx").read_bytes() == other.read_bytes()
    assert (tmp_path / "out/notes.txt").read_text() == "mine"
    assert check(tmp_path / "out").returncode == 0


@pytest.mark.parametrize("name", ["model.onnx", "README.txt", "SHA256SUMS"])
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


def test_a_model_with_its_weights_in_another_file_is_refused(make, model, tmp_path):
    onnx.save(onnx.load(model), tmp_path / "split.onnx", save_as_external_data=True, size_threshold=0)
    assert "weights inside" in make(tmp_path / "split.onnx").err
    assert not contents(tmp_path / "out")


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
