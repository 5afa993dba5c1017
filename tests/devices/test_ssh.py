"""The ssh target, against a real OpenSSH server on a loopback port, with keys and configuration of its own."""

import getpass
import os
import platform
import shlex
import shutil
import signal
import socket

import numpy as np
import pytest
from devices import elf
from devices.fakes import pictures, runner_pid
from toys import write_colour_folders

from adder_runtime import InputError, Session
from adder_runtime.devices import open_target, ssh
from adder_runtime.devices.runner import RunnerModel

pytestmark = pytest.mark.devices


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def run_once(model, spec="ssh://pi"):
    with open_target(spec) as target:
        return target.load(model).run_all(pictures(2))[0]


def server_pid(board):
    return int((board.root / "server.pid").read_text())


def test_validate_and_bench_on_a_bare_board(board, model, adderctl, tmp_path):
    spec = f"ssh://{getpass.getuser()}@pi:{board.port}"
    data = write_colour_folders(tmp_path / "colours", 10)
    result = adderctl("validate", model, "--data", data, "--target", spec, "--json").json
    assert (result["samples"], result["top1"], result["agreement"]) == (30, 100, 100)
    assert result["device"] == f"{spec} (Linux {platform.machine()})"
    assert result["latency_ms"] > 0
    assert board.file("runner").parent == board.home / ".cache/adderctl-files"
    sent = board.files()

    result = adderctl("bench", model, "--target", spec, "--seconds", 0.01, "--no-twin", "--json").json
    assert result["settings"][0]["model"]["peak_memory_bytes"] > 0
    assert board.files() == sent


def test_one_login_serves_the_whole_run_and_ends_with_it(board, model):
    np.testing.assert_array_equal(run_once(model), Session(model).run(pictures(2)))
    board.server.terminate()
    assert board.server.stderr.read().count("Accepted publickey") == 1  # read() returns once the login is gone


@pytest.mark.parametrize("under_home", [True, False])
def test_a_folder_is_only_a_name(board, model, under_home):
    name = '-a b\'; touch made; $(touch made) `touch made` "*"'
    run_once(model, f"ssh://pi/~/{name}" if under_home else f"ssh://pi{board.home}/{name}")
    assert [path.name for path in board.home.iterdir()] == [name]
    assert board.file("model").stat().st_mode & 0o077 == 0


def test_unreachable_host(board, model, closed_port, adderctl):
    outcome = adderctl("bench", model, "--target", f"ssh://pi:{closed_port}", "--json")
    assert (outcome.status, outcome.out) == (2, "")
    assert "Connection refused" in outcome.err
    assert "ssh server enabled" in outcome.err


@pytest.mark.parametrize("changed", [True, False])
def test_an_unknown_or_changed_host_key_is_refused(board, model, changed):
    (board.root / "known_hosts").write_text(f"pi {(board.root / 'other.pub').read_text()}" if changed else "")
    with pytest.raises(InputError, match=r"(?s)Host key verification failed.*fingerprint"):
        run_once(model)
    assert not board.files()


def test_a_key_that_the_board_does_not_know(board, model):
    shutil.copy(board.root / "other.pub", board.root / "user.pub")
    with pytest.raises(InputError, match=r"(?s)Permission denied.*ssh-copy-id"):
        run_once(model)


@pytest.mark.parametrize(
    ("uname", "bits", "libc", "message"),
    [
        ("Linux armv7l", 32, "glibc 2.36", "32-bit system.*64-bit"),
        ("Linux aarch64", 32, "glibc 2.36", "32-bit system.*64-bit"),
        ("Linux aarch64", 64, "glibc 2.27", "has glibc 2.27.*needs glibc 2.28"),
        ("Linux aarch64", 64, "", "has no glibc"),
        ("Linux riscv64", 64, "glibc 2.36", "is Linux riscv64"),
        ("Darwin arm64", 64, "", "is Darwin arm64"),
    ],
)
def test_unsupported_platform(board, model, uname, bits, libc, message):
    system, machine = uname.split()
    board.command("uname", f"case $1 in -s) echo {system};; -m) echo {machine};; esac")
    board.command("getconf", f"case $1 in LONG_BIT) echo {bits};; *) echo {shlex.quote(libc)};; esac")
    with pytest.raises(InputError, match=message):
        run_once(model)


def test_an_arm_board_gets_arm_binaries(board, model):
    board.command("uname", "case $1 in -s) echo Linux;; -m) echo aarch64;; esac")
    with open_target("ssh://pi") as target:
        target.load(model)
    for role in ("runner", "library", "onnxruntime"):
        assert "AArch64" in elf.readelf(board.file(role), "--file-header")


def test_full_disk(board, model):
    board.fill_disk()
    with pytest.raises(InputError, match=r"is full: free some space.*another folder"):
        run_once(model)
    assert not board.files()


def test_a_folder_that_cannot_be_made(board, model):
    (board.home / ".cache").touch()
    with pytest.raises(InputError, match=r"(?s)Not a directory.*another folder"):
        run_once(model)


def test_a_connection_that_drops_in_a_run_gives_no_result(board, model, adderctl, tmp_path, monkeypatch):
    run_all, calls = RunnerModel.run_all, []

    def drop_at_the_second_batch(self, batch):
        calls.append(batch)
        if len(calls) == 2:
            os.kill(server_pid(board), signal.SIGKILL)
        return run_all(self, batch)

    monkeypatch.setattr(RunnerModel, "run_all", drop_at_the_second_batch)
    data = write_colour_folders(tmp_path / "colours", 150)
    outcome = adderctl("validate", model, "--data", data, "--target", "ssh://pi", "--json")
    assert (outcome.status, outcome.out) == (2, "")
    assert "dropped, so there is no result" in outcome.err


def test_a_link_that_goes_silent_is_noticed(board, model, monkeypatch):
    monkeypatch.setattr(ssh, "_OPTIONS", ("ServerAliveInterval=1", "ServerAliveCountMax=2", *ssh._OPTIONS))
    with open_target("ssh://pi") as target:
        loaded = target.load(model)
        os.kill(server_pid(board), signal.SIGSTOP)
        try:
            with pytest.raises(InputError, match="dropped"):
                loaded.run_all(pictures(1))
        finally:
            os.kill(server_pid(board), signal.SIGKILL)


def test_a_runner_that_is_killed_is_not_taken_for_a_dropped_link(board, model):
    with open_target("ssh://pi") as target:
        loaded = target.load(model)
        loaded.run_all(pictures(1))
        os.kill(runner_pid(board), signal.SIGKILL)
        with pytest.raises(InputError, match="lack of memory"):
            loaded.run_all(pictures(1))
