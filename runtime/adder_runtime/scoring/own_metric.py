"""A metric that the user wrote."""

from collections.abc import Callable
from typing import Any

import numpy as np

from adder_runtime.errors import InputError
from adder_runtime.scoring.metric import Array, SummedMetric

MetricFunction = Callable[[Array, Any], Any]


class OwnMetric(SummedMetric):
    """The mean of `function(output, expected)`. Both are batches of one sample, so no batch size shows in the mean."""

    key, unit = "metric", ""

    def __init__(self, function: MetricFunction) -> None:
        super().__init__()
        self.name = getattr(function, "__name__", "metric")
        self._function = function

    def add(self, output: Array, expected: Array | None) -> None:
        try:
            rows = (slice(row, row + 1) for row in range(len(output)))
            values = [self._function(output[row], None if expected is None else expected[row]) for row in rows]
            terms = np.array([[np.mean(np.asarray(value, np.float64))] for value in values])
        except Exception as error:  # the user's code can raise anything
            raise InputError(f"the metric {self.name} failed: {type(error).__name__}: {error}") from error
        if not np.isfinite(terms).all():
            raise InputError(f"the metric {self.name} must return a number for each sample, and gave NaN or nothing")
        self._add_terms(terms)

    def _figures_of(self, sums: Array, samples: int) -> dict[str, float]:
        return {self.key: float(sums[0] / samples)}
