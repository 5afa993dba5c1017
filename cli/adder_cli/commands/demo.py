from pathlib import Path
from typing import Annotated

import typer

from adder_cli.options import Json
from adder_cli.output import Output
from adder_runtime.errors import CheckError
from adder_runtime.text import format_bytes


def demo(
    folder: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="DIR", help="Keep the run and its models in this folder.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Train, export, quantize and validate a small AdderNet on handwritten digits. Nothing is downloaded."""
    import tempfile

    from adder_cli.tour import take_tour

    output = Output(as_json)
    with tempfile.TemporaryDirectory() as scratch:
        tour = take_tour(folder or Path(scratch), output)

    output.result(tour)
    output.line()
    output.table(
        ["model", ">top-1", ">agreement", ">size", ">latency"],
        (
            (name, f"{one.top1:.2f}%", f"{one.agreement:.2f}%", format_bytes(one.bytes), f"{one.latency_ms:.3f} ms")
            for name, one in tour.models.items()
        ),
    )
    output.line()
    output.line(
        f"On {tour.samples} test pictures. Latency is for one picture on one thread, with the {tour.kernel} kernel."
    )
    output.line(f"The files are in {folder}." if folder else "To keep the files: adderctl demo -o DIR")
    if tour.failures:
        raise CheckError("\n".join(tour.failures))
