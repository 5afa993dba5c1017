"""Scores with their intervals, and the plot of score against latency, on a canvas of 100 by 100."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from adder_runtime.intervals import wilson_interval

MARGIN = 0.12  # of each axis's span, at both ends


@dataclass(frozen=True)
class Interval:
    """A score and its 95% interval. One in percent is also drawn."""

    name: str
    value: float
    low: float
    high: float
    unit: str = "%"

    @classmethod
    def of_share(cls, name: str, hits: float, total: int) -> Interval:
        return cls(name, 100 * hits / total, *wilson_interval(hits, total))


@dataclass(frozen=True)
class Contender:
    name: str
    score: Interval
    latency_ms: float | None


@dataclass(frozen=True)
class Point:
    name: str
    x: float
    y: float
    top: float
    bottom: float


@dataclass(frozen=True)
class Plot:
    """A tick is a place and its text. y grows downwards."""

    score: str
    points: list[Point]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def plot(contenders: Sequence[Contender]) -> Plot | None:
    """Latency starts at zero, so that twice as fast is half as far. None if nothing was timed."""
    timed = [(one, one.latency_ms) for one in contenders if one.latency_ms and math.isfinite(one.score.value)]
    if not timed:
        return None
    slowest = (1 + MARGIN) * max(latency for _, latency in timed)
    ends = [end for one, _ in timed for end in (one.score.value, one.score.low, one.score.high) if math.isfinite(end)]
    margin = MARGIN * (max(ends) - min(ends)) or 1
    low, high = min(ends) - margin, max(ends) + margin

    def y(score: float) -> float:
        return min(100, max(0, 100 * (high - score) / (high - low)))

    first = timed[0][0].score
    return Plot(
        f"{first.name} ({first.unit.strip()})" if first.unit.strip() else first.name,
        [
            Point(one.name, 100 * ms / slowest, *map(y, (one.score.value, one.score.high, one.score.low)))
            for one, ms in timed
        ],
        [(100 * tick / slowest, f"{tick:g}") for tick in _ticks(0, slowest)],
        [(y(tick), f"{tick:g}") for tick in _ticks(low, high)],
    )


def _ticks(low: float, high: float) -> list[float]:
    power = 10.0 ** math.floor(math.log10((high - low) / 7))
    step = next(power * factor for factor in (1, 2, 5, 10) if (high - low) / (power * factor) <= 7)
    return [step * count for count in range(math.ceil(low / step), math.floor(high / step) + 1)]
