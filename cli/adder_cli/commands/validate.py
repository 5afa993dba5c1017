from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from adder_cli.options import Arch, Data, Json, ModelOrCheckpoint, Report, Shortcut, Target, Threads, percent_option
from adder_cli.output import Output
from adder_runtime.errors import CheckError, InputError
from adder_runtime.files import check_output


def validate(
    model: ModelOrCheckpoint,
    data: Data,
    reference: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="An ONNX file or a checkpoint to compare with.")
    ] = None,
    arch: Arch = None,
    shortcut: Shortcut = None,
    target: Target = "local",
    limit: Annotated[int | None, typer.Option(min=1, metavar="N", help="Score only N pictures.")] = None,
    max_drop: Annotated[
        float | None,
        percent_option(
            "Fail if top-1 is more than this many points under the reference's. If not given: 1 point, or two "
            "standard errors of the difference where the sample is so small that this is more."
        ),
    ] = None,
    min_top1: Annotated[float | None, percent_option("Fail if top-1 accuracy is under this.")] = None,
    min_agreement: Annotated[float | None, percent_option("Fail if agreement is under this.")] = None,
    threads: Threads = None,
    report: Report = None,
    as_json: Json = False,
) -> None:
    """Measure accuracy on the test split, here or on a device.

    Exits with 1 if a threshold is missed, or if a device disagrees with this machine on more than 1% of the pictures.
    """
    from adder_cli.classifiers import as_reference, open_classifier
    from adder_cli.device_facts import device_facts
    from adder_cli.facts import validation_facts
    from adder_runtime import validation
    from adder_runtime.classify import blank_input, count_classes
    from adder_runtime.data.classes import match_classes
    from adder_runtime.data.shares import open_for_test
    from adder_runtime.data.summary import announce
    from adder_runtime.devices import open_target
    from adder_runtime.ready import resolve_model
    from adder_runtime.session import Session

    output = Output(as_json)
    path, remote = resolve_model(model), target != "local"
    if not (reference or remote) and (max_drop, min_agreement) != (None, None):
        raise InputError("--max-drop and --min-agreement need a --reference to compare with")
    if report:
        check_output(report, path, reference and resolve_model(reference), data, kind="report")
    local = Session(path) if remote else open_classifier(path, threads, arch, shortcut)
    num_classes = count_classes(local)
    baseline = None
    if reference:
        baseline = as_reference(open_classifier(reference, threads, arch, shortcut), local, output.note)
    dataset = open_for_test(data, [one.info for one in (local, baseline) if one], limit, output.note)
    dataset = match_classes(dataset, local.info, num_classes)
    indices = range(len(dataset))
    announce(output.note, {"test": dataset}, local.info.preprocess, device=target)

    with open_target(target, output.progress) as device:
        loaded = device.load(path, threads) if remote else None
        with output.progress("Validating", len(indices)) as advance:
            result, score = validation.validate(
                loaded or local,
                dataset,
                indices,
                reference=baseline,
                local=local if remote else None,
                thresholds=validation.Thresholds(max_drop, min_top1, min_agreement),
                advance=advance,
            )
        if isinstance(local, Session) and not loaded:  # timed in a session of its own, as an app would run it
            loaded = device.load(path, threads)
            next(loaded.run_batches([blank_input(local.info)]))
        measured = loaded.measurements() if loaded else None

    shown = validation_facts(result, num_classes, reference is not None) | (device_facts(measured) if measured else {})
    if measured and not remote:
        shown["peak memory"] = f"{shown['peak memory']} for this whole command; bench measures the model alone"
    if report:
        from adder_cli.report import layers_if_readable, write_report
        from adder_cli.report.mistakes import find_mistakes

        named = {"data": Path(data).name, "reference": reference and reference.name}
        layers = layers_if_readable(path) if isinstance(local, Session) else []
        mistakes = find_mistakes(score, dataset, indices)
        write_report(report, model.name, named | shown, layers=layers, mistakes=mistakes, failures=result.failures)
    asked = {"model": model, "data": data, "reference": reference, "target": target}
    output.result(asked | asdict(result) | {"passed": result.passed} | (asdict(measured) if measured else {}))
    output.facts(shown | {"report": report})
    if not result.passed:
        raise CheckError("\n".join(result.failures))
