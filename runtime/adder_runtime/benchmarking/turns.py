"""Several models on one target, timed in turns."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

from adder_runtime.benchmarking.samples import sample_inputs
from adder_runtime.devices import Measurements, Target
from adder_runtime.progress import Progress, silent
from adder_runtime.signature import Arrays, Runnable
from adder_runtime.timing import Latency, interleave

# Idle workers of ONNX Runtime spin for a while, and would take cores from the next contender.
SPIN_SECONDS = 0.1


@dataclass(frozen=True)
class Figures:
    """Of one model at one setting. Load time and memory come from a process that did nothing else."""

    latency: Latency
    samples_per_second: float
    load_ms: float | None
    peak_memory_bytes: int | None
    model_memory_bytes: int | None


@dataclass(frozen=True)
class Turns:
    """`figures` has an entry for each model, or none under emulation. `target` is as the timing left it."""

    figures: list[Figures]
    target: Measurements


def time_in_turns(
    target: Target,
    models: Sequence[Runnable],
    threads: int | None = 1,
    seconds: float = 1.0,
    progress: Progress = silent,
    *,
    inputs: Sequence[Arrays] | None = None,
) -> Turns:
    """Time each model for about `seconds`, on its own `inputs` or else on one made-up sample."""
    feeds = inputs or [sample_inputs(model, model.fixed_batch or 1) for model in models]
    if target.emulated:
        return Turns([], _of_target(target.footprint(models[0].path, threads, feeds[0])))
    with progress("Timing", None), ExitStack() as stack:
        footprints = [target.footprint(model.path, threads, feed) for model, feed in zip(models, feeds, strict=True)]
        loaded = [stack.enter_context(closing(target.load(model.path, threads))) for model in models]
        pause = SPIN_SECONDS if threads != 1 and len(loaded) > 1 else 0
        latencies = interleave([one.timer(feed) for one, feed in zip(loaded, feeds, strict=True)], seconds, pause)
        state = loaded[0].measurements()
    figures = [
        Figures(
            latency,
            samples_per_second=1e3 * (model.count_samples(feed) or 1) / latency.mean_ms,
            load_ms=footprint.load_ms,
            peak_memory_bytes=footprint.peak_memory_bytes,
            model_memory_bytes=footprint.model_memory_bytes,
        )
        for model, feed, latency, footprint in zip(models, feeds, latencies, footprints, strict=True)
    ]
    return Turns(figures, _of_target(state))


def _of_target(state: Measurements) -> Measurements:
    return replace(state, load_ms=None, peak_memory_bytes=None, model_memory_bytes=None)
