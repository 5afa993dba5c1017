import functools
import hashlib
import http.server
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from dataset_files import LABELS, write_cifar, write_mnist
from toys import write_colour_folders

from adder_runtime import InputError, open_dataset
from adder_runtime.data import downloads
from adder_runtime.data.downloads import SOURCES


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ADDERCTL_DATA", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def served(tmp_path, monkeypatch, cache):
    """The folder behind a mirror on loopback, with tiny datasets whose checksums stand in for the real ones."""
    root = tmp_path / "served"
    write_mnist(root / "mnist")
    write_mnist(root / "fashion-mnist", fashion=True)
    for classes, inside in ((10, "cifar-10-batches-bin"), (100, "cifar-100-binary")):
        write_cifar(tmp_path / inside, classes)
        shutil.make_archive(str(root / f"cifar{classes}" / f"cifar-{classes}-binary"), "gztar", tmp_path, inside)
    for name, source in SOURCES.items():
        sums = {file: hashlib.sha256((root / name / file).read_bytes()).hexdigest() for file in source.sha256}
        monkeypatch.setitem(SOURCES, name, replace(source, sha256=sums))

    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=root)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("ADDERCTL_MIRROR", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield root
        server.shutdown()


@pytest.mark.parametrize("name", SOURCES)
def test_a_dataset_is_downloaded_once(served, name):
    notes = []
    first = open_dataset(name, "test", notify=notes.append)
    shutil.rmtree(served)
    again = open_dataset(name.upper(), "test", notify=notes.append)
    assert first.kind == again.kind == name and len(again) == 8 and len(notes) == 1


@pytest.mark.parametrize(
    ("fault", "cause"), [(lambda path: path.write_bytes(b"x"), "checksum"), (lambda path: path.unlink(), "404")]
)
def test_a_failed_download_leaves_no_dataset_and_can_be_repeated(served, cache, fault, cause):
    last = served / "mnist" / "t10k-labels-idx1-ubyte.gz"
    content = last.read_bytes()
    fault(last)
    with pytest.raises(InputError, match=cause):
        open_dataset("mnist", "test")
    assert not (cache / "mnist").exists()
    last.write_bytes(content)
    assert open_dataset("mnist", "test").labels.tolist() == LABELS


@pytest.mark.parametrize("outage", [False, True])
def test_a_cut_download_goes_on_where_it_stopped_and_shows_progress(served, monkeypatch, outage):
    content, asked = (served / "cifar10" / "cifar-10-binary.tar.gz").read_bytes(), []

    def half_then_the_rest(handler):
        asked.append(handler.headers["Range"])
        if outage and len(asked) == 2:
            return handler.send_error(503)
        start = int(asked[-1][6:-1]) if asked[-1] else 0
        handler.send_response(206 if start else 200)
        handler.send_header("Content-Length", len(content) - start)
        handler.end_headers()
        return handler.wfile.write(content[start:] if start else content[: 2**14])

    monkeypatch.setattr(http.server.SimpleHTTPRequestHandler, "do_GET", half_then_the_rest)
    monkeypatch.setattr(downloads, "PROGRESS_SECONDS", 0)
    if outage:
        with pytest.raises(InputError, match="again to go on"):
            open_dataset("cifar10", "test")
    notes = []
    assert open_dataset("cifar10", "test", notify=notes.append).labels.tolist() == LABELS
    assert asked == [None] + ["bytes=16384-"] * (1 + outage) and " kB of " in notes[1]


def test_a_second_host_steps_in(served, monkeypatch):
    server = os.environ["ADDERCTL_MIRROR"]
    monkeypatch.delenv("ADDERCTL_MIRROR")
    monkeypatch.setitem(SOURCES, "cifar10", replace(SOURCES["cifar10"], hosts=(server + "gone", server + "cifar10")))
    assert open_dataset("cifar10", "test").labels.tolist() == LABELS


def test_several_trainers_share_one_download(served):
    notes = []
    with ThreadPoolExecutor(3) as pool:
        opened = list(pool.map(lambda _: open_dataset("mnist", "test", notify=notes.append), range(3)))
    assert [len(one) for one in opened] == [8] * 3 and sum(note.startswith("Downloading") for note in notes) == 1


def test_a_copy_in_the_cache_needs_no_server(cache):
    write_cifar(cache / "cifar-10-batches-py", protocol=2)
    assert open_dataset("CIFAR-10", "test").labels.tolist() == LABELS


def test_a_name_is_refused_beside_the_users_own_folder_but_not_beside_a_run(tmp_path, monkeypatch, cache):
    monkeypatch.chdir(tmp_path)
    write_colour_folders(tmp_path / "digits")
    with pytest.raises(InputError, match=f"well-known dataset digits, or your folder {tmp_path}/digits"):
        open_dataset("digits", "test")
    assert open_dataset("./digits", "test").class_names == ("blue", "green", "red")
    assert open_dataset(write_mnist(tmp_path / "fashion_mnist", fashion=True).name, "test").kind == "fashion-mnist"
    write_mnist(cache / "mnist")
    (tmp_path / "mnist").mkdir()
    (tmp_path / "mnist" / "best.pt").touch()
    assert open_dataset("mnist", "test").kind == "mnist"


def test_the_checksums_are_those_of_the_real_files(real_data):
    for name in ("t10k-images-idx3-ubyte.gz", "t10k-labels-idx1-ubyte.gz", "train-labels-idx1-ubyte.gz"):
        assert hashlib.sha256((real_data / "mnist" / name).read_bytes()).hexdigest() == SOURCES["mnist"].sha256[name]
