from pathlib import Path
from typing import Annotated

import typer

from adder_cli.options import Json, ModelOrCheckpoint, Threads
from adder_cli.output import Output


def run(
    model: ModelOrCheckpoint,
    images: Annotated[list[Path], typer.Argument(metavar="IMAGE...", help="Pictures, or folders of them.")],
    top: Annotated[int, typer.Option(min=1, metavar="N", help="How many classes to show for each picture.")] = 3,
    threads: Threads = None,
    as_json: Json = False,
) -> None:
    """Classify pictures."""
    from adder_cli.models import open_model
    from adder_runtime.classify import classify, expand_folders

    output = Output(as_json)
    classifier, paths = open_model(model, threads), expand_folders(images)
    with output.progress("Classifying", len(paths)) as advance:
        predictions = list(classify(classifier, paths, top, advance))

    output.result({"model": model, "predictions": predictions})
    output.table(
        ["picture", "label", ">confidence", "next"],
        (
            (
                one.path,
                one.label,
                f"{one.confidence:.1%}",
                ", ".join(f"{g.label} {g.confidence:.1%}" for g in one.top[1:]),
            )
            for one in predictions
        ),
    )
