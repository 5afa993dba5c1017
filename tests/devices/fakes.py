"""Small models in standard operators, and folders that play a device."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from toys import write_colour_model

# As a Raspberry Pi's kernel shows a weak power supply.
PI_SYSFS = {
    "devices/system/cpu/cpu0/cpufreq/scaling_governor": "ondemand",
    "class/thermal/thermal_zone0/temp": 61835,
    "class/hwmon/hwmon0/name": "cpu_thermal",
    "class/hwmon/hwmon1/name": "rpi_volt",
    "class/hwmon/hwmon1/in0_lcrit_alarm": 1,
}


def save_model(path, graph, info=None):
    ours = ', "ai.adderctl": 1' * ("ai.adderctl" in graph)
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 18{ours}]> {graph}')
    if info:
        onnx.helper.set_model_props(model, info.to_props())
    onnx.save(model, path)
    return path


def save_classifier(path, gain=1.0):
    return write_colour_model(path, weights=gain * np.eye(3))


def save_two_inputs(folder):
    """A model of signed tensors whose length is free, and five samples for it."""
    graph = "g (float[N, 2, T] sound, float[N, 1, 1] gain) => (float[N, 2, T] y) { y = Mul(sound, gain) }"
    sound = np.random.default_rng(0).standard_normal((5, 2, 11), np.float32)
    np.savez(folder / "signals.npz", gain_test=sound[:, :1, :1], sound_test=sound)
    return save_model(folder / "signals.onnx", graph), folder / "signals.npz"


def pictures(count, seed=0):
    return np.random.default_rng(seed).standard_normal((count, 3, 8, 8), np.float32)


def ppm(frame):
    return b"P%d\n%d %d\n255\n" % (6 if frame.ndim == 3 else 5, frame.shape[1], frame.shape[0]) + frame.tobytes()


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")


def write_script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


class Device:
    """`client_bin` leads this machine's PATH, and `bin` the device's."""

    def __init__(self, root):
        self.root = root
        self.client_bin, self.bin, self.home = root / "client", root / "bin", root / "home"
        for folder in (self.client_bin, self.bin, self.home):
            folder.mkdir()

    def command(self, name, body):
        write_script(self.bin / name, body)

    def fill_disk(self):
        self.command("cat", "exec /bin/cat > /dev/full")

    def files(self):
        """Each file that adderctl left there, with its inode, which changes when it is sent again."""
        return {path: path.stat().st_ino for path in self.home.rglob("adderctl-*") if path.is_file()}

    def file(self, role):
        (path,) = self.home.rglob(f"adderctl-{role}-*")
        return path


def runner_pid(device):
    """The one runner that works in this device's folder."""
    folder = device.file("runner").parent.resolve()
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (process / "exe").readlink().parent == folder:
                return int(process.name)
    raise AssertionError("no runner is running")
