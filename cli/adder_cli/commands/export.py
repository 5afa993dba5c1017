from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Literal

import typer

from adder_cli.options import Arch, Json, OnnxOutput, Shortcut
from adder_cli.output import Output
from adder_runtime.errors import InputError
from adder_runtime.files import check_output, require_file
from adder_runtime.text import format_bytes


def export(
    checkpoint: Annotated[Path, typer.Argument(metavar="CHECKPOINT", help="From adderctl train, or from elsewhere.")],
    out: OnnxOutput,
    arch: Arch = None,
    shortcut: Shortcut = None,
    preset_name: Annotated[
        str | None,
        typer.Option(
            "--preprocess",
            metavar="NAME",
            help="The usual mean, deviation, size and class names of cifar10, cifar100, mnist, fashion-mnist, "
            "digits or imagenet.",
        ),
    ] = None,
    mean: Annotated[str | None, typer.Option(metavar="R,G,B", help="Of pixels from 0 to 1; or one number.")] = None,
    std: Annotated[str | None, typer.Option(metavar="R,G,B", help="The deviation, on the same scale.")] = None,
    size: Annotated[str | None, typer.Option(metavar="HxW", help="The input's height and width, or one side.")] = None,
    crop: Annotated[
        float | None, typer.Option(metavar="FRACTION", help="The part of a picture's side that is kept, as in 0.875.")
    ] = None,
    class_names: Annotated[
        str | None,
        typer.Option(
            metavar="NAMES", help="A list with commas, a file with one name a line, a JSON list or a dataset's folder."
        ),
    ] = None,
    input_format: Annotated[
        Literal["float32-nchw", "uint8-nhwc"],
        typer.Option("--input", help="uint8-nhwc takes frames of any size, and prepares them in the graph."),
    ] = "float32-nchw",
    bgr: Annotated[bool, typer.Option("--bgr", help="With uint8-nhwc: frames have blue first, as in OpenCV.")] = False,
    no_fallback: Annotated[
        bool, typer.Option("--no-fallback", help="Fail to load without our library, instead of running slowly.")
    ] = False,
    dynamic_size: Annotated[bool, typer.Option("--dynamic-size", help="Run the network at any size.")] = False,
    as_json: Json = False,
) -> None:
    """Write a checkpoint as one ONNX file, and check it against PyTorch.

    A checkpoint from adderctl train needs no options. Any other needs --preprocess, or --mean, --std and --size.
    """
    require_file(checkpoint, "a checkpoint")
    check_output(out, checkpoint, class_names, kind="model")

    from adder.checkpoint import load_model
    from adder.runnable import TorchModel
    from adder_cli.facts import info_facts
    from adder_cli.typed_values import override_preprocess
    from adder_export.checkpoints import count_outputs, export_checkpoint
    from adder_runtime.data.name_lists import read_class_names
    from adder_runtime.preprocess import find_preset

    output = Output(as_json)
    preset = find_preset(preset_name) if preset_name else None
    names = read_class_names(class_names) if class_names else None
    network = TorchModel(load_model(checkpoint, arch, shortcut), checkpoint)
    if not network.input_shapes:
        base = preset.preprocess if preset else network.info.preprocess
        preprocess = override_preprocess(base, network.channels, mean, std, size, crop)
        network.info = replace(network.info, preprocess=preprocess)
    elif (preset, mean, std, size, crop, input_format) != (None, None, None, None, None, "float32-nchw"):
        raise InputError(f"{checkpoint} was trained on raw tensors: leave out the options that are for pictures")
    names = names or network.info.class_names or (preset.names_for(count_outputs(network)) if preset else None)
    network.info = replace(network.info, class_names=names, input_format=input_format, bgr=bgr)
    with output.progress("Exporting"):
        report = export_checkpoint(network, out, fallback=not no_fallback, dynamic_size=dynamic_size)

    info = replace(network.info, provenance=None)
    output.result(asdict(report) | asdict(info))
    output.facts(
        {
            "wrote": report.path,
            "size": format_bytes(report.bytes),
            "adder layers": report.adder_layers,
            **info_facts(info),
            "checked": f"within {report.max_error:.1e} of PyTorch",
        }
    )
