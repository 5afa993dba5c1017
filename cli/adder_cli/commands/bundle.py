from pathlib import Path
from typing import Annotated

import typer

from adder_cli.options import Json, Model
from adder_cli.output import Output
from adder_runtime.text import format_bytes


def bundle(
    model: Model,
    out: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="The folder to write.")],
    platform: Annotated[
        str, typer.Option("--platform", metavar="PLATFORM", help="linux-aarch64, linux-x86_64 or android-arm64.")
    ] = "linux-aarch64",
    size: Annotated[
        str | None,
        typer.Option(metavar="HxW", help="The size of the self-check's samples, for a model that takes any."),
    ] = None,
    data: Annotated[
        str | None,
        typer.Option(
            "--data",
            metavar="DATA",
            help="Pictures, or an .npz file of raw tensors. Three are copied into the self-check, in place of noise.",
        ),
    ] = None,
    ndk: Annotated[
        Path | None, typer.Option(metavar="DIR", help="For Android: the NDK, if ANDROID_NDK_HOME does not name it.")
    ] = None,
    onnxruntime_aar: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="For Android: ONNX Runtime's package, if ADDERCTL_ONNXRUNTIME_AAR does not name it."
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Write one folder that runs a model on a device with nothing installed.

    It holds the model and its labels, a runner, a C interface with an example, a wheel for Python, ONNX Runtime,
    self-check samples and checksums.
    """
    from adder_cli.typed_values import parse_size
    from adder_runtime.bundle import CHECK_COMMAND, write_bundle

    output = Output(as_json)
    sides = parse_size(size) if size else None
    written = write_bundle(
        model,
        platform,
        out,
        size=sides,
        data=data,
        ndk=ndk,
        aar=onnxruntime_aar,
        progress=output.progress,
        notify=output.note,
    )
    output.result(written)
    output.table(("file", ">size"), ((name, format_bytes(count)) for name, count in written.files.items()))
    output.line()
    output.line(f"Wrote {format_bytes(written.bytes)} to {out}. Copy the folder to the device, and run in it:")
    output.line(f"  {CHECK_COMMAND}")
