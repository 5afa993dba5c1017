from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from adder_cli.options import Data, Json, Limit, OwnMetric, Report, Target
from adder_cli.output import Output
from adder_cli.preprocess_options import ClassNames, Crop, Mean, Preprocessing, Preset, Size, Std
from adder_runtime.errors import InputError
from adder_runtime.files import check_output
from adder_runtime.text import format_bytes

if TYPE_CHECKING:
    from adder_runtime.comparison import Entry
    from adder_runtime.session import Session

MAX_SECONDS = 3600


def compare(
    models: Annotated[
        list[Path], typer.Argument(metavar="MODEL...", help="ONNX files from anywhere, or names of ready models.")
    ],
    data: Data,
    target: Target = "local",
    limit: Limit = None,
    metric: OwnMetric = None,
    threads: Annotated[int, typer.Option(min=1, max=1024, metavar="N", help="Threads to time each model on.")] = 1,
    seconds: Annotated[float, typer.Option(metavar="S", help="How long to time each model.")] = 1.0,
    preset: Preset = None,
    mean: Mean = None,
    std: Std = None,
    size: Size = None,
    crop: Crop = None,
    class_names: ClassNames = None,
    report: Report = None,
    as_json: Json = False,
) -> None:
    """Put the accuracy, latency, memory and size of several models in one table.

    All are scored on the same test samples, which none of them trained on, and timed in turns on the same target.
    """
    from adder_cli.device_facts import device_facts
    from adder_cli.models import load_metric
    from adder_cli.scores import interval_of
    from adder_runtime import comparison
    from adder_runtime.data.shares import open_for_test
    from adder_runtime.data.summary import announce
    from adder_runtime.devices import open_target
    from adder_runtime.session import Session

    output = Output(as_json)
    if not 0 < seconds <= MAX_SECONDS:
        raise InputError(f"--seconds must be above 0 and at most {MAX_SECONDS}, not {seconds:g}")
    sessions = [Session(model, threads=1) for model in models]
    if report:
        check_output(report, *(session.path for session in sessions), data, kind="report")
    Preprocessing(preset, mean, std, size, crop, class_names).apply(sessions)
    function = load_metric(metric)
    samples = open_for_test(data, sessions, limit, output.note)
    announce(output.note, {"test": samples}, device=target)
    with open_target(target, output.progress) as device:
        result = comparison.compare(
            device, sessions, samples, threads=threads, seconds=seconds, metric=function, progress=output.progress
        )
    for note in result.notes:
        output.note(note)

    energies, remarks = _energies(sessions, result.entries)
    names = [model.name for model in models]
    names = names if len(set(names)) == len(names) else [str(model) for model in models]
    first = result.entries[0]
    cells = [
        _cells(name, entry, first, energy) for name, entry, energy in zip(names, result.entries, energies, strict=True)
    ]
    columns = [column for column in cells[0] if any(row[column] for row in cells)]
    rows = [[row[column] for column in columns] for row in cells]
    facts = {samples.noun: len(samples)} | device_facts(result.target)
    if report:
        from adder_cli.report import Contender, Interval, write_comparison

        contenders = []
        for name, entry in zip(names, result.entries, strict=True):
            error = entry.output_error or 0
            score = interval_of(entry.metric) if entry.metric else Interval("output error", error, error, error, "%")
            contenders.append(Contender(name, score, entry.latency_ms))
        write_comparison(report, {"data": Path(data).name} | facts, columns, rows, contenders, remarks)

    listed = [_as_json(*one) for one in zip(models, result.entries, energies, strict=True)]
    output.result({"data": data, "target": target, "samples": len(samples), **asdict(result.target), "models": listed})
    output.table(columns, rows)
    output.line()
    output.facts(facts | {"report": report})
    for remark in remarks:
        output.line(remark)


def _energies(sessions: list[Session], entries: list[Entry]) -> tuple[list[float | None], list[str]]:
    """With the remark that goes under the table. Counting operations takes the train extra."""
    if find_spec("onnx_ir") is None:
        return [None] * len(sessions), []
    from adder_export.energy import REMARK, estimate_for

    energies = [estimate_for(one.path, entry.free_sizes) for one, entry in zip(sessions, entries, strict=True)]
    return energies, [REMARK] if any(energies) else []


def _cells(name: str, entry: Entry, first: Entry, energy: float | None) -> dict[str, str | None]:
    from adder_cli.device_facts import format_figure
    from adder_cli.scores import format_interval, format_score

    metric, latency, memory = entry.metric, entry.latency_ms, entry.model_memory_bytes
    cells: dict[str, str | None] = {"model": name, ">input": entry.input_size}
    if metric:
        cells |= {f">{metric.name}": format_score(metric.value, metric.unit), ">95% interval": format_interval(metric)}
    cells[">off the first"] = None if entry.output_error is None else f"{entry.output_error:.3g}%"
    if latency and first.latency_ms:
        cells[">latency"] = f"{format_figure(latency)} ms" + (f" for {entry.batch}" if entry.batch > 1 else "")
        cells[">speed"] = f"{first.latency_ms / first.batch / (latency / entry.batch):.2f}x"
    return cells | {
        ">memory": None if memory is None else format_bytes(memory),
        ">size": format_bytes(entry.bytes),
        ">energy estimate": None if energy is None else f"{format_figure(energy)} uJ",
    }


def _as_json(model: Path, entry: Entry, energy: float | None) -> dict[str, object]:
    listed: dict[str, object] = {"model": model}
    if metric := entry.metric:
        listed |= {"score_name": metric.name, "score": metric.value, "interval": metric.interval, **metric.figures}
    listed |= {key: value for key, value in vars(entry).items() if key not in ("metric", "free_sizes")}
    return listed | {"energy_estimate_uj": energy}
