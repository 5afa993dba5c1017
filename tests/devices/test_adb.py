"""The adb target, with all that it shares with ssh. The phone is a folder, and its binaries are this machine's."""

import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from devices.fakes import pictures, runner_pid, save_classifier, save_model
from toys import write_colour_folders

from adder_runtime import InputError, Session
from adder_runtime.devices import open_target, runner, shell


@pytest.fixture
def phone(device, native_toolkit, monkeypatch):
    def toolkit_for(platform, progress):
        assert platform == "android-arm64"
        return native_toolkit

    monkeypatch.setattr(shell, "get_toolkit", toolkit_for)
    monkeypatch.setenv("PHONE", str(device.root))
    monkeypatch.setenv("PHONE_PATH", os.defpath)
    monkeypatch.delenv("ANDROID_SERIAL", raising=False)
    (device.client_bin / "adb").symlink_to(Path(__file__).with_name("adb_stand_in.sh"))
    (device.root / "devices").write_text("R5CT device\n")
    set_properties(device)
    return device


def set_properties(phone, abi="arm64-v8a", api=34):
    phone.command("getprop", f"case $1 in *.abi) echo {abi};; *.sdk) echo {api};; *.model) echo Pixel 8;; esac")


def run_once(model, spec="adb://"):
    with open_target(spec) as target:
        return target.load(model).run_all(pictures(2))[0]


def test_validate_reports_from_the_phone(phone, model, adderctl, tmp_path):
    data = write_colour_folders(tmp_path / "colours", 10)
    result = adderctl("validate", model, "--data", data, "--target", "adb://R5CT", "--threads", 1, "--json").json
    assert (result["samples"], result["top1"], result["agreement"]) == (30, 100, 100)
    assert result["device"] == "adb://R5CT (Pixel 8, Android API 34)"
    assert (result["kernel"], result["threads"], result["emulated"]) == (Session(model).kernel, 1, False)
    assert result["latency_ms"] > 0
    assert 0 < result["model_memory_bytes"] < result["peak_memory_bytes"]


def test_bench_times_and_profiles_on_the_phone(phone, model, adderctl):
    result = adderctl("bench", model, "--target", "adb://", "--seconds", 0.01, "--no-twin", "--json").json
    assert result["settings"][0]["model"]["latency"]["runs"] >= 3
    assert "ReduceMean" in {layer["operator"] for layer in result["layers"]}
    assert len(phone.files()) == 4, "the trace is not left behind"


def test_a_frame_is_timed_on_the_phone(phone, adderctl):
    options = "--size 48x64 --target adb:// --seconds 0.01 --no-twin --json"
    assert adderctl("bench", "mnist-lenet5", *options.split()).json["settings"][0]["frame_to_label"]["runs"] >= 3


def test_doctor_notices_a_phone_that_computes_wrongly(phone, adderctl, monkeypatch):
    sound = adderctl("doctor", "--target", "adb://", "--json").json
    assert sound["passed"] and "Pixel 8" in sound["device"]
    assert "bit for bit" in sound["checks"][-1]["detail"]
    run_all = runner.RunnerModel.run_all
    monkeypatch.setattr(runner.RunnerModel, "run_all", lambda *given: [1.03 * y for y in run_all(*given)])
    broken = adderctl("doctor", "--target", "adb://")
    assert broken.status == 1 and "3% off this machine's" in broken.out


def test_compare_scores_and_times_on_the_phone(phone, model, adderctl, tmp_path):
    other, data = save_classifier(tmp_path / "other.onnx", gain=-1.0), write_colour_folders(tmp_path / "colours", 4)
    result = adderctl("compare", model, other, "--data", data, "--target", "adb://", "--seconds", 0.01, "--json").json
    assert "Pixel 8" in result["device"] and [one["top1"] for one in result["models"]] == [100, 0]
    assert all(one["latency_ms"] > 0 and one["model_memory_bytes"] > 0 for one in result["models"])


@pytest.mark.skipif(not os.sched_getaffinity(0).issuperset({0, 1}), reason="the phone's cores are cpu0 and cpu1")
def test_runs_are_pinned_to_the_fastest_cluster_that_is_large_enough(phone, model, sysfs):
    for core, capacity, khz, governor in [(0, 380, 1_800_000, "powersave"), (1, 1024, 2_840_000, "schedutil")]:
        files = {"cpu_capacity": capacity, "cpufreq/cpuinfo_max_freq": khz, "cpufreq/scaling_governor": governor}
        sysfs({f"devices/system/cpu/cpu{core}/{name}": value for name, value in files.items()})
    with open_target("adb://") as target:
        measured = target.load(model).measurements()
        assert os.sched_getaffinity(runner_pid(phone)) == {1}
        assert measured.cores == "cluster 1 by speed: cpu1, up to 2.84 GHz"
        assert (measured.threads, measured.governor) == (1, "schedutil")
        assert target.load(model, threads=100).measurements().cores == "not pinned, since no cluster has 100 cores"


def test_named_tensors_and_weight_files_reach_the_phone(phone, tmp_path):
    graph = "g (float[N, 2] a, int64[N] b) => (float[N, 2] y, int64[N] z) { y = Mul(a, w) z = Neg(b) }"
    model = onnx.load(save_model(tmp_path / "m.onnx", graph))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([2, 3]), "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="it's $(my).data", size_threshold=0)
    with open_target("adb://") as target:
        outputs = target.load(tmp_path / "m.onnx").run_named({"b": np.arange(2), "a": np.eye(2, dtype=np.float32)})
    assert {name: y.tolist() for name, y in outputs.items()} == {"y": [[2, 0], [0, 3]], "z": [0, -1]}


