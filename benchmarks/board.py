"""The first run on a real board: the self-checks, then the benchmark suite, as Markdown for docs/devices.md.

    python benchmarks/board.py --target ssh://pi@raspberrypi.local
    python benchmarks/board.py resnet50 --target adb:// --precision int4

The networks are those of inference.py, built once on this machine. It exits with 1 if the board computes wrongly.
"""

import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated

import typer
from inference import CASES, MODELS, prepare

from adder_cli.device_facts import device_facts, format_figure
from adder_cli.output import Output, print_error
from adder_runtime import InputError, Session
from adder_runtime.benchmarking import time_in_turns
from adder_runtime.devices import Target, open_target
from adder_runtime.ready import ready_models
from adder_runtime.self_test import check_target
from adder_runtime.text import format_bytes, printable

SUITE = ["resnet20", "resnet18", "inverted"]
COLUMNS = ("model", "threads", "ours, ms", "twin, ms", "speed-up", "peak memory", "cores", "throttled")


def print_table(columns: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    columns = list(columns)
    for row in itertools.chain([columns, ["---"] * len(columns)], rows):
        print("|", " | ".join(printable("" if cell is None else str(cell)) for cell in row), "|", flush=True)
    print()


def timings(device: Target, models: dict[str, Path], threads: list[int], seconds: float) -> Iterator[list[object]]:
    for (name, path), count in itertools.product(models.items(), threads):
        pair = [Session(file, threads=1) for file in (path, path.with_suffix(".twin.onnx"))]
        turns = time_in_turns(device, pair, count, seconds)
        ours, twin = (figures.latency.median_ms for figures in turns.figures)
        peak, state = turns.figures[0].peak_memory_bytes, turns.target
        figures = [format_figure(ours), format_figure(twin), f"{twin / ours:.2f}x", peak and format_bytes(peak)]
        yield [name, count, *figures, state.cores, {True: "yes", False: "no", None: None}[state.throttled]]


def report(device: Target, models: dict[str, Path], threads: list[int] | None, seconds: float) -> bool:
    checks = check_target(device, ready_models() | models)
    rows = ([check.name, f"{'passed' if check.passed else 'FAILED'}: {check.detail}"] for check in checks)
    print_table(("model", "self-check"), rows)
    probe = device.load(next(iter(models.values())))
    cores = probe.measurements().threads or os.cpu_count() or 1
    if not device.emulated:
        print_table(COLUMNS, timings(device, models, threads or sorted({1, cores}), seconds))
    facts = device_facts(probe.measurements())
    shown = [name for name in ("device", "kernel", "ONNX Runtime", "governor", "temperature", "timings") if facts[name]]
    print_table(shown, [[facts[name] for name in shown]])
    return all(check.passed for check in checks)


def main(
    target: Annotated[str, typer.Option(help="ssh://USER@HOST, adb://[SERIAL], qemu:CPU or local")],
    names: Annotated[list[str] | None, typer.Argument(help=", ".join(CASES))] = None,
    precision: Annotated[list[str] | None, typer.Option(help="As for inference.py")] = None,
    threads: Annotated[list[int] | None, typer.Option(help="One, and all of the board's, if not given")] = None,
    seconds: Annotated[float, typer.Option(help="For each contender")] = 2,
) -> None:
    names, precisions = names or SUITE, precision or ["float", "int8", "2-bit"]
    if unknown := set(names) - set(CASES):
        raise typer.BadParameter(f"{', '.join(unknown)} is not one of {', '.join(CASES)}")
    try:
        with open_target(target, Output().progress) as device:  # first, so that a wrong address costs no waiting
            for name in names:
                prepare(name, precisions)
            models = {f"{name}, {kind}": MODELS / f"{name}.{kind}.onnx" for name in names for kind in precisions}
            passed = report(device, models, threads, seconds)
    except InputError as error:
        print_error(str(error))
        raise typer.Exit(2) from error
    raise typer.Exit(0 if passed else 1)


if __name__ == "__main__":
    typer.run(main)
