"""How much of a pretrained network's ImageNet accuracy `adder.convert` keeps, with no labels and no training.

    python benchmarks/conversion.py PHOTOS resnet18.tv_in1k --size 128

PHOTOS is a folder of ImageNet photos, each named after its class's number, as in 042.jpg. Every other one is converted
on, and the rest are scored.
"""

import argparse
import resource
import time
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn

import adder
from adder import timm_models
from adder.conversion import Conversion
from adder_runtime.data.dataset import read_fitted


@torch.no_grad()
def top1(model: nn.Module, x: Tensor, labels: Tensor) -> float:
    found = torch.cat([model(batch).argmax(1) for batch in x.split(16)])
    return 100 * (found == labels).float().mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("model", help="timm's name")
    parser.add_argument("--size", type=int, default=128)
    arguments = parser.parse_args()
    model, preprocess, _ = timm_models.download(timm_models.timm_arch(arguments.model))
    preprocess, photos = replace(preprocess, size=(arguments.size,) * 2), sorted(arguments.photos.glob("*.jpg"))
    x = torch.from_numpy(preprocess.normalize(read_fitted(photos, preprocess)))
    scored = x[1::2], torch.tensor([int(path.stem) for path in photos[1::2]])
    before, reports = top1(model, *scored), list[Conversion]()
    started, used = time.perf_counter(), time.process_time()
    adder.convert(model, data=x[::2].split(32), report=reports.append)
    print(f"converted in {time.perf_counter() - started:.0f} s, with {time.process_time() - used:.0f} s of processor")
    print(f"top-1 {before:.1f} as a CNN, {top1(model, *scored):.1f} converted, on {len(scored[0])} photos")
    print(f"multiplications removed: {reports[0].multiplications_removed:.1%}")
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GiB")


if __name__ == "__main__":
    main()
