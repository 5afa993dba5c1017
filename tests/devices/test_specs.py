"""What a user may type as a target. Nothing here connects: ssh and adb are scripts that note their arguments."""

import pytest
from devices.fakes import write_script

from adder_runtime import InputError
from adder_runtime.devices import open_target
from adder_runtime.toolchain import tools


@pytest.fixture
def calls(device):
    for name in ("ssh", "adb"):
        write_script(device.client_bin / name, f'printf "%s\\n" "$@" > {device.root}/call; exit 255')
    return device.root / "call"


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("ssh://board", ["-- board"]),
        ("ssh://pi@raspberrypi.local:2222/", ["-l pi", "-p 2222", "-- raspberrypi.local"]),
        ("ssh://me@example.org@my_pi-4", ["-l me@example.org", "-- my_pi-4"]),
        ("ssh://pi@[fe80::1%eth0]:22", ["-p 22", "-- fe80::1%eth0"]),
        ("adb://emulator-5554", ["-s emulator-5554 shell -T"]),
    ],
)
def test_the_parts_reach_the_client(calls, spec, expected):
    with pytest.raises(InputError, match="cannot connect"), open_target(spec):
        pass
    arguments = " ".join(calls.read_text().splitlines())
    assert all(f"{part} " in arguments for part in expected)
    assert "HostKey" not in arguments


@pytest.mark.parametrize(
    "spec",
    [
        "",
        "pi@board",
        "ssh://",
        "ssh://-v",
        "ssh://-v@board",
        "ssh://pi@-v",
        "ssh://a b",
        "ssh://$(id)",
        "ssh://pi;id@board",
        "ssh://pi:secret@board",
        "ssh://board:0",
        "ssh://board:65536",
        "ssh://board\n",
        "ssh://board/a\nb",
        "ssh://board/a\\'b",
        "adb://-e",
        "adb://a;b",
        "qemu:",
        "qemu:cortex-a53,help",
    ],
)
def test_anything_else_is_refused_before_a_program_starts(calls, spec):
    with pytest.raises(InputError, match="target") as refusal, open_target(spec):
        pass
    assert "secret" not in str(refusal.value)
    assert not calls.exists()


@pytest.mark.parametrize(
    ("spec", "remedy"), [("ssh://board", "OpenSSH"), ("adb://", "platform tools"), ("qemu:cortex-a53", "qemu-user")]
)
def test_a_missing_program_is_named(spec, remedy, monkeypatch):
    monkeypatch.setattr(tools, "find", lambda name: None)
    with pytest.raises(InputError, match=f"is not installed: .*{remedy}"), open_target(spec):
        pass
