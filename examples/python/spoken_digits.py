"""Recognise spoken digits with a 1-D AdderNet in 8 bits, beside its twin with ordinary convolutions.

    python spoken_digits.py spoken-digits.npz runs/digits

The file has spectrograms, as (recordings, bands, frames), in x_train and x_test, and digits in y_train and y_test.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

import adder
import adder_export
from adder_runtime import Session
from adder_runtime.data.shares import open_for_test
from adder_runtime.validation import Thresholds, validate

EPOCHS, BATCH, RATE = 10, 64, 0.05
MOST_BEHIND_TWIN = 2.0  # points of accuracy


def build(layer: type[nn.Conv1d | adder.AdderConv1d], bands: int) -> nn.Module:
    """Frequency bands are the channels. The first and last layers multiply, as in the AdderNet paper."""
    layers: list[nn.Module] = [nn.Conv1d(bands, 64, 3, padding=1, bias=False), nn.BatchNorm1d(64), nn.ReLU()]
    for stride in (2, 1, 2, 1):
        layers += [layer(64, 64, 5, stride, padding=2, bias=False), nn.BatchNorm1d(64), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(64, 10))


def train(model: nn.Module, sounds: Tensor, digits: Tensor) -> nn.Module:
    steps = len(sounds) // BATCH
    optimizer = adder.Muon(model.parameters(), lr=RATE, weight_decay=1e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS * steps)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(sounds)).split(BATCH)[:steps]:
            shifted = sounds[batch].roll(int(torch.randint(-4, 5, ())), dims=2)
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(shifted), digits[batch], label_smoothing=0.1).backward()
            optimizer.step()
            schedule.step()
    return model.eval()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path, help="a new folder for the models")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    arrays = np.load(arguments.data)
    sounds, test_sounds = (torch.tensor(arrays[name], dtype=torch.float32) for name in ("x_train", "x_test"))
    digits, test_digits = (torch.tensor(arrays[name], dtype=torch.int64) for name in ("y_train", "y_test"))
    if arguments.folder.exists() and any(arguments.folder.iterdir()):
        parser.error(f"{arguments.folder} is not empty")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    float_file, int8_file = arguments.folder / "digits.onnx", arguments.folder / "digits.int8.onnx"

    torch.manual_seed(arguments.seed)
    twin = train(build(nn.Conv1d, sounds.shape[1]), sounds, digits)
    twin_top1 = 100 * (twin(test_sounds).argmax(1) == test_digits).float().mean().item()
    model = train(build(adder.AdderConv1d, sounds.shape[1]), sounds, digits)

    adder_export.export(model, sounds[:8], float_file, class_names=[str(digit) for digit in range(10)])
    adder_export.quantize(float_file, sounds[torch.randperm(len(sounds))[:512]].split(BATCH), int8_file)

    int8 = Session(int8_file)
    result, _ = validate(
        int8,
        open_for_test(arguments.data, [int8]),
        reference=Session(float_file),
        thresholds=Thresholds(min_top1=twin_top1 - MOST_BEHIND_TWIN),
    )
    print(f"top-1: twin {twin_top1:.1f}%, AdderNet {result.reference_top1:.1f}%, in 8 bits {result.top1:.1f}%")
    sys.exit("\n".join(result.failures) or None)


if __name__ == "__main__":
    main()
