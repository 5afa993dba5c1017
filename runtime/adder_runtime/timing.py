"""Timing several contenders in turns, so that a machine's changing speed touches all of them alike."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

Timer = Callable[[int], Sequence[float]]
"""Runs something the given number of times, and returns the seconds of each run."""

TURN_SECONDS = 0.1
MIN_TURNS = 3
MAX_RUNS_A_TURN = 10_000


@dataclass(frozen=True)
class Latency:
    median_ms: float
    p90_ms: float
    p99_ms: float
    mean_ms: float
    runs: int

    @property
    def unsteady(self) -> bool:
        """Whether the runs varied as widely as when other programs share the processor."""
        return self.mean_ms > 1.25 * self.median_ms

    @classmethod
    def of(cls, seconds: Sequence[float]) -> Latency:
        milliseconds = 1e3 * np.asarray(seconds)
        median, p90, p99 = np.percentile(milliseconds, (50, 90, 99)).tolist()
        return cls(median, p90, p99, float(milliseconds.mean()), len(milliseconds))


def timer(function: Callable[[], object]) -> Timer:
    def run_once() -> float:
        start = time.perf_counter()
        function()
        return time.perf_counter() - start

    return lambda runs: [run_once() for _ in range(runs)]


def interleave(timers: Sequence[Timer], seconds: float, pause: float = 0) -> list[Latency]:
    """Time each contender for about `seconds`.

    A `pause` before each turn lets the last contender's worker threads stop spinning.
    """
    turns = max(MIN_TURNS, round(seconds / TURN_SECONDS))
    estimates = [max(min(run(2)), 1e-9) for run in timers]
    turns = max(MIN_TURNS, min(turns, round(seconds / max(estimates))))
    counts = [min(max(round(seconds / turns / estimate), 1), MAX_RUNS_A_TURN) for estimate in estimates]
    samples: list[list[float]] = [[] for _ in timers]
    for _ in range(turns):
        for run, count, kept in zip(timers, counts, samples, strict=True):
            time.sleep(pause)
            warm_up = int(count > 1)  # refills the caches after the other's turn; a slow run does not feel them
            kept.extend(run(warm_up + count)[warm_up:])
    return [Latency.of(kept) for kept in samples]
