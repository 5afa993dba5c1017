"""Real pretrained weights on real photos. The sets are small, so the bars only tell learning from its loss."""

import tarfile

import pytest
import torch

from adder import timm_models
from adder_runtime.pictures import read_picture

pytestmark = pytest.mark.weights


def unpack(archive, folder, count):
    with tarfile.open(archive) as pictures:
        pictures.extractall(folder, [each for each in pictures if each.isfile()][:count], filter="data")


def test_a_few_photos_of_each_flower_give_a_checked_2_bit_model(adderctl, real_data, tmp_path):
    for archive in (real_data / "photos").glob("flowers-*.tar"):
        unpack(archive, tmp_path, 30)
    data, run = tmp_path / "flowers", tmp_path / "run"
    result = adderctl("train", "--data", data, "--size", 96, "--epochs", 1, "-o", run, "--json").json
    assert result["multiplications_removed"] > 0.7
    assert result["test_top1"] > result["cnn_test_top1"] - 10 > 55
    assert adderctl("export", result["best"], "-o", run / "m.onnx").status == 0
    assert adderctl("quantize", run / "m.onnx", "--data", data, "--weight-bits", 2, "-o", run / "q.onnx").status == 0
    assert adderctl("validate", run / "q.onnx", "--data", data, "--json").json["top1"] > result["test_top1"] - 5


def test_timms_preprocessing_and_classes_are_the_weights_own(real_data, tmp_path):
    unpack(real_data / "photos" / "imagenet-samples.tar", tmp_path, 40)
    model, preprocess, names = timm_models.download(timm_models.timm_arch("resnet18.tv_in1k"))
    paths = sorted(tmp_path.rglob("*.jpg"))
    pixels = torch.stack([torch.from_numpy(preprocess.fit(read_picture(path)).copy()) for path in paths])
    with torch.no_grad():
        found = model(torch.from_numpy(preprocess.normalize(pixels.numpy()))).argmax(1)
    assert (found == torch.tensor([int(path.stem) for path in paths])).float().mean() > 0.6
    assert names[1].startswith("goldfish")


def test_cached_weights_need_no_network(monkeypatch):
    first, *_ = timm_models.download("timm/resnet18.tv_in1k")
    monkeypatch.setattr("timm.models._hub.hf_hub_download", None)
    again, *_ = timm_models.download("timm/resnet18.tv_in1k")
    torch.testing.assert_close(again.state_dict(), first.state_dict(), rtol=0, atol=0)
