"""Double the size of photos with an AdderNet in 8 bits, trained in a plain PyTorch loop.

    python super_resolution.py flowers/ runs/enlarge

The first folder holds photos, divided as for `adderctl train`. Their classes play no part.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

import adder
import adder_export
from adder_runtime import Preprocess, Session, open_dataset
from adder_runtime.data import Split
from adder_runtime.data.shares import open_for_test
from adder_runtime.validation import Thresholds, validate

STEPS, BATCH, PATCH, RATE = 500, 12, 20, 0.01  # a patch's side is counted in the small picture
SIDE, WIDTH = 128, 32
MOST_LOST_TO_ROUNDING = 0.1  # decibels


class Enlarger(nn.Module):
    """An adder layer cannot pass its input on unchanged, so the network learns only what bilinear resizing misses."""

    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(3, WIDTH, 3, padding=1), nn.BatchNorm2d(WIDTH), nn.ReLU())
        self.blocks = nn.ModuleList()
        for _ in range(3):
            norm = nn.BatchNorm2d(WIDTH)
            nn.init.constant_(norm.weight, 0.1)  # each block starts as a small correction
            self.blocks.append(nn.Sequential(adder.AdderConv2d(WIDTH, WIDTH, 3, padding=1, bias=False), norm))
        self.last = nn.Sequential(nn.Conv2d(WIDTH, 3 * 4, 3, padding=1), nn.PixelShuffle(2))
        for parameter in self.last.parameters():
            nn.init.zeros_(parameter)

    def forward(self, small: Tensor) -> Tensor:
        features = self.first(small)
        for block in self.blocks:
            features = (features + block(features)).relu()
        return (interpolate(small, scale_factor=2, mode="bilinear") + self.last(features)).clamp(0, 1)


def read_pairs(photos: Path, split: Split, count: int) -> tuple[Tensor, Tensor]:
    """Photos at half their size and whole, from 0 to 1. The small ones have 8 bits, as a camera's would."""
    dataset = open_dataset(photos, split)
    fitting = Preprocess(mean=(0, 0, 0), std=(1, 1, 1), size=(SIDE, SIDE))
    large = torch.from_numpy(fitting.normalize(dataset.images(dataset.sample(count), fitting)))
    small = interpolate(large, scale_factor=0.5, mode="bicubic", antialias=True)
    return (255 * small.clamp(0, 1)).round() / 255, large


def train(model: nn.Module, small: Tensor, large: Tensor) -> None:
    optimizer = torch.optim.Adam(model.parameters(), lr=RATE)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, RATE, total_steps=STEPS, pct_start=0.1)
    for _ in range(STEPS):
        batch = torch.randint(len(small), (BATCH,))
        top, left = torch.randint(SIDE // 2 - PATCH + 1, (2,)).tolist()
        patches = small[batch, :, top : top + PATCH, left : left + PATCH]
        wanted = large[batch, :, 2 * top : 2 * (top + PATCH), 2 * left : 2 * (left + PATCH)]
        optimizer.zero_grad()
        nn.functional.l1_loss(model(patches), wanted).backward()
        optimizer.step()
        schedule.step()


def psnr(pictures: Tensor, wanted: Tensor) -> float:
    return (-10 * (pictures.clamp(0, 1) - wanted).square().mean((1, 2, 3)).log10()).mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("folder", type=Path, help="a new folder for the models and their test data")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    small, large = read_pairs(arguments.photos, "train", 600)
    test_small, test_large = read_pairs(arguments.photos, "test", 200)
    if arguments.folder.exists() and any(arguments.folder.iterdir()):
        parser.error(f"{arguments.folder} is not empty")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    float_file, int8_file, data = (arguments.folder / f"enlarge.{end}" for end in ("onnx", "int8.onnx", "npz"))
    np.savez(data, x_train=small[:64], x_test=test_small, y_test=test_large)

    torch.manual_seed(arguments.seed)
    model = Enlarger().to(memory_format=torch.channels_last)
    adder.use_fast_gradient(model)
    train(model, small, large)

    adder_export.export(model, small[:2], float_file, dynamic_size=True)
    adder_export.quantize(float_file, small[torch.randperm(len(small))[:64]].split(BATCH), int8_file)

    bicubic = psnr(interpolate(test_small, scale_factor=2, mode="bicubic"), test_large)
    int8 = Session(int8_file)
    result, _ = validate(
        int8,
        open_for_test(data, [int8]),
        reference=Session(float_file),
        thresholds=Thresholds(min_score=bicubic, max_drop=MOST_LOST_TO_ROUNDING),
    )
    print(f"PSNR: bicubic {bicubic:.2f} dB, AdderNet {result.reference_score:.2f} dB, in 8 bits {result.psnr:.2f} dB")
    sys.exit("\n".join(result.failures) or None)


if __name__ == "__main__":
    main()
