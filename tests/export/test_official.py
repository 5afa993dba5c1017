"""The authors' ResNet-20, on real pictures."""

import numpy as np
import pytest
import torch
from export.checks import without_library

import adder_export
from adder.checkpoint import load_model
from adder_runtime import Session
from adder_runtime.preprocess import PRESETS

PREPROCESS = PRESETS["cifar10"].preprocess


@pytest.fixture(scope="module")
def exported(official_checkpoint, tmp_path_factory):
    path = tmp_path_factory.mktemp("official") / "float.onnx"
    adder_export.export(load_model(official_checkpoint, "resnet20").model, torch.zeros(1, 3, 32, 32), path)
    return path


def top1(path, dataset):
    session = Session(path)
    hits = [session.run(PREPROCESS.normalize(x)).argmax(1) == labels for x, labels in dataset.batches(PREPROCESS, 100)]
    return 100 * np.concatenate(hits).mean()


def test_logits_are_the_authors(exported, official_checkpoint):
    expected = np.load(official_checkpoint.with_suffix(".expected.npz"))
    x = PREPROCESS.normalize(expected["images"].transpose(0, 2, 3, 1))
    assert abs(Session(exported).run(x) - expected["logits"]).max() < 2e-4
    assert abs(without_library(exported, x[:4])[0] - expected["logits"][:4]).max() < 2e-4


@pytest.mark.weights
def test_float_accuracy(exported, cifar10_test):
    assert top1(exported, cifar10_test) == pytest.approx(91.82, abs=0.03)


@pytest.mark.weights
@pytest.mark.parametrize(("weight_bits", "least", "shrinkage"), [(8, 91.67, 3), (4, 91.0, 5), (2, 90.6, 9)])
def test_quantized_accuracy_and_size(exported, cifar10_train, cifar10_test, weight_bits, least, shrinkage):
    x = PREPROCESS.normalize(cifar10_train.pixels[:512])
    report = adder_export.quantize(exported, [x], exported.with_name(f"int{weight_bits}.onnx"), weight_bits=weight_bits)
    assert report.bytes * shrinkage < report.float_bytes
    raised = [layer.name for layer in report.layers if layer.adder and layer.weight_bits > weight_bits]
    assert raised == (["layer2.0.downsample.0", "layer3.0.downsample.0"] if weight_bits == 2 else [])
    assert top1(report.path, cifar10_test) >= least
    assert (Session(report.path).run(x[:2]) == without_library(report.path, x[:2])[0]).all()


@pytest.mark.parametrize(("count", "brightness"), [(1, 1), (64, 0.5)])
def test_one_picture_or_dim_ones_cost_little(exported, cifar10_train, cifar10_test, count, brightness):
    x = PREPROCESS.normalize((brightness * cifar10_train.pixels[:count]).astype(np.uint8))
    assert top1(adder_export.quantize(exported, [x], exported.with_name("few.onnx")).path, cifar10_test) >= 91.3
