"""adderctl train"""

import shlex
from contextlib import closing
from pathlib import Path
from typing import Annotated, Literal

import typer

from adder_cli.options import Json, Threads
from adder_cli.output import Output
from adder_cli.training_display import TrainingDisplay, percent


def _option(metavar: str, help: str, *names: str) -> object:
    return typer.Option(*names, metavar=metavar, help=help)


def train(
    run: Annotated[Path, _option("RUN", "The folder for settings, checkpoints and metrics.", "--output", "-o")],
    arch: Annotated[
        str | None,
        _option(
            "NAME",
            "Train from scratch: lenet5, vgg-small, signalnet, resnet8, 14, 20, 32, 44, 56, 110, 18 or 50; "
            "or module:factory.",
            "--arch",
        ),
    ] = None,
    data: Annotated[
        str | None, _option("DATA", "A dataset's name, a folder of class folders, or an .npz file.", "--data")
    ] = None,
    pretrained: Annotated[
        str | None,
        _option(
            "NAME",
            "What to start from: tiny, mobile, small or medium (the default), a timm model, or a CNN's checkpoint.",
            "--from",
        ),
    ] = None,
    layer: Annotated[
        Literal["adder", "conv"] | None, typer.Option(help="The layer kind; adder if not given. conv stops at the CNN.")
    ] = None,
    shortcut: Annotated[
        Literal["plain", "adams", "lm"] | None, typer.Option(help="A ResNet's shortcuts; plain if not given.")
    ] = None,
    recipe: Annotated[
        str | None,
        _option(
            "NAME",
            "pretrained or short (the defaults), muon-cifar, adams-cifar, or addernet-mnist, -cifar or -imagenet.",
        ),
    ] = None,
    epochs: Annotated[int | None, _option("N", "Override the recipe's epochs.")] = None,
    batch_size: Annotated[int | None, _option("N", "Override the recipe's batch size.")] = None,
    learning_rate: Annotated[
        float | None, _option("RATE", "Override the recipe's learning rate.", "--learning-rate", "--lr")
    ] = None,
    changes: Annotated[
        list[str] | None,
        _option("NAME=VALUE", "Override any recipe setting, such as flip=true or k_range=-0.5,0. Repeatable.", "--set"),
    ] = None,
    seed: Annotated[int | None, _option("N", "The seed of the weights and the batches; 0 if not given.")] = None,
    size: Annotated[int | None, _option("PIXELS", "The side of the model's input pictures.")] = None,
    preprocess: Annotated[
        str | None, _option("NAME", "Prepare pictures as for this dataset, such as cifar10 or imagenet.")
    ] = None,
    init: Annotated[
        Path | None, _option("CHECKPOINT", "Start from these weights, or from a ready model's, to fine-tune them.")
    ] = None,
    bits: Annotated[
        int | None, _option("N", "Fine-tune for quantizing to this many bits, 4 to 8. Not from scratch.")
    ] = None,
    weight_bits: Annotated[
        int | None, _option("N", "2 fine-tunes for 2-bit weights, with 4-bit inputs unless --bits says otherwise.")
    ] = None,
    teacher: Annotated[
        str | None, _option("MODEL", "Also learn from this checkpoint, ONNX file or timm model.")
    ] = None,
    teacher_arch: Annotated[
        str | None, _option("NAME", "The teacher's MODULE:FACTORY, where it is not the student's.")
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue the run in RUN as if never stopped.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the run in RUN.")] = False,
    device: Annotated[str | None, _option("NAME", "cpu, cuda or mps; cuda where there is one.")] = None,
    threads: Threads = None,
    as_json: Json = False,
) -> None:
    """Train a classifier, and write RUN/best.pt. It starts from a pretrained network unless --arch is given."""
    import torch

    from adder import training
    from adder.training.processes import is_leader

    if threads:
        torch.set_num_threads(threads)
    named = {
        "epochs": epochs,
        "batch_size": batch_size,
        "learning_rate": learning_rate,
        "bits": bits,
        "weight_bits": weight_bits,
    }
    overrides: dict[str, object] = dict(change.partition("=")[::2] for change in changes or ())
    request = training.Request(
        arch=arch,
        data=data,
        layer=layer,
        shortcut=shortcut,
        recipe=recipe,
        overrides=overrides | {name: value for name, value in named.items() if value is not None},
        seed=seed,
        size=size,
        preprocess=preprocess,
        init=init,
        teacher=teacher,
        pretrained=pretrained,
        teacher_arch=teacher_arch,
    )
    if not is_leader():
        training.train(request, run, resume=resume, overwrite=overwrite, device=device)
        return
    output = Output(as_json)
    try:
        with closing(TrainingDisplay(output)) as display:
            result = training.train(
                request,
                run,
                resume=resume,
                overwrite=overwrite,
                device=device,
                on_step=display.on_step,
                notify=output.note,
                on_epoch=display.on_epoch,
            )
    except KeyboardInterrupt:
        output.note(f"Stopped. To go on: adderctl train --resume -o {shlex.quote(str(run))}")
        raise
    output.result(result)
    output.facts(
        {
            "best checkpoint": f"{result.best} (epoch {result.best_epoch} of {len(result.epochs)})",
            "held-out top-1": percent(result.holdout_top1),
            "test top-1": percent(result.test_top1),
            "the CNN's test top-1": percent(result.cnn_test_top1),
            "the CNN's held-out top-1": percent(result.cnn_holdout_top1) if result.cnn_test_top1 is None else None,
            "the CNN": result.cnn,
            "multiplications removed": percent(result.multiplications_removed and 100 * result.multiplications_removed),
        }
    )
