import json

import numpy as np
import pytest
import timm
import torch
from PIL import Image

import adder_export
from adder import timm_models
from adder.checkpoint import load_model
from adder.conversion import samples
from adder.conversion.modules import Converted
from adder.training import Request, run, sizes, sources, train
from adder.training.teachers import OnnxModel, Teacher
from adder_runtime.errors import CheckError, InputError
from adder_runtime.preprocess import Preprocess

TINY = "test_resnet.r160_in1k"
QUICK = {"epochs": 2, "cnn_epochs": 2, "passes": 1, "batch_size": 12, "precision": "float32"}


@pytest.fixture(scope="module", autouse=True)
def downloads():
    """The default is a tiny network, whose seeded weights stand in for the download."""
    create, names = timm.create_model, []

    def create_model(name, pretrained=False, **options):
        if pretrained:
            names.append(name)
            torch.manual_seed(0)
        return create(name, zero_init_last=False, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(timm, "create_model", create_model)
        patch.setitem(sizes.SIZES, "medium", sizes.Size(TINY, {"drop": ()}))
        patch.setitem(sizes.SIZES, "small", sizes.Size(TINY, {"drop": ("layer1.0",)}))
        patch.setattr(samples, "MOST_SAMPLES", 64)
        patch.setattr(run, "plot_metrics", lambda *_: None)
        yield names


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for channel, name in enumerate(("red", "green", "blue")):
        (folder / name).mkdir()
        for index in range(20):
            pixels = random.integers(100, size=(40, 50, 3), dtype=np.uint8)
            pixels[..., channel] += 150
            Image.fromarray(pixels).save(folder / name / f"{index}.png")
    return folder


def quick(photos, **options):
    return Request(data=photos, **{"size": 48, "overrides": QUICK} | options)


@pytest.fixture(scope="module")
def first(photos, tmp_path_factory):
    return train(quick(photos), tmp_path_factory.mktemp("run"))


def weights(path):
    return load_model(path).model.state_dict()


def test_data_alone_gives_an_addernet_beside_its_cnn(adderctl, photos, tmp_path, downloads):
    done = adderctl("train", "--data", photos, "-o", tmp_path, "--epochs", 1, "--set", "precision=float32", "--json")
    result = done.json
    assert (result["test_top1"], result["cnn_test_top1"], result["holdout_top1"]) == (100, 100, 100)
    assert result["multiplications_removed"] > 0.7
    assert "CNN epoch 1:" in done.err and " s left" in done.err
    fetched = len(downloads)
    best, cnn = load_model(result["best"]), load_model(result["cnn"])
    assert (best.network.arch, best.network.layer, cnn.network.layer) == (f"timm/{TINY}", "adder", "conv")
    assert best.preprocess == Preprocess((0.5,) * 3, (0.5,) * 3, (64, 64), 0.95)
    assert len(downloads) == fetched
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert set(metrics["conversion"]["errors"]) == {
        n for n, m in best.model.named_modules() if isinstance(m, Converted)
    }
    assert adderctl("export", result["best"], "-o", tmp_path / "m.onnx").status == 0
    assert adderctl("quantize", tmp_path / "m.onnx", "--data", photos, "-o", tmp_path / "q.onnx").status == 0
    assert adderctl("validate", tmp_path / "q.onnx", "--data", photos, "--json").json["top1"] == 100


@pytest.mark.parametrize(
    ("stage", "step"), [("cnn", 1), ("cnn", 5), ("conversion", 2), ("training", 1), ("training", 5)]
)
def test_a_run_resumes_at_any_stage_as_if_never_stopped(photos, first, tmp_path, downloads, stage, step):
    def stop(progress):
        if (progress.stage, progress.step) == (stage, step):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(quick(photos), tmp_path, on_step=stop)
    fetched, stages = len(downloads), []
    result = train(Request(), tmp_path, resume=True, on_step=lambda progress: stages.append(progress.stage))
    assert (stages[0], len(downloads) - fetched) == (stage, (stage, step) == ("cnn", 1))
    torch.testing.assert_close(weights(result.best), weights(first.best), rtol=0, atol=0)
    assert (result.cnn_test_top1, result.multiplications_removed) == (100, first.multiplications_removed)


def test_a_named_size_slims_its_network_and_stays_for_the_run(photos, first, tmp_path):
    result = train(quick(photos, pretrained="Small"), tmp_path)
    assert weights(first.best).keys() - weights(result.best).keys() > {"layer1.0.conv1.adder.weight"}
    assert (result.test_top1, result.settings.init) == (100, f"timm/{TINY}")
    with pytest.raises(InputError, match="cannot resume with drop"):
        train(Request(pretrained="medium"), tmp_path, resume=True)


def test_conv_stops_at_the_cnn_which_is_then_converted_as_it_is(photos, tmp_path):
    cnn = train(quick(photos, layer="conv"), tmp_path / "cnn")
    assert (load_model(cnn.best).network.layer, cnn.cnn, cnn.test_top1) == ("conv", None, 100)
    result = train(Request(data=photos, pretrained=cnn.best, overrides={"epochs": 1, "passes": 1}), tmp_path / "adder")
    torch.testing.assert_close(weights(result.cnn), weights(cnn.best))
    assert result.test_top1 == 100


def test_a_users_own_cnn_is_fitted_to_new_classes_and_converted(photos, tmp_path):
    (tmp_path / "own.py").write_text(
        "from torch.nn import *\n"
        "def build(num_classes=7):\n"
        "    body = Conv2d(3, 8, 3, 2), ReLU(), Conv2d(8, 16, 3), ReLU(), AdaptiveAvgPool2d(1), Flatten()\n"
        "    return Sequential(*body, Linear(16, num_classes))\n"
    )
    arch, scope = f"{tmp_path}/own.py:build", {}
    exec((tmp_path / "own.py").read_text(), scope)
    torch.save(scope["build"]().state_dict(), tmp_path / "own.pt")
    request = quick(photos, pretrained=tmp_path / "own.pt", arch=arch, preprocess="imagenet")
    result = train(request, tmp_path / "run")
    assert (result.cnn_test_top1, result.test_top1) == (100, 100)
    assert isinstance(load_model(result.best, arch).model[2], Converted)


def test_a_converted_network_is_tuned_further_for_few_bits(photos, first, tmp_path):
    overrides = {"epochs": 1, "passes": 1, "weight_bits": 2}
    result = train(Request(data=photos, init=first.best, teacher=first.cnn, overrides=overrides), tmp_path)
    layers = [module.adder for module in load_model(result.best).model.modules() if isinstance(module, Converted)]
    assert {(layer.levels.bits, len(layer.weight.unique())) for layer in layers} == {(4, 2)}
    assert (result.settings.recipe.feature_weight, result.test_top1) == (1, 100)


def test_an_earlier_run_outlives_a_new_one_that_fails_after_its_cnn(photos, tmp_path):
    train(quick(photos), tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    def loss(student, labels, teacher):
        return student.logits.mean() * (1 if teacher is None else torch.nan)

    with pytest.raises(CheckError, match="keeps the earlier run"):
        train(quick(photos, seed=1), tmp_path, overwrite=True, loss=loss)
    assert {path: path.read_bytes() for path in before} == before


def test_a_loss_sees_both_networks_features(photos, first, tmp_path):
    seen = set()

    def loss(student, labels, teacher):
        seen.add((student.logits.shape, student.features.shape, teacher.features.shape))
        return student.logits.square().mean()

    train(Request(data=photos, init=first.best, teacher=first.cnn, overrides=QUICK), tmp_path, loss=loss)
    assert seen == {((12, 3), (12, 96, 2, 2), (12, 96, 2, 2))}


@pytest.mark.parametrize("kind", ["checkpoint", "onnx", "timm"])
def test_any_teacher_teaches_a_student_of_other_preprocessing(photos, first, tmp_path, kind):
    teacher = {"checkpoint": first.cnn, "onnx": tmp_path / "teacher.onnx", "timm": TINY}[kind]
    if kind == "onnx":
        cnn = load_model(first.cnn)
        about = {"preprocess": cnn.preprocess, "class_names": cnn.class_names, "input_format": "uint8-nhwc"}
        adder_export.export(cnn.model, torch.randn(2, 3, 48, 48), teacher, **about)
    hits = []

    def loss(student, labels, taught):
        hits.append((taught.logits.argmax(1) == labels).float().mean())
        return student.logits.square().mean()

    request = Request(
        arch="resnet8", data=photos, size=32, preprocess="cifar10", teacher=teacher, overrides={"epochs": 1}
    )
    train(request, tmp_path / "run", loss=loss)
    assert np.mean(hits) > 0.9


def test_a_teacher_gets_the_pictures_that_it_would_have_prepared_itself():
    own, students = Preprocess((0.1,), (0.3,), (4, 4)), Preprocess((0.4, 0.5, 0.6), (0.2, 0.25, 0.3), (8, 8))
    pixels = np.random.default_rng(0).integers(256, size=(2, 8, 8, 3), dtype=np.uint8)
    fed = Teacher(torch.nn.Flatten(), own, students, [5, 0])(torch.from_numpy(students.normalize(pixels)))
    np.testing.assert_allclose(fed, own.normalize(own.fit_batch(pixels)).reshape(2, -1)[:, [5, 0]], atol=0.02)
    assert OnnxModel(sources.resolve_checkpoint("mnist-lenet5").with_suffix(".onnx"))(
        torch.zeros(3, 1, 32, 32)
    ).shape == (3, 10)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--from resnet18.tv_in1", "did you mean resnet18.tv_in1k"),
        ("--from absent.pt", "absent.pt does not exist"),
        ("--from cifar10-resnet20", "fine-tune it with --init"),
        (f"--from {TINY} --init cifar10-resnet20", "give one of them"),
        (f"--from {TINY} --arch resnet20", "do not apply"),
    ],
)
def test_a_mistake_is_explained_and_writes_nothing(adderctl, photos, tmp_path, arguments, cause):
    done = adderctl("train", "--data", photos, *arguments.split(), "-o", tmp_path / "run")
    assert (done.status, cause in done.err, (tmp_path / "run").exists()) == (2, True, False)


def test_no_network_names_the_way_on(adderctl, photos, tmp_path, monkeypatch):
    def offline(*_, **__):
        raise ConnectionError("no route")

    monkeypatch.setattr(timm, "create_model", offline)
    done = adderctl("train", "--data", photos, "-o", tmp_path / "run")
    assert done.status == 2 and "no route" in done.err and "--arch resnet20" in done.err


def test_a_torchvision_that_does_not_fit_is_named(monkeypatch):
    def broken(_):
        raise RuntimeError("operator torchvision::nms does not exist")

    monkeypatch.setattr(timm_models, "import_module", broken)
    with pytest.raises(InputError, match=r"torchvision \S+ does not work with torch .*\n.*as a pair"):
        timm_models.timm_arch(TINY)


@pytest.mark.parametrize("arch", ["timm/hf-hub:someone/model", "timm/../model"])
def test_a_checkpoint_cannot_name_a_place_to_fetch_from(first, tmp_path, arch):
    content = torch.load(first.cnn)
    content["network"]["arch"] = arch
    torch.save(content, tmp_path / "odd.pt")
    with pytest.raises(InputError, match=r"not allowed to import|has no model"):
        load_model(tmp_path / "odd.pt")
