"""What all metrics share. Each takes a batch at a time, and keeps only sums and its few worst samples."""

import heapq
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from adder_runtime.intervals import Z_95

Array = NDArray[Any]
Form = Literal["mask", "picture", "signal"]

MOST_WORST = 12
GROUPS = 64


@dataclass(frozen=True)
class Sample:
    """One of the worst, for a report. `inputs` is uint8 HWC if it is a picture, and else the model's first input.

    A mask is whole numbers, with -1 where it is ignored. A picture is floats, channels first.
    """

    name: str
    score: str
    inputs: Array
    output: Array
    expected: Array
    form: Form


class Worst:
    """The samples with the highest badness so far."""

    def __init__(self) -> None:
        self._seen = 0
        self._heap: list[tuple[float, int, str, Array, Array]] = []

    def add(self, badness: Array, scores: Array, pattern: str, outputs: Array, expected: Array) -> None:
        for row in np.argsort(-badness, kind="stable")[:MOST_WORST]:
            if len(self._heap) < MOST_WORST or badness[row] > self._heap[0][0]:
                arrays = np.array(outputs[row]), np.array(expected[row])
                heapq.heappush(self._heap, (badness[row], -self._seen - row, pattern.format(scores[row]), *arrays))
                if len(self._heap) > MOST_WORST:
                    heapq.heappop(self._heap)
        self._seen += len(badness)

    def entries(self) -> list[tuple[int, str, Array, Array]]:
        """Each one's place among the samples, score, output and expected output, worst first."""
        return [(-int(place), *rest) for _, place, *rest in sorted(self._heap, reverse=True)]  # type: ignore[misc]


class Metric(ABC):
    """`key` names the metric's main figure among its `figures`, and `name` and `unit` show it to people."""

    key: str
    name: str
    unit: str
    form: Form = "signal"

    def __init__(self) -> None:
        self.samples = 0
        self.worst = Worst()

    @abstractmethod
    def add(self, output: Array, expected: Array) -> None:
        """Take in the next samples."""

    @property
    @abstractmethod
    def figures(self) -> dict[str, float]: ...

    @property
    @abstractmethod
    def interval(self) -> tuple[float, float]:
        """Where the main figure lies, with 95% confidence, on more samples of the same kind."""

    @property
    def value(self) -> float:
        return self.figures[self.key]


class SummedMetric(Metric):
    """A figure that follows from sums over samples. They are kept for 64 groups, whose spread gives the interval."""

    def __init__(self) -> None:
        super().__init__()
        self._sums: Array | None = None

    @abstractmethod
    def _figures_of(self, sums: Array, samples: int) -> dict[str, float]: ...

    def _add_terms(self, terms: Array) -> None:
        """`terms` has a row for each sample."""
        if self._sums is None:
            self._sums = np.zeros((GROUPS, *terms.shape[1:]))
        np.add.at(self._sums, (self.samples + np.arange(len(terms))) % GROUPS, terms)
        self.samples += len(terms)

    @property
    def figures(self) -> dict[str, float]:
        assert self._sums is not None
        return self._figures_of(self._sums.sum(0), self.samples)

    @property
    def interval(self) -> tuple[float, float]:
        reach = _reach(self._without_each_group())
        return self.value - reach, self.value + reach

    def reach_of_gap(self, other: SummedMetric, key: str) -> float:
        """How far the true gap to another model may lie from the one on these samples, with 95% confidence."""
        return _reach(self._without_each_group(key) - other._without_each_group(key))

    def _without_each_group(self, key: str | None = None) -> Array:
        assert self._sums is not None
        total, groups = self._sums.sum(0), range(min(self.samples, GROUPS) if self.samples > 1 else 0)
        rest = ((total - self._sums[group], self.samples - len(range(group, self.samples, GROUPS))) for group in groups)
        return np.array([self._figures_of(sums, samples)[key or self.key] for sums, samples in rest])


def _reach(without_each_group: Array) -> float:
    """By the jackknife. Few groups widen it as Student's t does, here by the first terms of its series."""
    freedom = len(without_each_group) - 1
    if freedom < 1:
        return math.inf
    widening = (Z_95**2 + 1) / (4 * freedom) + (5 * Z_95**4 + 16 * Z_95**2 + 3) / (96 * freedom**2)
    return Z_95 * (1 + widening) * math.sqrt(freedom * np.var(without_each_group))


def flat(values: Array) -> Array:
    return values.reshape(len(values), -1)


def form_of(shape: tuple[int, ...]) -> Form:
    """Of one sample's floats."""
    return "picture" if len(shape) == 3 and shape[0] in (1, 3) and min(shape[1:]) > 1 else "signal"
