"""Two gloo processes under torchrun. They run this file, once for all tests, since starting them is the cost."""

import atexit
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from training.updates import assert_is_the_plain_update, loss_of, network, update_of

from adder.checkpoint import load_model
from adder.conversion import samples
from adder.training import Request, train
from adder.training.processes import join_processes
from adder_cli.main import main
from adder_runtime.data import open_dataset


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("torchrun")
    digits = open_dataset("digits", "train")
    np.savez(folder / "digits.npz", images=digits.pixels, labels=digits.labels)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1]), "OMP_NUM_THREADS": "1"}
    with subprocess.Popen([*torchrun, __file__], cwd=folder, env=environment, stdout=subprocess.PIPE) as process:
        try:
            printed, _ = process.communicate(timeout=300)
        finally:
            process.terminate()  # unlike a kill, this lets torchrun stop its workers
    assert process.returncode == 0
    return folder, printed


def test_two_processes_make_the_update_of_one(finished):
    for rank in range(2):
        assert_is_the_plain_update(torch.load(finished[0] / f"update{rank}.pt"))


def test_the_train_command_runs_under_torchrun(finished):
    folder, printed = finished
    assert json.loads(printed)["holdout_top1"] > 85
    assert load_model(folder / "run" / "best.pt").network.arch == "resnet8"


def test_a_cnn_is_converted_under_torchrun(finished):
    first, second = (float((finished[0] / f"converted{rank}.txt").read_text()) for rank in range(2))
    assert first == second > 85


def test_no_thread_of_the_group_outlives_the_interpreter(finished):
    for rank in range(2):
        names = (finished[0] / f"threads{rank}.txt").read_text()
        assert names
        assert "gloo" not in names


def record_threads():
    names = "".join(path.read_text() for path in Path("/proc/self/task").glob("*/comm"))
    Path(f"threads{os.environ['RANK']}.txt").write_text(names)


if __name__ == "__main__":
    atexit.register(record_threads)  # first, so that it runs last
    processes = join_processes("cpu")
    model, x, target = network()
    parallel = processes.synchronised(model)
    loss_of(parallel, x[processes.rank :: 2], target[processes.rank :: 2]).backward()
    torch.save(update_of(model, torch.optim.SGD(model.parameters(), lr=1).step), f"update{processes.rank}.pt")
    del parallel
    quick = {"epochs": 1, "passes": 1, "precision": "float32"}
    cnn = train(Request(arch="resnet8", layer="conv", data="digits.npz", overrides={"epochs": 2}), "cnn", device="cpu")
    samples.MOST_SAMPLES = 128
    converted = train(
        Request(pretrained=cnn.best, data="digits.npz", overrides=quick | {"cnn_epochs": 1}), "converted", device="cpu"
    )
    Path(f"converted{processes.rank}.txt").write_text(str(converted.test_top1))
    main(["train", "--arch", "resnet8", "--data", "digits.npz", "--epochs", "4", "--device=cpu", "-o", "run", "--json"])
