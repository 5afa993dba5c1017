"""The inference benchmark: this processor's ceilings, then networks and layers beside their peers.

    python benchmarks/inference.py                      everything
    python benchmarks/inference.py resnet50 --threads 1 --threads 2

Models are built once, with random weights and fitted batch norm, into runs/benchmarks. Output is Markdown.
"""

import importlib.util
import itertools
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Annotated

import numpy as np
import peers
import torch
import typer
from networks import LAYERS, NETWORKS, Network

import adder
import adder_export
from adder_export.twin import write_twin
from adder_runtime.library import active_kernel
from adder_runtime.timing import interleave, timer

ROOT = Path(__file__).resolve().parents[1]
MODELS = ROOT / "runs" / "benchmarks"
CASES = NETWORKS | LAYERS


def print_ceilings() -> None:
    source = ROOT / "runtime" / "src" / "isa" / f"{active_kernel().replace('-', '_')}.cc"
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-std=c++17", "-O2", "-march=native", "-ffp-contract=off", f'-DISA="{source}"']
        program = Path(folder, "ceilings")
        subprocess.run(
            [os.environ.get("CXX", "c++"), *flags, ROOT / "benchmarks" / "ceilings.cc", "-o", program], check=True
        )
        lines = subprocess.run([program], check=True, capture_output=True, text=True).stdout.splitlines()
    print(f"Ceilings of {active_kernel()}, in billions of pairs a second:", ", ".join(lines).replace("\t", " "), "\n")


def pictures(network: Network, count: int) -> torch.Tensor:
    """Noise around a smooth field, so that samples still differ after pooling."""
    channels, *size = network.input_shape
    field = torch.nn.functional.interpolate(torch.randn(count, channels, 2, 2), size, mode="bilinear")
    return field + 0.5 * torch.randn(count, *network.input_shape)


def prepare(name: str, precisions: list[str]) -> None:
    source = MODELS / f"{name}.float.onnx"
    torch.manual_seed(0)
    x = pictures(CASES[name], 8 if CASES[name].input_shape[1] > 100 else 64)
    if not source.exists():
        model = CASES[name].build()
        adder.refresh_batch_norm(model, [x])
        adder_export.export(model, x, source)
    for precision in precisions:
        path = MODELS / f"{name}.{precision}.onnx"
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
    if name == "resnet20" and batch == 1:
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
    precision: Annotated[list[str] | None, typer.Option(help="float, or int4 to int8")] = None,
    batch: list[int] | None = None,
    threads: list[int] | None = None,
    seconds: Annotated[float, typer.Option(help="For each contender; 0 only builds the models.")] = 1,
) -> None:
    precisions = precision or ["float", "int8"]
    for name in names or CASES:
        prepare(name, precisions)
    if not seconds:
        return
    if not names:
        print_ceilings()
    print(
        "| model | precision | batch | threads | ours, ms | twin in ONNX Runtime | twin in OpenVINO | `torch.cdist` |"
    )
    print("| --- " * 8 + "|")
    for name, *case in itertools.product(names or CASES, precisions, batch or [1], threads or [1]):
        print("|", " | ".join(compare(name, CASES[name], *case, seconds)), "|", flush=True)


if __name__ == "__main__":
    typer.run(main)
