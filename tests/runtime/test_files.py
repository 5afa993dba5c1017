import os
import signal
import subprocess
import sys
from contextlib import nullcontext

import pytest

from adder_runtime import InputError
from adder_runtime.files import atomic_output, check_output, require_file


@pytest.fixture
def earlier(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_text("earlier")
    return path


def write_in_another_process(path, setup="", midway=""):
    script = f"""
import os, resource, signal, sys
from adder_runtime.files import atomic_output
{setup}
with atomic_output(sys.argv[1]) as temporary, temporary.open("wb", buffering=0) as file:
    file.write(bytes(5000))
    {midway}
    file.write(bytes(5000))
"""
    return subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)


def test_the_output_appears_only_at_the_end_and_keeps_its_permissions(earlier):
    earlier.chmod(0o600)
    with atomic_output(earlier) as temporary:
        temporary.write_text("later")
        assert earlier.read_text() == "earlier"
    assert earlier.read_text() == "later" and earlier.stat().st_mode & 0o777 == 0o600
    assert list(earlier.parent.iterdir()) == [earlier]


def test_a_kill_in_mid_write_loses_nothing(earlier):
    done = write_in_another_process(earlier, midway="os.kill(os.getpid(), signal.SIGKILL)")
    assert done.returncode == -signal.SIGKILL
    assert earlier.read_text() == "earlier"


def test_a_write_that_the_system_cuts_short_loses_nothing(earlier):
    done = write_in_another_process(earlier, setup="resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))")
    assert f"InputError: cannot write {earlier}: File too large" in done.stderr
    assert earlier.read_text() == "earlier" and list(earlier.parent.iterdir()) == [earlier]


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_disk_loses_nothing(earlier):
    with pytest.raises(InputError, match="No space left"), atomic_output(earlier) as temporary:
        temporary.symlink_to("/dev/full")
        temporary.write_bytes(bytes(5000))
    assert earlier.read_text() == "earlier" and list(earlier.parent.iterdir()) == [earlier]


def test_a_link_is_written_through(earlier):
    link = earlier.with_name("latest.onnx")
    link.symlink_to(earlier)
    with atomic_output(link) as temporary:
        temporary.write_text("later")
    assert link.is_symlink() and earlier.read_text() == "later"


@pytest.mark.parametrize("alias", [os.symlink, os.link])
def test_an_input_is_recognised_under_another_name(earlier, alias):
    alias(earlier, earlier.with_name("other.onnx"))
    with pytest.raises(InputError, match="also an input"):
        check_output(earlier.with_name("other.onnx"), None, "cifar10", earlier)


@pytest.mark.parametrize(
    ("name", "content", "kind", "replaced"),
    [
        ("best.pt", b"PK\x03\x04", "model", False),
        ("weights.onnx", b"\x80\x02", "model", False),
        ("notes.txt", b"mine", "model", False),
        ("model.onnx", b"\x08\x08", "report", False),
        ("model.bin", b"\x08\x08", "model", True),
        ("page", b"<!DOCTYPE html>", "report", True),
    ],
)
def test_only_a_file_of_the_same_kind_is_replaced(tmp_path, name, content, kind, replaced):
    (tmp_path / name).write_bytes(content)
    with nullcontext() if replaced else pytest.raises(InputError, match=f"is not a {kind}"):
        check_output(tmp_path / name, kind=kind)


def test_places_that_cannot_take_a_file_are_refused_early(earlier):
    os.mkfifo(earlier.with_name("pipe"))
    for place, cause in (
        (earlier.parent, "a folder"),
        (earlier / "x", "not a folder"),
        (earlier.with_name("pipe"), "regular"),
    ):
        with pytest.raises(InputError, match=cause):
            check_output(place)


def test_a_pipe_is_refused_as_input_instead_of_hanging(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="not a regular file"):
        require_file(tmp_path / "pipe", "a picture")