def test_a_large_batch_goes_in_pieces_and_comes_back_in_order(phone, model, monkeypatch):
    sizes, run_all = [], runner.RunnerModel.run_all
    monkeypatch.setattr(runner.RunnerModel, "run_all", lambda self, x: sizes.append(x.size) or run_all(self, x))
    batch = pictures(1000)
    with open_target("adb://") as target:
        (outputs,) = target.load(model).run_batches([batch])
    np.testing.assert_array_equal(outputs, Session(model).run(batch))
    assert max(sizes) <= runner.PIECE_VALUES < batch.size


def test_only_what_changed_or_was_damaged_is_sent(phone, model, tmp_path):
    run_once(model)
    first = phone.files()
    run_once(model)
    assert phone.files() == first

    library = phone.file("library")
    intact = library.read_bytes()
    library.write_bytes(intact[:1000])
    other = run_once(save_classifier(tmp_path / "other.onnx", gain=2.0))
    sent = {path.name.split("-")[1] for path, inode in phone.files().items() if first.get(path) != inode}
    assert sent == {"library", "model"}
    assert library.read_bytes() == intact
    np.testing.assert_array_equal(other, 2 * Session(model).run(pictures(2)))


def test_files_unused_for_long_are_removed_and_no_others(phone, model):
    run_once(model)
    kept = phone.files()
    stale, foreign = (phone.file("model").with_name(name) for name in ("adderctl-model-0", "notes.txt"))
    for path in (stale, foreign, *kept):
        path.touch()
        os.utime(path, (time.time() - 86400 * (shell.KEEP_DAYS + 2),) * 2)
    run_once(model)
    assert phone.files() == kept
    assert foreign.exists()


def test_a_file_name_never_reaches_the_shell(phone, model, tmp_path):
    named = shutil.copy(model, tmp_path / "-x $(touch made) '; touch made; '.onnx")
    assert run_once(named).shape == (2, 3)
    assert not list(phone.root.rglob("made"))


@pytest.mark.parametrize(
    ("devices", "spec", "cause", "remedy"),
    [
        ("", "adb://", "no devices", "USB debugging"),
        ("A device\nB device\n", "adb://", "more than one", "adb://SERIAL"),
        ("A device\n", "adb://B:5555", "'B:5555' not found", "adb devices"),
        ("A unauthorized\n", "adb://A", "unauthorized", "unlock the phone"),
        ("A offline\n", "adb://", "offline", "connect the phone"),
        ("A old\n", "adb://", "pty", "Android 8.0"),
    ],
)
def test_no_usable_phone(phone, model, adderctl, devices, spec, cause, remedy):
    (phone.root / "devices").write_text(devices)
    outcome = adderctl("bench", model, "--target", spec, "--json")
    assert (outcome.status, outcome.out) == (2, "")
    assert cause in outcome.err
    assert remedy in outcome.err


@pytest.mark.parametrize(("properties", "message"), [({"abi": "armeabi-v7a"}, "64-bit"), ({"api": 25}, "Android 8.0")])
def test_unsupported_phone(phone, model, properties, message):
    set_properties(phone, **properties)
    with pytest.raises(InputError, match=message):
        run_once(model)
    assert not phone.files()


def test_full_disk(phone, model):
    phone.fill_disk()
    with pytest.raises(InputError, match=r"disk of adb:// is full: free some space in /data/local/tmp"):
        run_once(model)
    assert not phone.files()


def test_a_file_that_arrives_changed_is_not_kept(phone, model):
    phone.command("cat", "/bin/cat; echo")
    with pytest.raises(InputError, match="did not arrive whole"):
        run_once(model)
    assert not phone.files()


@pytest.mark.parametrize(
    ("unplugged", "message"), [(True, "dropped, so there is no result"), (False, "lack of memory")]
)
def test_a_run_that_ends_early_is_an_error(phone, model, unplugged, message):
    with open_target("adb://") as target:
        outputs = target.load(model).run_batches([pictures(2)] * 2)
        next(outputs)
        if unplugged:
            (phone.root / "unplugged").touch()
        os.kill(runner_pid(phone), signal.SIGKILL)
        with pytest.raises(InputError, match=message):
            next(outputs)


def test_onnx_runtimes_refusal_is_passed_on(phone, model):
    with open_target("adb://") as target, pytest.raises(InputError, match=r"(?s)on adb://, ONNX Runtime.*dimensions"):
        target.load(model).run_all(np.zeros((1, 4, 8, 8), np.float32))


@pytest.mark.devices
def test_with_androids_own_shell_and_utilities(phone, model, monkeypatch):
    toybox = shutil.which("toybox")
    (phone.bin / "sh").symlink_to(shutil.which("mksh"))
    for name in set(subprocess.check_output([toybox], text=True).split()) - {"sh", "getprop"}:
        (phone.bin / name).symlink_to(toybox)
    monkeypatch.setenv("PHONE_PATH", str(phone.bin))
    np.testing.assert_array_equal(run_once(model), Session(model).run(pictures(2)))
    first = phone.files()
    run_once(model)
    assert phone.files() == first
