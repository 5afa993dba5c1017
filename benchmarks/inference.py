"""The inference benchmark: networks and layers beside their peers.

    python benchmarks/inference.py                      everything
    python benchmarks/inference.py resnet50 --threads 1 --threads 2
    python benchmarks/inference.py resnet18 inverted --precision 2-bit

Models are built once, with random weights and fitted batch norm, into runs/benchmarks. Output is Markdown.
"""

import importlib.util
import itertools
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import peers
import torch
import typer
from networks import LAYERS, NETWORKS, Network

import adder
import adder_export
from adder_export import storage
from adder_export.graph import layers
from adder_export.layer import Narrowing
from adder_export.operators import Kind
from adder_export.twin import write_twin
from adder_runtime.library import active_kernel
from adder_runtime.timing import interleave, timer

ROOT = Path(__file__).resolve().parents[1]
MODELS = ROOT / "runs" / "benchmarks"
CASES = NETWORKS | LAYERS
LEVELS = {"2-bit": (0, 2, 5, 15), "1-bit": (0, 15)}
FOUR_BIT_INPUTS = Narrowing(4, 0, 2**15 * 15 // 255)


def pictures(network: Network, count: int) -> torch.Tensor:
    """Noise around a smooth field, so that samples still differ after pooling."""
    channels, *size = network.input_shape
    field = torch.nn.functional.interpolate(torch.randn(count, channels, 2, 2), size, mode="bilinear")
    return field + 0.5 * torch.randn(count, *network.input_shape)


def write_with_levels(source: Path, target: Path, levels: tuple[int, ...]) -> None:
    """An int8 model, with random weights from `levels` in every adder layer. Speed does not depend on their values.

    The quantizer would give layers of a random network more bits, to save an accuracy that it does not have.
    """
    model, fallback = storage.load(source)
    rng = np.random.default_rng(0)
    for node, layer in layers(model.graph):
        if layer.kind is Kind.ADDER and layer.byte_input and layer.weights is not None:
            weights = rng.choice(np.array(levels, np.uint8), layer.weights.shape)
            node.meta["layer"] = replace(layer, weights=weights, narrowing=FOUR_BIT_INPUTS)
    target.write_bytes(storage.serialize(model, fallback))


def prepare(name: str, precisions: list[str]) -> None:
    """Writes NAME.PRECISION.onnx and NAME.PRECISION.twin.onnx, unless they are there."""
    source = MODELS / f"{name}.float.onnx"
    torch.manual_seed(0)
    x = pictures(CASES[name], 4 if CASES[name].input_shape[1] > 100 else 32)
    if not source.exists():
        model = CASES[name].build()
        adder.refresh_batch_norm(model, [x])
        adder_export.export(model, x[:2], source)
    for precision in precisions:
        path = MODELS / f"{name}.{precision}.onnx"
        if not path.exists() and precision in LEVELS:
            prepare(name, ["int8"])
            write_with_levels(MODELS / f"{name}.int8.onnx", path, LEVELS[precision])
            shutil.copy(MODELS / f"{name}.int8.twin.onnx", path.with_suffix(".twin.onnx"))
        if not path.exists():
            report = adder_export.quantize(source, [x.numpy()], path, bits=int(precision.removeprefix("int")))
            if left := [layer.name for layer in report.layers if not layer.quantized]:
                print(f"{name}: {', '.join(left)} stayed in float\n")
        if not path.with_suffix(".twin.onnx").exists():
            write_twin(path, path.with_suffix(".twin.onnx"))


def compare(name: str, network: Network, precision: str, batch: int, threads: int, seconds: float) -> list[str]:
    path = MODELS / f"{name}.{precision}.onnx"
    twin = path.with_suffix(".twin.onnx")
    x = np.random.default_rng(0).standard_normal((batch, *network.input_shape), np.float32)
    runs = {"ours": peers.onnx_runtime(path, x, threads), "twin": peers.onnx_runtime(twin, x, threads)}
    if importlib.util.find_spec("openvino"):
        runs["openvino"] = peers.openvino(twin, x, threads)
    if (name, precision, batch) == ("resnet20", "float", 1):
        runs["cdist"] = peers.cdist(network.build(), x, threads)
    latencies = interleave([timer(run) for run in runs.values()], seconds, pause=0.2 * (threads > 1))
    medians = {peer: latency.median_ms for peer, latency in zip(runs, latencies, strict=True)}
    ours = medians["ours"]
    cells = [
        f"{medians[p]:.3g} ({medians[p] / ours:.2f}x)" if p in medians else "" for p in ("twin", "openvino", "cdist")
    ]
    return [name, precision, str(batch), str(threads), f"{ours:.3g}", *cells]


def main(
    names: Annotated[list[str] | None, typer.Argument(help=", ".join(CASES))] = None,
    precision: Annotated[list[str] | None, typer.Option(help="float, int4 to int8, 2-bit or 1-bit")] = None,
    batch: list[int] | None = None,
    threads: list[int] | None = None,
    seconds: Annotated[float, typer.Option(help="For each contender; 0 only builds the models.")] = 1,
) -> None:
    precisions = precision or ["float", "int8", *LEVELS]
    for name in names or CASES:
        prepare(name, precisions)
    if not seconds:
        return
    print(f"Kernel set: {active_kernel()}\n")
    print(
        "| model | precision | batch | threads | ours, ms | twin in ONNX Runtime | twin in OpenVINO | `torch.cdist` |"
    )
    print("| --- " * 8 + "|")
    for name, *case in itertools.product(names or CASES, precisions, batch or [1], threads or [1]):
        print("|", " | ".join(compare(name, CASES[name], *case, seconds)), "|", flush=True)


if __name__ == "__main__":
    typer.run(main)
