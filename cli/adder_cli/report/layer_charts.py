"""The geometry of the charts about layers, on a canvas of 100 by 100."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from adder_export.summary import LayerSummary

BINS = 48
SPIKE = 1.25  # an end bin this much taller than all between is cut off
FEW_LEVELS = 4  # with no more than these, the ends are the picture


@dataclass(frozen=True)
class Spike:
    start: float
    width: float


@dataclass(frozen=True)
class Histogram:
    name: str
    operator: str
    low: float
    high: float
    outline: str  # SVG points
    laplace: str  # empty for integer codes
    spikes: list[Spike]
    low_share: float | None  # of the weights, in a bin that was cut off
    high_share: float | None


@dataclass(frozen=True)
class Bar:
    name: str
    text: str
    start: float
    length: float
    zero: float


def histograms(layers: Sequence[LayerSummary]) -> list[Histogram]:
    weighted = ((layer, layer.weights[np.isfinite(layer.weights)]) for layer in layers if layer.weights is not None)
    return [_histogram(layer, weights) for layer, weights in weighted if len(weights) and weights.min() < weights.max()]


def bars(values: Mapping[str, float | None], template: str) -> list[Bar]:
    known = {name: value for name, value in values.items() if value is not None}
    low, high = min([0, *known.values()]), max([0, *known.values()])
    scale = 100 / ((high - low) or 1)
    return [
        Bar(name, template.format(value), (min(value, 0) - low) * scale, abs(value) * scale, -low * scale)
        for name, value in known.items()
    ]


def _histogram(layer: LayerSummary, weights: NDArray[Any]) -> Histogram:
    is_codes, weights = weights.dtype.kind in "iu", weights.astype(np.float64)
    low, high = weights.min(), weights.max()
    if is_codes:  # the same number of codes in every bin, or the chart shows a comb that is not there
        step = (high - low) // BINS + 1
        edges = np.arange(low - 0.5, high + step, step)
    else:
        edges = np.linspace(low, high, BINS + 1)
    counts = np.histogram(weights, edges)[0]
    between = counts[1:-1].max(initial=0) if np.count_nonzero(counts) > FEW_LEVELS else counts.max()
    shares = [counts[end] / len(weights) if counts[end] > SPIKE * between else None for end in (0, -1)]
    width = 100 / len(counts)
    spikes = [Spike(start, width) for start, share in zip((0, 100 - width), shares, strict=True) if share]
    density = np.where(counts > SPIKE * between, 0, counts) / (len(weights) * np.diff(edges))
    centre = np.median(weights)
    spread = np.abs(weights - centre).mean()
    along = np.empty(0) if is_codes else np.sort([centre, *np.linspace(low, high, 2 * BINS)])
    laplace = np.exp(-np.abs(along - centre) / spread) / (2 * spread)

    def points(xs: NDArray[Any], ys: NDArray[Any]) -> str:
        tallest = SPIKE * density.max() if spikes else laplace.max(initial=density.max())
        xs, ys = 100 * (xs - edges[0]) / np.ptp(edges), 100 - 98 * np.minimum(ys / tallest, 1)
        return " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True))

    outline = points(edges.repeat(2), np.pad(density.repeat(2), 1))
    return Histogram(layer.name, layer.operator, low, high, outline, points(along, laplace), spikes, *shares)
