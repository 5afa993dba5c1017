"""Sound, super-resolution and segmentation in int8 get the same figures under qemu and over ssh as they do here."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import adder
import adder_export
from adder_runtime import Preprocess

pytestmark = pytest.mark.devices

SAMPLES = 12


def unit(inputs, outputs):
    return nn.Sequential(adder.AdderConv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU())


def sound(folder):
    layers = [adder.AdderConv1d(10, 24, 5), nn.BatchNorm1d(24), nn.ReLU(), nn.MaxPool1d(2)]
    x = torch.randn(SAMPLES, 10, 20)
    np.savez(folder / "data.npz", x_test=x, y_test=np.arange(SAMPLES) % 3)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(24 * 8, 3)), x, folder / "data.npz", None


def super_resolution(folder):
    large = torch.rand(SAMPLES, 1, 24, 32)
    x = nn.functional.avg_pool2d(large, 2)
    np.savez(folder / "data.npz", x_test=x, y_test=large)
    network = nn.Sequential(nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), unit(16, 16), nn.Conv2d(16, 4, 3, padding=1))
    return network.append(nn.PixelShuffle(2)), x, folder / "data.npz", None


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.top = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU())
        self.bottom = nn.Sequential(nn.MaxPool2d(2), unit(8, 16), nn.ConvTranspose2d(16, 8, 2, 2), nn.ReLU())
        self.head = nn.Sequential(unit(16, 8), nn.Conv2d(8, 3, 1), nn.BatchNorm2d(3))

    def forward(self, x):
        top = self.top(x)
        return self.head(torch.cat([top, self.bottom(top)], 1))


def segmentation(folder):
    pixels = np.random.default_rng(0).integers(0, 256, (SAMPLES, 16, 24, 3), np.uint8)
    for name, pictures in (("images", pixels), ("masks", pixels.argmax(3).astype(np.uint8))):
        (folder / "data" / name).mkdir(parents=True)
        for index, picture in enumerate(pictures):
            Image.fromarray(picture).save(folder / f"data/{name}/{index}.png")
    preprocess = Preprocess((0.5,) * 3, (0.25,) * 3, (16, 24))
    return UNet(), torch.from_numpy(preprocess.normalize(pixels)), folder / "data", preprocess


@pytest.mark.parametrize(("task", "figure"), [(sound, "top1"), (super_resolution, "psnr"), (segmentation, "mean_iou")])
def test_every_target_gives_this_machines_figures(task, figure, adderctl, board, tmp_path):
    torch.manual_seed(0)
    network, x, data, preprocess = task(tmp_path)
    adder.refresh_batch_norm(network, [x])
    adder_export.export(network, x, tmp_path / "float.onnx", preprocess=preprocess)
    model = adder_export.quantize(tmp_path / "float.onnx", [x.numpy()], tmp_path / "int8.onnx").path
    here = adderctl("validate", model, "--data", data, "--json").json
    assert here[figure] > 0
    for target in ("qemu:cortex-a72", "ssh://pi"):
        there = adderctl("validate", model, "--data", data, "--target", target, "--json").json
        assert (there["passed"], there["samples"], there[figure]) == (True, SAMPLES, pytest.approx(here[figure]))
        assert there["local_output_error"] < 1e-3
