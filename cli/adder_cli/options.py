"""Arguments that several commands share."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

Model = Annotated[Path, typer.Argument(metavar="MODEL", help="An ONNX file, or the name of a ready model.")]
ModelOrCheckpoint = Annotated[
    Path, typer.Argument(metavar="MODEL", help="An ONNX file, the name of a ready model, or a checkpoint.")
]
OnnxOutput = Annotated[Path, typer.Option("-o", "--output", metavar="FILE", help="The ONNX file to write.")]
Arch = Annotated[
    str | None,
    typer.Option(
        "--arch",
        metavar="ARCH",
        help="The network of a checkpoint that does not say: a name such as resnet20, or your own as MODULE:FACTORY.",
    ),
]
Shortcut = Annotated[
    Literal["plain", "adams", "lm"] | None,
    typer.Option("--shortcut", help="The shortcuts of a ResNet whose checkpoint does not say."),
]
Data = Annotated[
    str,
    typer.Option(
        "--data",
        metavar="DATA",
        help="mnist, fashion-mnist, cifar10, cifar100 or digits; or a folder of class folders, CIFAR or MNIST "
        "files, or pictures and masks; or an .npz file of pictures or raw tensors.",
    ),
]
Limit = Annotated[int | None, typer.Option("--limit", min=1, metavar="N", help="Score only N samples.")]
OwnMetric = Annotated[
    str | None,
    typer.Option(
        "--metric",
        metavar="MODULE:FUNCTION",
        help="Your own score: the mean of FUNCTION(output, expected), which gets each sample as a batch of one.",
    ),
]
Target = Annotated[
    str,
    typer.Option(
        "--target", metavar="TARGET", help="Where to run: local, ssh://USER@HOST, adb://[SERIAL] or qemu:CPU."
    ),
]
Threads = Annotated[
    int | None,
    typer.Option("--threads", min=1, max=1024, metavar="N", help="Threads to use; one per core if not given."),
]
Report = Annotated[
    Path | None, typer.Option("--report", metavar="FILE.html", help="Also write one self-contained web page.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object, and nothing else, on standard output.")]


def percent_option(help_text: str) -> Any:
    return typer.Option(metavar="PERCENT", parser=_percent, help=help_text)


def number_option(help_text: str) -> Any:
    return typer.Option(metavar="NUMBER", parser=_number, help=help_text)


def _number(text: str) -> float:
    if not math.isfinite(value := float(text.lower().removesuffix("%").removesuffix("db"))):
        raise typer.BadParameter(f"{text!r} is not a number")
    return value


def _percent(text: str) -> float:
    try:
        value = float(text.removesuffix("%"))
    except ValueError:
        value = -1
    if not 0 <= value <= 100:  # NaN too, which would pass every check
        raise typer.BadParameter(f"{text!r} is not a number from 0 to 100")
    return value
