from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from adder_cli.options import (
    Arch,
    Data,
    Json,
    Limit,
    ModelOrCheckpoint,
    OwnMetric,
    Report,
    Shortcut,
    Target,
    Threads,
    number_option,
    percent_option,
)
from adder_cli.output import Output
from adder_cli.preprocess_options import ClassNames, Crop, Mean, Preprocessing, Preset, Size, Std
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
    limit: Limit = None,
    metric: OwnMetric = None,
    max_drop: Annotated[
        float | None,
        percent_option(
            "Fail if the score is more than this under the reference's: points of top-1 or mean IoU, or decibels "
            "of PSNR. If not given: 1 point or 0.5 dB, and too few samples to tell also fail."
        ),
    ] = None,
    max_error: Annotated[
        float | None,
        percent_option(
            "Fail if an output is further than this from the reference's. If not given: 10, for outputs without labels."
        ),
    ] = None,
    min_top1: Annotated[float | None, percent_option("Fail if top-1 accuracy is under this.")] = None,
    min_agreement: Annotated[float | None, percent_option("Fail if agreement is under this.")] = None,
    min_score: Annotated[float | None, number_option("Fail if the main score, whichever it is, is under this.")] = None,
    max_score: Annotated[float | None, number_option("Fail if the main score, such as an error, is over this.")] = None,
    preset: Preset = None,
    mean: Mean = None,
    std: Std = None,
    size: Size = None,
    crop: Crop = None,
    class_names: ClassNames = None,
    threads: Threads = None,
    report: Report = None,
    as_json: Json = False,
) -> None:
    """Score a model on the test split, here or on a device.

    Classes give top-1 accuracy, masks mean IoU, and other targets PSNR and the mean error. With a reference, no labels
    are needed. Exits with 1 if a threshold is missed, or if a device's answers are not this machine's.
    """
    from adder_cli import scores
    from adder_cli.device_facts import device_facts
    from adder_cli.models import load_metric, open_model
    from adder_runtime import validation
    from adder_runtime.data import Dataset
    from adder_runtime.data.shares import open_for_test
    from adder_runtime.data.summary import announce
    from adder_runtime.devices import open_target
    from adder_runtime.ready import resolve_model
    from adder_runtime.session import Session

    output = Output(as_json)
    path, remote = resolve_model(model), target != "local"
    if not (reference or remote) and (max_drop, min_agreement, max_error) != (None, None, None):
        raise InputError("--max-drop, --max-error and --min-agreement need a --reference to compare with")
    if report:
        check_output(report, path, reference and resolve_model(reference), data, kind="report")
    function = load_metric(metric)
    local = Session(path) if remote else open_model(path, threads, arch, shortcut)
    baseline = open_model(reference, threads, arch, shortcut) if reference else None
    models = [local, baseline] if baseline else [local]
    Preprocessing(preset, mean, std, size, crop, class_names).apply(models)
    if baseline:
        validation.share_preprocessing(local, baseline, output.note)
    samples = open_for_test(data, models, limit, output.note)
    announce(output.note, {"test": samples}, local.info.preprocess, device=target)

    with open_target(target, output.progress) as device:
        result, evaluation, measured = validation.validate_on(
            device,
            local,
            samples,
            threads=threads,
            reference=baseline,
            thresholds=validation.Thresholds(max_drop, min_top1, min_agreement, max_error, min_score, max_score),
            metric=function,
            progress=output.progress,
        )

    for note in evaluation.samples.notes[len(samples.notes) :]:
        output.note(note)
    counted = {samples.noun: result.samples}
    shown = scores.other_facts(result, evaluation, bool(reference)) | (device_facts(measured) if measured else {})
    if measured and not remote:
        shown["peak memory"] = f"{shown['peak memory']} for this whole command; bench measures the model alone"
    if report:
        from adder_cli.report import layers_if_readable, model_facts, write_report
        from adder_cli.report.mistakes import find_mistakes

        answers = evaluation.classes if evaluation.metric else None
        fitting = local.info.preprocess if isinstance(samples, Dataset) else None
        write_report(
            report,
            model.name,
            {"data": Path(data).name, "reference": reference and reference.name} | counted | shown,
            model=model_facts(path, local if isinstance(local, Session) else None, local.info),
            scores=scores.intervals(result, evaluation),
            failures=result.failures,
            mistakes=find_mistakes(answers, evaluation.samples, evaluation.indices, fitting) if answers else None,
            worst=evaluation.worst(),
            layers=layers_if_readable(path) if isinstance(local, Session) else [],
        )
    asked = {"model": model, "data": data, "reference": reference, "target": target}
    output.result(asked | asdict(result) | {"passed": result.passed} | (asdict(measured) if measured else {}))
    output.facts(counted | scores.score_facts(result, evaluation) | shown | {"report": report})
    if not result.passed:
        raise CheckError("\n".join(result.failures))
