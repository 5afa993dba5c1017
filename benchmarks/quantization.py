"""What a pretrained CNN loses in int8, through `quantize` and through ONNX Runtime's quantizer.

    python benchmarks/quantization.py PHOTOS mobilenetv2_100.ra_in1k resnet18.tv_in1k --size 160

PHOTOS is a folder of ImageNet photos, each named after its class's number, as in 042.jpg. Every fifth one calibrates
both quantizers, and the others are scored.
"""

import argparse
import logging
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from onnxruntime import quantization

import adder_export
from adder import timm_models
from adder_runtime import Session
from adder_runtime.data.dataset import read_fitted


class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, x: NDArray[Any]) -> None:
        self.feeds: Iterator[dict[str, NDArray[Any]]] = ({"input": sample[None]} for sample in x)

    def get_next(self) -> dict[str, NDArray[Any]] | None:
        return next(self.feeds, None)


def write_stock_int8(model: torch.nn.Module, calibration: NDArray[Any], path: Path) -> None:
    """With ONNX Runtime's own tools: static, and with a weight scale for each channel."""
    with tempfile.TemporaryDirectory() as folder:
        stock = Path(folder, "float.onnx")
        example, free = torch.from_numpy(calibration[:1]), {"input": {0: "batch"}}
        torch.onnx.export(model, (example,), stock, input_names=["input"], dynamic_axes=free, dynamo=False)
        quantization.quant_pre_process(stock, stock, skip_symbolic_shape=True)
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(stock, path, Reader(calibration), per_channel=True, activation_type=unsigned)


def scores(path: Path, x: NDArray[Any]) -> NDArray[Any]:
    session = Session(path)
    return np.concatenate([session.run(sample[None]) for sample in x])


def measure(name: str, photos: list[Path], size: int, folder: Path) -> None:
    model, preprocess, _ = timm_models.download(timm_models.timm_arch(name))
    preprocess = replace(preprocess, size=(size, size))
    x, labels = preprocess.normalize(read_fitted(photos, preprocess)), np.array([int(path.stem) for path in photos])
    scored = np.arange(len(x)) % 5 > 0
    calibration, example = x[~scored], torch.from_numpy(x[:1])
    source, ours, theirs = (folder / f"{name}.{size}.{kind}.onnx" for kind in ("float", "int8", "ort"))
    if not source.exists():
        adder_export.export(model, example, source, preprocess=preprocess)
    if not theirs.exists():
        write_stock_int8(model, calibration, theirs)
    adder_export.quantize(source, [calibration], ours)
    exact = scores(source, x[scored])
    for label, found in {
        "float": exact,
        "ours": scores(ours, x[scored]),
        "ONNX Runtime": scores(theirs, x[scored]),
    }.items():
        top1, same = (100 * np.mean(found.argmax(1) == right) for right in (labels[scored], exact.argmax(1)))
        error = np.sqrt(np.mean((found - exact) ** 2)) / exact.std()
        print(f"{name:34}{label:14}top-1 {top1:5.1f}   agreement {same:5.1f}   output error {error:6.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("models", nargs="+", help="timm's names")
    parser.add_argument("--size", type=int, default=160)
    parser.add_argument("--folder", type=Path, default=Path("runs/quantization"), help="keeps the files")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.models:
        measure(name, sorted(arguments.photos.glob("*.jpg")), arguments.size, arguments.folder)


if __name__ == "__main__":
    main()
