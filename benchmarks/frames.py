"""Frames on their way into a model: how fast they are fitted, and whether every interface gives validate's labels.

    python benchmarks/frames.py speed
    python benchmarks/frames.py labels MODEL.onnx PHOTOS [--cpu cortex-a72] [--limit N]

Output is Markdown.
"""

import os
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from PIL import Image

from adder_runtime import Classifier, Preprocess, Session, open_dataset
from adder_runtime.benchmarking.samples import resizes_frames, sample_frame
from adder_runtime.bundle import C_COMMAND, write_bundle
from adder_runtime.devices.qemu import emulator
from adder_runtime.evaluation import evaluate
from adder_runtime.frames import fit_frame
from adder_runtime.pictures import as_shown
from adder_runtime.preprocess import Pixels
from adder_runtime.timing import interleave, timer
from adder_runtime.toolchain import tools

# The frame's height and width, and the model's side.
CASES = [(480, 640, 224), (480, 640, 128), (480, 640, 32), (240, 320, 224), (1080, 1920, 224), (3024, 4032, 224)]
CROP = 0.875

IN_PYTHON = """import adder_runtime, numpy, PIL.Image, sys
classifier = adder_runtime.Classifier("model.onnx", threads=1)
for path in sys.argv[1:]:
    print(classifier(numpy.asarray(PIL.Image.open(path))).label)"""

app = typer.Typer(add_completion=False)


def through_pillow(frame: Pixels, side: int) -> Pixels:
    """In one call, which is Pillow's fastest way to the same result."""
    height, width = frame.shape[:2]
    left, top = ((extent - CROP * min(height, width)) / 2 for extent in (width, height))
    box = left, top, width - left, height - top
    return np.asarray(Image.fromarray(frame).resize((side, side), Image.Resampling.BILINEAR, box))


@app.command()
def speed(seconds: float = 0.5) -> None:
    print("| frame | model's input | ours, ms | Pillow, ms | speed-up |\n" + "| --- " * 5 + "|")
    for height, width, side in CASES:
        frame, preprocess = sample_frame((height, width)), Preprocess((0,) * 3, (1,) * 3, (side, side), CROP)
        timers = [timer(partial(fit_frame, frame, preprocess)), timer(partial(through_pillow, frame, side))]
        ours, theirs = (latency.median_ms for latency in interleave(timers, seconds))
        print(f"| {width}x{height} | {side}x{side} | {ours:.3g} | {theirs:.3g} | {theirs / ours:.1f}x |")


@app.command()
def labels(
    model: Path,
    photos: Path,
    cpu: Annotated[str | None, typer.Option(help="Run under qemu. ADDERCTL_ARM_PYTHON names an arm64 Python.")] = None,
    limit: int | None = None,
) -> None:
    session = Session(model, threads=1)
    dataset = open_dataset(photos, "test").first(limit)
    scored = evaluate([session], dataset)[0].classes
    assert scored is not None
    expected = [session.info.label(index) for index in scored.predictions]
    machine = "aarch64" if cpu else "x86_64"
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as root:
        write_bundle(model, f"linux-{machine}", Path(folder))
        files = [Path(folder, f"{index}.ppm") for index in range(len(dataset))]
        for index, file in enumerate(files):
            as_shown(Image.open(dataset.path(index))).convert("RGB").save(file)
        Path(folder, "all.ppm").write_bytes(b"".join(file.read_bytes() for file in files))
        compiler = f"{tools.require('zig')} cc -target {machine}-linux-gnu.2.28"
        subprocess.run(C_COMMAND.replace("cc", compiler, 1), shell=True, cwd=folder, check=True)
        qemu = emulator(cpu, Path(root)) if cpu else []

        def lines(*command: str | Path) -> list[str]:
            environment = os.environ | {"PYTHONUSERBASE": f"{folder}/user"}
            printed = subprocess.check_output([*qemu, *command], cwd=folder, env=environment, text=True)
            return [line.partition("\t")[0] for line in printed.splitlines()]

        found = {
            "the runner": lines("./adderctl-runner", "model.onnx", "all.ppm", "--threads", "1"),
            "the C example": lines("./classify", "model.onnx", "all.ppm"),
        }
        if cpu:
            python = f"{os.environ['ADDERCTL_ARM_PYTHON']}/bin/python3"
            lines(python, "-m", "pip", "install", "--user", "--no-index", "--no-compile", *Path(folder).glob("*.whl"))
            found["`Classifier`, from the wheel"] = lines(python, "-c", IN_PYTHON, *files)
        else:
            classifier = Classifier(session)
            found["`Classifier`"] = [classifier(np.asarray(Image.open(file))).label for file in files]
            if resizes_frames(session):
                frames = (np.asarray(Image.open(file))[None] for file in files)
                found["the file alone"] = [session.info.label(session.run(frame).argmax()) for frame in frames]
    print(f"| on {cpu or machine} | labels that are `validate`'s |\n| --- | --- |")
    for name, got in found.items():
        print(f"| {name} | {sum(a == b for a, b in zip(got, expected, strict=True))} of {len(expected)} |")


if __name__ == "__main__":
    app()
