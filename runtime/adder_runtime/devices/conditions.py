"""This machine's clock, temperature and throttling. runtime/runner/device.cc reads the same on a device."""

import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from adder_runtime.devices.measurements import Report

SYSFS = Path("/sys")

_FILES = {
    "governor": "devices/system/cpu/cpu0/cpufreq/scaling_governor",
    "allowed_khz": "devices/system/cpu/cpu0/cpufreq/scaling_max_freq",
    "rated_khz": "devices/system/cpu/cpu0/cpufreq/cpuinfo_max_freq",
    "millidegrees": "class/thermal/thermal_zone0/temp",
}


def read_conditions() -> Report:
    report = {name: _read(SYSFS / file) for name, file in _FILES.items()}
    for sensor in SYSFS.glob("class/hwmon/hwmon*"):
        if _read(sensor / "name") == "rpi_volt":
            report["undervoltage"] = _read(sensor / "in0_lcrit_alarm")
            if shutil.which("vcgencmd"):
                answer = subprocess.run(["vcgencmd", "get_throttled"], capture_output=True, text=True).stdout
                report["pi_throttled"] = answer.partition("throttled=")[2].strip()
    return {name: value for name, value in report.items() if value}


def _read(path: Path) -> str:
    with suppress(OSError):
        return path.read_text().strip()
    return ""
