"""One model at several batch sizes and thread counts, beside its twin: the same network with convolutions."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from adder_runtime.benchmarking.layers import LayerTime, layer_times
from adder_runtime.benchmarking.samples import (
    Size,
    batch_of,
    resizes_frames,
    runs_at_any_size,
    sample_frame,
    sample_inputs,
)
from adder_runtime.benchmarking.turns import Figures, time_in_turns
from adder_runtime.classifier import classifies_pictures
from adder_runtime.devices import Measurements, Target
from adder_runtime.devices.local import LocalTarget
from adder_runtime.errors import InputError
from adder_runtime.progress import Progress, silent
from adder_runtime.session import Session
from adder_runtime.signature import Arrays
from adder_runtime.timing import Latency, interleave

PROFILE_RUNS = range(3, 51)


@dataclass(frozen=True)
class Setting:
    """`speedup` is the twin's median latency over the model's. `frame_to_label` is for one frame, if one was given."""

    batch: int
    threads: int
    model: Figures
    twin: Figures | None
    speedup: float | None
    frame_to_label: Latency | None
    cores: str | None


@dataclass(frozen=True)
class Benchmark:
    """`target` is as the last timing left it. `layers` is for the first setting. Emulation gives neither list."""

    model: Path
    target: Measurements
    frame: Size | None
    settings: list[Setting]
    layers: list[LayerTime]


def benchmark(
    target: Target,
    model: Session,
    twin: Path | None = None,
    *,
    batches: Sequence[int] = (),
    threads: Sequence[int] = (1,),
    size: Size | None = None,
    samples: Arrays | None = None,
    seconds: float = 1.0,
    progress: Progress = silent,
) -> Benchmark:
    """Time each pair of batch size and thread count for about `seconds`, the model and its twin in turns.

    The inputs are `samples`, or else made up. `size` is that of the network's input where this is free, and otherwise
    that of a frame, which is timed all the way to its label.
    """
    frame = size if classifies_pictures(model) and not runs_at_any_size(model) else None
    if size and samples and not frame and not _has_sides(samples[0].shape, size):
        raise InputError(f"the samples have the shape {samples[0].shape[1:]}: give --size or --data, not both")
    if frame and not isinstance(target, LocalTarget) and Session(model.path, threads=1).info.preprocess is None:
        raise InputError(f"{model.path} does not carry its preprocessing, so frames can be timed only on this machine")

    def inputs_of(batch: int, size: Size | None) -> Arrays:
        return batch_of(model, samples, batch) if samples else sample_inputs(model, batch, size)

    inputs = {batch: inputs_of(batch, None if frame else size) for batch in batches or [model.fixed_batch or 1]}
    first_inputs = next(iter(inputs.values()))
    if target.emulated:
        return Benchmark(model.path, target.footprint(model.path, threads[0], first_inputs), frame, [], [])
    models = [model, Session(twin, threads=1)] if twin else [model]
    settings, states = [], []
    for batch, arrays in inputs.items():
        feeds = [arrays, sample_inputs(model, batch) if resizes_frames(model) else arrays][: len(models)]
        for count in dict.fromkeys(threads):
            turns = time_in_turns(target, models, count, seconds, progress, inputs=feeds)
            ours, theirs = turns.figures[0], turns.figures[1] if twin else None
            speedup = theirs.latency.median_ms / ours.latency.median_ms if theirs else None
            whole_way = _time_frame(target, model, count, frame, seconds, progress) if frame else None
            settings.append(Setting(batch, count, ours, theirs, speedup, whole_way, turns.target.cores))
            states.append(turns.target)
    runs = round(1e3 * seconds / settings[0].model.latency.median_ms)
    with progress("Profiling", None), closing(target.load(model.path, threads[0], profile=True)) as profiled:
        profiled.timer(first_inputs)(min(max(runs, PROFILE_RUNS[0]), PROFILE_RUNS[-1]))
        layers = layer_times(profiled.end_profile())
    state = replace(
        states[-1],
        threads=None,
        throttled=any(state.throttled for state in states) or states[-1].throttled,
        cores=states[0].cores if all(state.cores == states[0].cores for state in states) else None,
    )
    return Benchmark(model.path, state, frame, settings, layers)


def _has_sides(shape: tuple[int, ...], size: Size) -> bool:
    return size in (shape[1:3], shape[2:4])


def _time_frame(
    target: Target, model: Session, threads: int, size: Size, seconds: float, progress: Progress
) -> Latency:
    with progress("Timing a frame", None), closing(target.load(model.path, threads)) as loaded:
        loaded.info = model.info
        return interleave([loaded.frame_timer(sample_frame(size))], seconds)[0]
