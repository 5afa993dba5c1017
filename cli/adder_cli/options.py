"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Model = Annotated[Path, typer.Argument(metavar="MODEL", help="An ONNX file, or the name of a ready model.")]
Data = Annotated[
    str,
    typer.Option(
        "--data",
        metavar="DATA",
        help="mnist, fashion-mnist, cifar10, cifar100 or digits; or a folder of class folders, CIFAR or MNIST "
        "files; or an .npz file.",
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
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object, and nothing else, on standard output.")]
