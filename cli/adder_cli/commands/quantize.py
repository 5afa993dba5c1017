from collections import Counter
from typing import Annotated

import typer

from adder_cli.options import Data, Json, Model, OnnxOutput
from adder_cli.output import Output
from adder_runtime.files import check_output
from adder_runtime.text import format_bytes, format_list


def quantize(
    model: Model,
    data: Data,
    out: OnnxOutput,
    bits: Annotated[
        int | None,
        typer.Option(
            min=4,
            max=8,
            metavar="N",
            help="Bits for adder weights and inputs: 8, or those that the model was fine-tuned for.",
        ),
    ] = None,
    weight_bits: Annotated[
        int | None,
        typer.Option(metavar="2", help="Give adder weights 2 bits: the smallest and fastest. --bits is then 4."),
    ] = None,
    samples: Annotated[int, typer.Option(min=1, metavar="N", help="Training samples to calibrate on.")] = 512,
    as_json: Json = False,
) -> None:
    """Turn a float model into a smaller and faster integer one.

    Ranges are measured on the training split of DATA. Labels are not used, so a plain folder of pictures will do,
    or an .npz file of input tensors.
    """
    import adder_export
    from adder_cli.facts import float_facts
    from adder_runtime.data import feeding
    from adder_runtime.data.shares import open_for_calibration
    from adder_runtime.data.summary import announce
    from adder_runtime.session import Session

    output = Output(as_json)
    session = Session(model)
    check_output(out, session.path, data, kind="model")
    dataset = open_for_calibration(data, session, output.note)
    announce(output.note, {"calibration": dataset}, session.info.preprocess)
    with output.progress("Quantizing"):
        report = adder_export.quantize(
            session.path, feeding.batches(dataset.first(samples), session), out, bits=bits, weight_bits=weight_bits
        )

    output.result(report)
    adders = [layer for layer in report.layers if layer.quantized and layer.adder]
    counts = sorted(Counter((layer.weight_bits, layer.bits) for layer in adders).items())
    kinds = [f"{count} with {weights}-bit weights and {inputs}-bit inputs" for (weights, inputs), count in counts]
    raised = [layer.name for layer in adders if layer.weight_bits > report.weight_bits or layer.bits > report.bits]
    worst = max((layer for layer in report.layers if layer.quantized), key=lambda one: one.relative_error, default=None)
    output.facts(
        {
            "wrote": report.path,
            "size": f"{format_bytes(report.bytes)}, from {format_bytes(report.float_bytes)}",
            "adder layers": ", ".join(kinds) or None,
            "samples": report.samples,
            "rare peaks": f"those of {report.rare_peaks} samples are cut off" if report.rare_peaks else None,
            "agreement": None
            if report.agreement is None
            else f"{report.agreement:.2f}% with float, on {report.held_out} that set no range",
            "output error": f"{report.relative_error:.2%}"
            if report.held_out
            else "not measured: too few samples to spare any",
            "worst layer": worst and f"{worst.name}, {worst.relative_error:.2%}",
            "more bits": format_list(raised) or None,
            **float_facts([*((layer.name, layer.reason) for layer in report.layers), *report.float_operators.items()]),
        }
    )
