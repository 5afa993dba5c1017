import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from adder.checkpoint import Checkpoint, load_model
from adder.models.resnet import ResNet
from adder.training import Request, run, train
from adder.training.run_folder import RunFolder
from adder.training.sources import load_start
from adder.training.trainer import Trainer
from adder_runtime import Session
from adder_runtime.data import open_dataset
from adder_runtime.errors import CheckError

SAMPLE = Path(__file__).parent / "samples" / "format-1.pt"


@pytest.fixture(autouse=True)
def no_plot(request, monkeypatch):
    """A plot costs more than these runs do."""
    if "plot" not in request.node.name:
        monkeypatch.setattr(run, "plot_metrics", lambda *_: None)


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "few.npz"
    digits = open_dataset("digits", "train")
    np.savez(path, images=digits.pixels[:64], labels=digits.labels[:64])
    return path


@pytest.fixture
def photos(tmp_path):
    random = np.random.default_rng(0)
    for split, count in (("train", 8), ("val", 2)):
        for channel, name in enumerate(("red", "grün")):
            (tmp_path / "photos" / split / name).mkdir(parents=True)
            for index in range(count):
                pixels = random.integers(100, size=(20 + index, 30, 3), dtype=np.uint8)
                pixels[..., channel] += 150
                Image.fromarray(pixels).save(tmp_path / "photos" / split / name / f"{index}.png")
    return tmp_path / "photos"


def quick(data, **overrides):
    return Request(arch="resnet8", data=data, overrides={"epochs": 3, "test_share": 0, **overrides})


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def assert_same_run(first, second):
    for name in ("best.pt", "last.pt"):
        states = (load_model(folder / name).model.state_dict() for folder in (first, second))
        torch.testing.assert_close(*states, rtol=0, atol=0)
    metrics = [json.loads((folder / "metrics.json").read_text())["epochs"] for folder in (first, second)]
    assert [epoch | {"seconds": 0} for epoch in metrics[0]] == [epoch | {"seconds": 0} for epoch in metrics[1]]


def test_training_learns_and_leaves_settings_checkpoints_and_a_plot(adderctl, tmp_path):
    done = adderctl(
        "train", "--arch", "resnet8", "--data", "digits", "--epochs", 4, "--seed", 5, "-o", tmp_path, "--json"
    )
    assert done.json["test_top1"] > 90
    assert sorted(contents(tmp_path)) == ["best.pt", "last.pt", "metrics.json", "metrics.png", "settings.json"]
    assert json.loads((tmp_path / "settings.json").read_text()) == done.json["settings"]
    assert json.loads((tmp_path / "metrics.json").read_text())["epochs"] == done.json["epochs"]
    assert Image.open(tmp_path / "metrics.png").format == "PNG"
    best, test = load_model(tmp_path / "best.pt"), open_dataset("digits", "test")
    predictions = best.model(torch.from_numpy(best.preprocess.normalize(test.pixels))).argmax(1).numpy()
    assert 100 * (predictions == test.labels).mean() == pytest.approx(done.json["test_top1"])
    assert (best.provenance["seed"], best.class_names) == (5, tuple("0123456789"))


def test_the_best_epoch_is_chosen_on_pictures_that_were_not_trained_on(few, tmp_path, monkeypatch):
    scores, overlaps = iter([50, 70, 60]), []

    def top1(trainer, held_out):
        trained_on = {picture.tobytes() for picture in trainer.batches.dataset.pixels}
        overlaps.append((len(trained_on), len(held_out), sum(p.tobytes() in trained_on for p in held_out.pixels)))
        return next(scores)

    monkeypatch.setattr(Trainer, "top1", top1)
    result = train(quick(few, holdout=16), tmp_path)
    assert overlaps == [(48, 16, 0)] * 3
    assert (result.best_epoch, result.holdout_top1, result.test_top1) == (2, 70, None)
    assert [load_model(path).provenance["epoch"] for path in (result.best, result.last)] == [2, 3]


