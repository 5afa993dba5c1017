"""Governor, temperature and throttling, on a folder that plays a Raspberry Pi's /sys."""

import io

import pytest
from devices.fakes import PI_SYSFS, write_script

from adder_runtime.devices import open_target
from adder_runtime.devices.measurements import Measurements
from adder_runtime.devices.protocol import Kind, decode, encode

ALARM = "class/hwmon/hwmon1/in0_lcrit_alarm"
CLOCKS = "devices/system/cpu/cpu0/cpufreq/scaling_max_freq", "devices/system/cpu/cpu0/cpufreq/cpuinfo_max_freq"


@pytest.mark.parametrize(
    ("files", "vcgencmd", "throttled"),
    [
        ({ALARM: 1}, "exit 127", True),
        ({ALARM: 0}, "echo throttled=0x80008", True),
        ({ALARM: 0}, "echo throttled=0xe0000", False),
        ({ALARM: 0}, "echo VCHI initialization failed; exit 255", None),
        ({ALARM: 0, CLOCKS[0]: 1_200_000, CLOCKS[1]: 1_800_000}, "exit 127", True),
        ({ALARM: 0, CLOCKS[0]: 1_800_000, CLOCKS[1]: 1_800_000}, "exit 127", None),
    ],
)
def test_the_runner_and_the_local_target_see_the_same(run_runner, model, sysfs, device, files, vcgencmd, throttled):
    sysfs(PI_SYSFS | files)
    write_script(device.client_bin / "vcgencmd", vcgencmd)
    text = decode(io.BytesIO(run_runner(encode(Kind.REPORT)).stdout).read, Kind.REPORT)[0].tobytes().decode()
    there = Measurements.from_report(dict(line.split(" ", 1) for line in text.splitlines()), "pi", False, None)
    with open_target("local") as target:
        here = target.load(model).measurements()
    for measured in (there, here):
        assert (measured.governor, measured.temperature_c, measured.throttled) == ("ondemand", 61.835, throttled)


def test_a_machine_that_shows_nothing(model, sysfs):
    with open_target("local") as target:
        measured = target.load(model).measurements()
    assert measured.governor is measured.temperature_c is measured.throttled is measured.cores is None
