import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from adder_cli.device_facts import device_facts, format_figure
from adder_cli.options import Json, Model, Target
from adder_cli.output import Output
from adder_cli.preprocess_options import Crop, Mean, Preprocessing, Preset, Std
from adder_runtime.errors import InputError
from adder_runtime.text import format_bytes

if TYPE_CHECKING:
    from adder_runtime.benchmarking import Figures
    from adder_runtime.benchmarking.settings import Benchmark

MAX_BATCH = 4096
MAX_THREADS = 1024
MAX_SECONDS = 3600
SLOWEST_LAYERS = 10

_COLUMNS = (">batch", ">threads", "network", ">median ms", ">p99 ms", ">per s", ">load ms", ">peak", ">speed-up")


def bench(
    model: Model,
    target: Target = "local",
    batch: Annotated[
        str | None, typer.Option(metavar="N,...", help="Batch sizes to time, such as 1,8,64; 1 if not given.")
    ] = None,
    threads: Annotated[str, typer.Option(metavar="N,...", help="Thread counts to time, such as 1,4.")] = "1",
    seconds: Annotated[float, typer.Option(metavar="S", help="How long to time each network at each setting.")] = 1.0,
    size: Annotated[
        str | None,
        typer.Option(
            metavar="HxW",
            help="Also time a camera's frame of this size, all the way to its label. For a network that runs at any "
            "size, the size to run it at.",
        ),
    ] = None,
    data: Annotated[
        str | None,
        typer.Option(
            "--data", metavar="DATA", help="Pictures, or an .npz file of raw tensors, to time on; noise if not given."
        ),
    ] = None,
    preset: Preset = None,
    mean: Mean = None,
    std: Std = None,
    crop: Crop = None,
    twin: Annotated[
        bool, typer.Option(help="Also time the same network with ordinary convolutions (needs the train extra).")
    ] = True,
    layers: Annotated[bool, typer.Option("--layers", help="List every layer's time, not only the slowest.")] = False,
    as_json: Json = False,
) -> None:
    """Measure latency, throughput, load time and memory, here or on a device.

    The model and its twin, the same network with ordinary convolutions at the same precision, are timed in turns.
    An ONNX file from elsewhere is timed alone.
    """
    import tempfile

    from adder_cli.typed_values import parse_size
    from adder_runtime.benchmarking.samples import runs_at_any_size
    from adder_runtime.benchmarking.settings import benchmark
    from adder_runtime.data.feeding import real_inputs
    from adder_runtime.devices import open_target
    from adder_runtime.session import Session

    output = Output(as_json)
    batches = _counts("--batch", batch, MAX_BATCH) if batch is not None else []
    thread_counts = _counts("--threads", threads, MAX_THREADS)
    if not 0 < seconds <= MAX_SECONDS:
        raise InputError(f"--seconds must be above 0 and at most {MAX_SECONDS}, not {seconds:g}")
    sides = parse_size(size) if size else None
    session = Session(model, threads=1)
    describes = (preset, mean, std, crop) != (None,) * 4 or session.info.preprocess
    Preprocessing(preset, mean, std, size if describes and runs_at_any_size(session) else None, crop).apply([session])
    samples = real_inputs(session, data, max(batches or [session.fixed_batch or 1]), output.note) if data else None
    has_twin = twin and session.uses_library()
    with open_target(target, output.progress) as device, tempfile.TemporaryDirectory() as folder:
        twin_path = _write_twin(session.path, Path(folder), output) if has_twin and not device.emulated else None
        result = benchmark(
            device,
            session,
            twin_path,
            batches=batches,
            threads=thread_counts,
            size=sides,
            samples=samples,
            seconds=seconds,
            progress=output.progress,
        )
    output.result(result)
    output.facts(device_facts(result.target))
    if result.settings:
        _show_settings(result, output)
        _show_frames(result, output)
        _show_layers(result, output, layers)
    timed = [figures.latency for setting in result.settings for figures in (setting.model, setting.twin) if figures]
    if any(latency.unsteady for latency in timed):
        output.note("The runs varied widely, as when other programs share the processor: repeat on an idle one.")


def _counts(option: str, text: str, most: int) -> list[int]:
    words = re.split(r"[,\s]+", text.strip(", "))
    if not all(re.fullmatch("[0-9]{1,9}", word) and 1 <= int(word) <= most for word in words):
        raise InputError(f"{option} takes numbers from 1 to {most} with commas between them, not {text!r}")
    return [int(word) for word in words]


def _write_twin(model: Path, folder: Path, output: Output) -> Path | None:
    try:
        with output.progress("Deriving the twin"):
            from adder_export.twin import write_twin

            write_twin(model, folder / "twin.onnx")
    except ModuleNotFoundError as error:
        output.note(f"No twin: deriving it needs the train extra ({error.name} is not installed).")
        return None
    except InputError as error:
        output.note(f"No twin: {error}")
        return None
    return folder / "twin.onnx"


def _show_settings(result: Benchmark, output: Output) -> None:
    rows: list[tuple[object, ...]] = []
    for setting in result.settings:
        speedup = setting.speedup and f"{setting.speedup:.2f}x"
        rows.append((setting.batch, setting.threads, "model", *_cells(setting.model), speedup))
        if setting.twin:
            rows.append((None, None, "twin", *_cells(setting.twin), None))
    shown = len(_COLUMNS) if result.settings[0].twin else -1
    output.line()
    output.table(_COLUMNS[:shown], (row[:shown] for row in rows))
    if result.settings[0].twin:
        output.line("The twin is the same network with ordinary convolutions, in ONNX Runtime's own operators.")
    if not result.target.cores:
        output.facts({f"cores for {setting.threads} threads": setting.cores for setting in result.settings})


def _show_frames(result: Benchmark, output: Output) -> None:
    latencies = {setting.threads: setting.frame_to_label for setting in result.settings if setting.frame_to_label}
    if result.frame:
        output.line()
        output.table(
            (">threads", ">median ms", ">p99 ms", ">frames per s"),
            (
                (threads, *map(format_figure, (latency.median_ms, latency.p99_ms, 1e3 / latency.mean_ms)))
                for threads, latency in latencies.items()
            ),
            title="From a frame of {}x{} to its label".format(*result.frame),
        )


def _cells(figures: Figures) -> tuple[object, ...]:
    latency, peak = figures.latency, figures.peak_memory_bytes
    numbers = (latency.median_ms, latency.p99_ms, figures.samples_per_second, figures.load_ms)
    return (*(number and format_figure(number) for number in numbers), peak and format_bytes(peak))


def _show_layers(result: Benchmark, output: Output, all_layers: bool) -> None:
    layers, title = result.layers, "Time by layer"
    if not all_layers and len(layers) > SLOWEST_LAYERS:
        layers = sorted(layers, key=lambda layer: -layer.median_us)[:SLOWEST_LAYERS]
        title = f"The slowest {SLOWEST_LAYERS} of {len(result.layers)} layers"
    output.line()
    output.table(
        ("layer", "operator", ">median us", ">share"),
        ((layer.name, layer.operator, f"{layer.median_us:.0f}", f"{layer.percent:.1f}%") for layer in layers),
        title=f"{title}, at the first setting",
    )
