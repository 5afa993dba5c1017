"""A model's speed and memory on a target, beside its twin's."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path

from adder_runtime.devices.measurements import Measurements
from adder_runtime.devices.progress import Progress, silent
from adder_runtime.devices.samples import fixed_batch, sample_inputs
from adder_runtime.devices.target import Arrays, Target
from adder_runtime.session import Session
from adder_runtime.timing import Latency, interleave
from adder_runtime.timing_profile import LayerTime, layer_times

# Idle workers of ONNX Runtime spin for a while, and would take cores from the other contender.
SPIN_SECONDS = 0.1
PROFILE_RUNS = range(3, 51)


@dataclass(frozen=True)
class Figures:
    """Of one model at one setting. Load time and memory come from a process that did nothing else."""

    latency: Latency
    samples_per_second: float
    load_ms: float | None
    peak_memory_bytes: int | None
    model_memory_bytes: int | None


@dataclass(frozen=True)
class Setting:
    """`speedup` is the twin's median latency over the model's."""

    batch: int
    threads: int
    model: Figures
    twin: Figures | None
    speedup: float | None


@dataclass(frozen=True)
class Benchmark:
    """`target` is as the last timing left it. `layers` is for the first setting. Emulation gives neither list."""

    model: Path
    target: Measurements
    settings: list[Setting]
    layers: list[LayerTime]


def benchmark(
    target: Target,
    model: Session,
    twin: Path | None = None,
    *,
    batches: Sequence[int] = (),
    threads: Sequence[int] = (1,),
    size: tuple[int, int] | None = None,
    seconds: float = 1.0,
    progress: Progress = silent,
) -> Benchmark:
    """Time each pair of batch size and thread count for about `seconds`, the model and its twin in turns."""
    inputs = {batch: sample_inputs(model, batch, size) for batch in batches or [fixed_batch(model) or 1]}
    first_inputs = next(iter(inputs.values()))
    if target.emulated:
        return Benchmark(model.path, target.footprint(model.path, threads[0], first_inputs), [], [])
    paths = [model.path, twin] if twin else [model.path]
    settings, states = [], []
    for batch, arrays in inputs.items():
        for count in dict.fromkeys(threads):
            footprints = [target.footprint(path, count, arrays) for path in paths]
            with progress(f"Timing batch {batch} on {count} thread{'s' * (count > 1)}", None):
                latencies, state = _time(target, paths, count, arrays, seconds)
            ours, *others = (_figures(batch, *pair) for pair in zip(latencies, footprints, strict=True))
            theirs = others[0] if others else None
            speedup = theirs.latency.median_ms / ours.latency.median_ms if theirs else None
            settings.append(Setting(batch, count, ours, theirs, speedup))
            states.append(state)
    runs = round(1e3 * seconds / settings[0].model.latency.median_ms)
    with progress("Profiling", None), closing(target.load(model.path, threads[0], profile=True)) as profiled:
        profiled.timer(first_inputs)(min(max(runs, PROFILE_RUNS[0]), PROFILE_RUNS[-1]))
        layers = layer_times(profiled.end_profile())
    throttled = any(state.throttled for state in states) or states[-1].throttled
    # What depends on the setting is in the settings alone.
    state = replace(
        states[-1], throttled=throttled, threads=None, load_ms=None, peak_memory_bytes=None, model_memory_bytes=None
    )
    return Benchmark(model.path, state, settings, layers)


def _time(
    target: Target, paths: Sequence[Path], threads: int, inputs: Arrays, seconds: float
) -> tuple[list[Latency], Measurements]:
    with ExitStack() as stack:
        models = [stack.enter_context(closing(target.load(path, threads))) for path in paths]
        pause = SPIN_SECONDS if threads > 1 and len(models) > 1 else 0
        return interleave([model.timer(inputs) for model in models], seconds, pause), models[0].measurements()


def _figures(batch: int, latency: Latency, footprint: Measurements) -> Figures:
    return Figures(
        latency,
        samples_per_second=1e3 * batch / latency.mean_ms,
        load_ms=footprint.load_ms,
        peak_memory_bytes=footprint.peak_memory_bytes,
        model_memory_bytes=footprint.model_memory_bytes,
    )
