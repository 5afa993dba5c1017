"""A model's speed and memory on a target, beside its twin's."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from adder_runtime.benchmarking.layers import LayerTime, layer_times
from adder_runtime.benchmarking.samples import sample_inputs
from adder_runtime.benchmarking.turns import Figures, time_in_turns
from adder_runtime.devices import Measurements, Target
from adder_runtime.progress import Progress, silent
from adder_runtime.session import Session

PROFILE_RUNS = range(3, 51)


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
    inputs = {batch: sample_inputs(model, batch, size) for batch in batches or [model.fixed_batch or 1]}
    first_inputs = next(iter(inputs.values()))
    if target.emulated:
        return Benchmark(model.path, target.footprint(model.path, threads[0], first_inputs), [], [])
    models = [model, Session(twin, threads=1)] if twin else [model]
    settings, states = [], []
    for batch, arrays in inputs.items():
        for count in dict.fromkeys(threads):
            turns = time_in_turns(target, models, count, seconds, progress, inputs=[arrays] * len(models))
            ours, *others = turns.figures
            theirs = others[0] if others else None
            speedup = theirs.latency.median_ms / ours.latency.median_ms if theirs else None
            settings.append(Setting(batch, count, ours, theirs, speedup))
            states.append(turns.target)
    runs = round(1e3 * seconds / settings[0].model.latency.median_ms)
    with progress("Profiling", None), closing(target.load(model.path, threads[0], profile=True)) as profiled:
        profiled.timer(first_inputs)(min(max(runs, PROFILE_RUNS[0]), PROFILE_RUNS[-1]))
        layers = layer_times(profiled.end_profile())
    throttled = any(state.throttled for state in states) or states[-1].throttled
    return Benchmark(model.path, replace(states[-1], throttled=throttled, threads=None), settings, layers)