def test_checkpoints_carry_fresh_statistics(few, tmp_path):
    last = load_model(train(quick(few, batch_size=64), tmp_path).last)
    norm, seen = last.model.layer3[0].bn2, []
    stored = norm.running_mean.clone()
    norm.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].mean((0, 2, 3))))
    last.model.train()(torch.from_numpy(last.preprocess.normalize(open_dataset(few, "train").pixels)))
    torch.testing.assert_close(stored, seen[0], rtol=1e-4, atol=0)


@pytest.mark.parametrize(("stop_at", "optimizer"), [(2, "muon"), (7, "muon"), (7, "sgd")])
def test_resuming_after_ctrl_c_is_as_if_never_stopped(adderctl, few, tmp_path, stop_at, optimizer):
    def interrupt(progress):
        if progress.step == stop_at:
            raise KeyboardInterrupt

    request = quick(few, shift=1, flip=True, optimizer=optimizer)
    train(request, tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        train(request, tmp_path / "stopped", on_step=interrupt)
    assert adderctl("train", "--resume", "-o", tmp_path / "stopped").status == 0
    assert_same_run(tmp_path / "whole", tmp_path / "stopped")


def test_resuming_after_kill_9_is_as_if_never_stopped(adderctl, few, tmp_path):
    command = ["train", "--arch", "resnet20", "--shortcut", "adams", "--data", str(few), "--epochs", "5"]
    command += ["--threads", str(torch.get_num_threads()), "-o"]
    with subprocess.Popen(
        [sys.executable, "-m", "adder_cli", *command, tmp_path / "killed"], stderr=subprocess.PIPE
    ) as process:
        assert any(line.startswith(b"epoch 1") for line in process.stderr)
        process.kill()
    assert adderctl(*command, tmp_path / "killed", "--resume").status == 0
    assert adderctl(*command, tmp_path / "whole").status == 0
    assert_same_run(tmp_path / "whole", tmp_path / "killed")


def test_resuming_refuses_other_settings_or_data(adderctl, few, tmp_path):
    train(quick(few, epochs=1), tmp_path / "run")
    before = contents(tmp_path / "run")
    for option, value, cause in (("--epochs", 9, "epochs 9: the run has 1"), ("--data", "digits", "pictures")):
        done = adderctl("train", "--resume", option, value, "-o", tmp_path / "run")
        assert (done.status, cause in done.err, contents(tmp_path / "run")) == (2, True, before)
    assert adderctl("train", "--resume", "--data", shutil.copy(few, tmp_path), "-o", tmp_path / "run").status == 0


def test_an_old_run_is_replaced_only_when_asked_and_only_by_one_that_can_start(adderctl, few, tmp_path):
    train(quick(few, epochs=1), tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    before = contents(tmp_path)
    command = ["train", "--arch", "resnet8", "--data", few, "--epochs", 2, "-o", tmp_path]
    for extra, cause in (
        ([], "already holds a run"),
        (["--overwrite", "--lr", -1], "learning_rate"),
        (["--overwrite", "--init", tmp_path / "best.pt"], "also an input"),
    ):
        done = adderctl(*command, *extra)
        assert (done.status, cause in done.err, contents(tmp_path)) == (2, True, before)
    other = RunFolder(tmp_path)
    other.lock()
    assert "another process" in adderctl(*command, "--overwrite").err
    other.unlock()
    assert len(adderctl(*command, "--overwrite", "--json").json["epochs"]) == 2
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize(("poisoned_step", "cause"), [(5, "loss became nan"), (8, "weights became NaN")])
def test_nan_stops_the_run_and_keeps_the_last_good_checkpoint(few, tmp_path, monkeypatch, poisoned_step, cause):
    step, count = Trainer.step, iter(range(1, 100))

    def poisoning(trainer, *arguments):
        result = step(trainer, *arguments)
        if next(count) == poisoned_step:
            trainer.model.fc.weight.data.fill_(torch.nan)
        return result

    monkeypatch.setattr(Trainer, "step", poisoning)
    with pytest.raises(CheckError, match=f"{cause}.*keeps epoch 1"):
        train(quick(few), tmp_path)
    assert load_model(tmp_path / "last.pt").provenance["epoch"] == 1


@pytest.mark.parametrize("extra", [[], ["--set", "random_resize=true", "--set", "precision=bfloat16"]])
def test_a_folder_of_photos(adderctl, photos, tmp_path, extra):
    command = ["train", "--arch", "resnet8", "--data", photos, "--size", 8, "--epochs", 6, *extra]
    done = adderctl(*command, "-o", tmp_path / "run", "--json")
    assert (done.json["test_top1"], done.json["settings"]["class_names"]) == (100, ["grün", "red"])
    assert done.json["settings"]["preprocess"]["mean"] == pytest.approx([0.49, 0.49, 0.19], abs=0.01)
    assert str(tmp_path).encode() not in (tmp_path / "run" / "last.pt").read_bytes()


@pytest.mark.parametrize("split", ["train", "val"])
def test_a_damaged_picture_is_named_before_training(adderctl, photos, tmp_path, split):
    (photos / split / "red" / "1.png").write_bytes(b"not a picture")
    done = adderctl("train", "--arch", "resnet8", "--data", photos, "-o", tmp_path / "run")
    assert (done.status, f"{split}/red/1.png" in done.err, (tmp_path / "run").exists()) == (2, True, False)


def test_fine_tuning_starts_from_the_checkpoint_with_a_new_head_if_need_be(photos, tmp_path):
    start = load_model(SAMPLE)
    result = train(Request(data=photos, init=SAMPLE, overrides={"epochs": 1, "learning_rate": 1e-9}), tmp_path / "run")
    tuned = load_model(result.best)
    assert (tuned.preprocess, tuned.network.num_classes) == (start.preprocess, 2)
    torch.testing.assert_close(tuned.model.layer2[0].conv1.weight, start.model.layer2[0].conv1.weight)


def test_fine_tuning_the_authors_file(adderctl, official_checkpoint, cifar10_train, tmp_path):
    np.savez(tmp_path / "some.npz", images=cifar10_train.pixels[:32], labels=cifar10_train.labels[:32])
    command = ["train", "--init", official_checkpoint, "--arch", "resnet20", "--data", tmp_path / "some.npz"]
    command += ["--epochs", 1, "--batch-size", 32, "-o", tmp_path / "run"]
    assert "--preprocess" in adderctl(*command).err
    assert adderctl(*command, "--preprocess", "cifar10", "--json").json["epochs"][0]["train_top1"] > 80


def test_a_student_learns_from_its_teacher_without_labels(adderctl, tmp_path):
    digits = open_dataset("digits", "train")
    np.savez(tmp_path / "wrong.npz", images=digits.pixels[:600], labels=(digits.labels[:600] + 1) % 10)
    command = ["train", "--arch", "resnet8", "--data", tmp_path / "wrong.npz", "--epochs", 3, "--teacher", SAMPLE]
    assert adderctl(*command, "--set", "teacher_weight=1", "-o", tmp_path / "run").status == 0
    student, test = load_model(tmp_path / "run" / "best.pt"), open_dataset("digits", "test")
    predictions = student.model(torch.from_numpy(student.preprocess.normalize(test.pixels))).argmax(1).numpy()
    assert (predictions == test.labels).mean() > 0.8


def test_bare_weights_teach_their_own_rounded_copy(adderctl, tmp_path):
    weights, digits = tmp_path / "bare.pth", open_dataset("digits", "train")
    torch.save(load_model(SAMPLE).model.state_dict(), weights)
    np.savez(tmp_path / "wrong.npz", images=digits.pixels[:600], labels=(digits.labels[:600] + 1) % 10)
    sample = load_model(SAMPLE).network
    command = ["train", "--arch", sample.arch, "--shortcut", sample.shortcut, "--preprocess", "digits", "--bits", 4]
    command += ["--init", weights, "--teacher", weights, "--set", "teacher_weight=1", "--epochs", 2]
    assert adderctl(*command, "--data", tmp_path / "wrong.npz", "-o", tmp_path / "run").status == 0
    student, test = load_model(tmp_path / "run" / "best.pt"), open_dataset("digits", "test")
    predictions = student.model(torch.from_numpy(student.preprocess.normalize(test.pixels))).argmax(1).numpy()
    assert (predictions == test.labels).mean() > 0.8


def test_a_teacher_of_unknown_preprocessing_is_refused(adderctl, tmp_path):
    sample = load_model(SAMPLE)
    Checkpoint(sample.model, sample.network).save(tmp_path / "unknown.pt")
    command = ["train", "--arch", "resnet8", "--data", "digits", "--teacher", tmp_path / "unknown.pt"]
    done = adderctl(*command, "-o", tmp_path / "run")
    assert (done.status, "does not say how its pictures" in done.err) == (2, True)


def test_a_teacher_of_other_classes_is_refused(adderctl, tmp_path):
    sample = load_model(SAMPLE)
    Checkpoint(sample.model, sample.network, sample.preprocess, tuple("abcdefghij")).save(tmp_path / "letters.pt")
    done = adderctl(
        "train", "--arch", "resnet8", "--data", "digits", "--teacher", tmp_path / "letters.pt", "-o", tmp_path
    )
    assert (done.status, "other classes" in done.err) == (2, True)


def test_a_users_own_network_trains_and_resumes(adderctl, few, tmp_path):
    (tmp_path / "tiny_net.py").write_text(
        "import adder\nfrom torch import nn\n"
        "def build(num_classes):\n"
        "    layers = nn.Conv2d(1, 4, 3), nn.Conv2d(4, 4, 3), nn.Flatten(), nn.Dropout(), nn.Linear(64, num_classes)\n"
        "    return adder.convert(nn.Sequential(*layers), report=None)\n"
    )
    arch = f"{tmp_path / 'tiny_net.py'}:build"
    assert adderctl("train", "--arch", arch, "--data", few, "--epochs", 1, "-o", tmp_path / "run").status == 0
    assert str(tmp_path).encode() not in (tmp_path / "run" / "best.pt").read_bytes()
    assert f"--arch {arch}" in adderctl("train", "--resume", "-o", tmp_path / "run").err
    assert adderctl("train", "--resume", "--arch", arch, "-o", tmp_path / "run").status == 0


def test_a_factory_of_convolutions_is_recorded_as_such_and_can_teach(adderctl, few, tmp_path):
    (tmp_path / "plain_net.py").write_text(
        "from torch import nn\n"
        "def build(num_classes):\n"
        "    return nn.Sequential(nn.Conv2d(1, 4, 3), nn.Flatten(), nn.Linear(144, num_classes))\n"
    )
    arch, command = f"{tmp_path / 'plain_net.py'}:build", ["train", "--data", few, "--epochs", 1]
    assert adderctl(*command, "--arch", arch, "-o", tmp_path / "cnn").status == 0
    assert json.loads((tmp_path / "cnn" / "settings.json").read_text())["network"]["layer"] == "conv"
    command += ["--teacher", tmp_path / "cnn" / "best.pt"]
    assert adderctl(*command, "--arch", arch, "-o", tmp_path / "same").status == 0
    command += ["--arch", "resnet8", "-o", tmp_path / "other"]
    assert "--teacher-arch plain_net.py:build" in adderctl(*command).err
    assert adderctl(*command, "--teacher-arch", arch).status == 0


def test_training_opens_with_what_it_understood(adderctl, photos, tmp_path):
    command = ["train", "--arch", "resnet8", "--data", photos, "--size", 16, "--preprocess", "CIFAR-10", "--epochs", 1]
    assert [" ".join(line.split()) for line in adderctl(*command, "-o", tmp_path / "run").err.splitlines()[:8]] == [
        f"training 16 pictures: {photos}/train",
        "2 classes: grün (8), red (8)",
        f"test 4 pictures: {photos}/val",
        "2 classes: grün (2), red (2)",
        "size 16x16, RGB",
        "augmentation shifts of up to 1 px",
        "network resnet8, from scratch. Photos score far higher from a pretrained network: "
        "leave out --arch, or name one with --from",
        "device cpu",
    ]


def test_a_run_inside_its_data_is_no_class(adderctl, photos, monkeypatch):
    monkeypatch.chdir(photos / "train")
    assert adderctl("train", "--arch", "resnet8", "--data", ".", "--size", 8, "--epochs", 1, "-o", "run").status == 0
    Image.new("RGB", (4, 4)).save("run/metrics.png")
    assert adderctl("train", "--resume", "-o", "run", "--json").json["settings"]["class_names"] == ["grün", "red"]


def test_validate_scores_the_share_that_train_set_aside(adderctl, tmp_path):
    digits = open_dataset("digits", "test")
    np.savez(tmp_path / "all.npz", x=digits.pixels, y=np.array(list("abcdefghij"))[digits.labels])
    first = train(Request(arch="resnet8", data=tmp_path / "all.npz", overrides={"epochs": 1}), tmp_path / "first")
    scored = adderctl("validate", first.best, "--data", tmp_path / "all.npz", "--json").json
    assert (scored["samples"], scored["top1"]) == (72, pytest.approx(first.test_top1))

    other = open_dataset("digits", "train").subset(range(40))
    np.savez(tmp_path / "other.npz", x=other.pixels, y=np.array(list("abcdefghij"))[other.labels])
    for source in ("init", "teacher"):
        request = replace(quick(tmp_path / "other.npz", epochs=1), **{source: first.best})
        tuned = train(request, tmp_path / source).best
        assert adderctl("validate", tuned, "--data", tmp_path / "all.npz", "--json").json["samples"] == 72
        assert "trained on all" in adderctl("validate", tuned, "--data", tmp_path / "other.npz").err


def test_named_labels_keep_their_meaning_when_the_test_lacks_a_class(adderctl, tmp_path):
    digits, names = open_dataset("digits", "test"), np.array(list("0123456789"))
    x, y, tested = digits.pixels, names[digits.labels], (np.arange(360) >= 200) & (digits.labels > 0)
    np.savez(tmp_path / "data.npz", x_train=x[:200], y_train=y[:200], x_test=x[tested], y_test=y[tested])
    result = train(Request(data=tmp_path / "data.npz", init=SAMPLE, overrides={"epochs": 1}), tmp_path / "run")
    scored = adderctl("validate", result.best, "--data", tmp_path / "data.npz", "--json").json
    assert scored["top1"] == pytest.approx(result.test_top1) and result.test_top1 > 80


@pytest.mark.parametrize("names", ["z123456789", "9876543210", "975x"])
def test_the_heads_rows_follow_their_names(tmp_path, names):
    digits = open_dataset("digits", "test").subset(range(40))
    np.savez(tmp_path / "data.npz", x=digits.pixels, y=np.arange(40) % len(names), class_names=list(names))
    request = Request(data=tmp_path / "data.npz", init=SAMPLE, overrides={"epochs": 1, "learning_rate": 1e-9})
    start, tuned = load_model(SAMPLE).model, load_model(train(request, tmp_path / "run").best).model
    for row, name in enumerate(names):
        if name.isdigit():
            torch.testing.assert_close(tuned.fc.weight[row], start.fc.weight[int(name)])
            torch.testing.assert_close(tuned.bn2.weight[row], start.bn2.weight[int(name)])
        else:
            assert (
                tuned.bn2.weight[row].item() == pytest.approx(1)
                and not torch.isin(tuned.fc.weight[row], start.fc.weight).any()
            )


@pytest.mark.parametrize("name", ["cifar10-resnet20", "mnist-lenet5"])
def test_a_ready_models_checkpoint_is_that_model(name, real_data, cifar10_test):
    test = cifar10_test if "cifar" in name else open_dataset(real_data / "mnist", "test")
    session, start = Session(name, threads=1), load_start(name, None, None)
    batch = start.preprocess.normalize(test.images(range(50), start.preprocess))
    assert (start.model(torch.from_numpy(batch)).argmax(1).numpy() == session.run(batch).argmax(1)).mean() > 0.95


def test_fine_tuning_a_ready_model(photos, tmp_path):
    result = train(Request(data=photos, init="cifar10-resnet20", size=8, overrides={"epochs": 1}), tmp_path / "run")
    assert (result.settings.network.arch, result.settings.init) == ("resnet20", "cifar10-resnet20")


def test_evaluation_takes_no_more_pictures_at_once_than_training(few, tmp_path, monkeypatch):
    forward, sizes = ResNet.forward, set()
    monkeypatch.setattr(ResNet, "forward", lambda model, x: sizes.add(len(x)) or forward(model, x))
    assert train(quick(few, epochs=1, batch_size=4, test_share=0.3, holdout=10), tmp_path).test_top1 is not None
    assert max(sizes) == 4


def test_an_old_run_outlives_a_new_one_that_diverges(few, tmp_path, monkeypatch):
    train(quick(few, epochs=1), tmp_path)
    before = contents(tmp_path)
    monkeypatch.setattr(Trainer, "step", lambda *_: (torch.nan, 0))
    with pytest.raises(CheckError, match="keeps the earlier run"):
        train(quick(few), tmp_path, overwrite=True)
    assert contents(tmp_path) == before


def test_resuming_refuses_another_teacher_or_one_changed_picture(adderctl, few, tmp_path):
    other = train(replace(quick(few, epochs=1), init=SAMPLE), tmp_path / "other").best
    train(replace(quick(few, epochs=1), teacher=SAMPLE), tmp_path / "run")
    arrays = dict(np.load(few))
    arrays["images"][37, 4, 4] ^= 1
    np.savez(tmp_path / "changed.npz", **arrays)
    for folder, option, value, cause in (
        ("run", "--teacher", other, "not the --teacher"),
        ("other", "--init", other, "not the --init"),
        ("run", "--data", tmp_path / "changed.npz", "does not hold the pictures"),
    ):
        done = adderctl("train", "--resume", option, value, "-o", tmp_path / folder)
        assert done.status == 2 and cause in done.err
    moved = shutil.copy(SAMPLE, tmp_path)
    assert adderctl("train", "--resume", "--teacher", moved, "-o", tmp_path / "run").status == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--arch resnet8", "--data"),
        ("--resume", "no run to resume"),
        ("--arch resnet9 --data digits", "unknown architecture"),
        ("--arch resnet8 --data nowhere", "does not exist"),
        ("--arch resnet8 --data digits --recipe fast", "unknown recipe"),
        ("--arch resnet8 --data digits --set holdout=5000", "cannot hold out"),
        ("--arch resnet8 --data digits --set flip", "flip cannot be ''"),
        ("--arch resnet8 --data digits --set optimizer=lion", "'sgd', 'muon' or 'adam'"),
        ("--arch resnet8 --data digits --device abacus", "cannot use the device"),
        ("--arch resnet8 --data digits --seed -1", "seed"),
        ("--arch resnet8 --data digits --size 100000", "size"),
        ("--arch resnet8 --data digits --teacher absent.pt", "absent.pt does not exist"),
        ("--arch resnet8 --data digits --shortcut adams", "one block"),
        ("--arch lenet5 --data digits --size 8", "only 32x32"),
        ("--arch torch.nn:Flatten --data digits", "scores a sample"),
    ],
)
def test_a_mistake_is_explained_and_writes_nothing(adderctl, tmp_path, arguments, cause):
    done = adderctl("train", *arguments.split(), "-o", tmp_path / "run")
    assert (done.status, (tmp_path / "run").exists()) == (2, False)
    assert cause in done.err


def test_a_run_of_the_first_release_says_how_to_go_on(adderctl, tmp_path):
    (tmp_path / "settings.json").write_text('{"data_fingerprint": "0123456789abcdef"}')
    done = adderctl("train", "--resume", "-o", tmp_path)
    assert (done.status, f"--init {tmp_path}/last.pt" in done.err) == (2, True)
