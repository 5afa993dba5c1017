"""The geometry of the charts about layers, on a canvas of 100 by 100."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from adder_export.summary import LayerSummary

BINS = 48


@dataclass(frozen=True)
class Histogram:
    name: str
    operator: str
    low: float
    high: float
    outline: str  # SVG points
    laplace: str


@dataclass(frozen=True)
class Bar:
    name: str
    text: str
    start: float
    length: float
    zero: float


def histograms(layers: Sequence["LayerSummary"]) -> list[Histogram]:
    weighted = ((layer, layer.weights[np.isfinite(layer.weights)]) for layer in layers if layer.weights is not None)
    return [
        _histogram(layer, weights.astype(np.float64))
        for layer, weights in weighted
        if len(weights) > 1 and np.ptp(weights)
    ]


def bars(values: Mapping[str, float | None], template: str) -> list[Bar]:
    known = {name: value for name, value in values.items() if value is not None}
    low, high = min([0, *known.values()]), max([0, *known.values()])
    scale = 100 / ((high - low) or 1)
    return [
        Bar(name, template.format(value), (min(value, 0) - low) * scale, abs(value) * scale, -low * scale)
        for name, value in known.items()
    ]


def _histogram(layer: "LayerSummary", weights: NDArray[Any]) -> Histogram:
    edges = _edges(weights)
    density = np.histogram(weights, edges)[0] / (len(weights) * np.diff(edges))
    centre = np.median(weights)
    spread = np.abs(weights - centre).mean()
    along = np.linspace(edges[0], edges[-1], 2 * BINS + 1)
    fitted = np.exp(-np.abs(along - centre) / spread) / (2 * spread)

    def points(xs: NDArray[Any], ys: NDArray[Any]) -> str:
        xs, ys = 100 * (xs - edges[0]) / np.ptp(edges), 100 - 98 * ys / max(density.max(), fitted.max())
        return " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True))

    outline = points(edges.repeat(2), np.pad(density.repeat(2), 1))
    return Histogram(layer.name, layer.operator, edges[0], edges[-1], outline, points(along, fitted))


def _edges(weights: NDArray[Any]) -> NDArray[Any]:
    """Quantized weights lie on a grid, and bins that ignored it would show a comb that is not there."""
    levels = np.unique(weights)
    if len(levels) <= 256 and (steps := round(np.ptp(levels) / np.diff(levels).min())) < 256:
        step, per_bin = np.ptp(levels) / steps, steps // BINS + 1
        return np.asarray(levels[0] + step * (np.arange(0, steps + per_bin + 1, per_bin) - 0.5))
    return np.asarray(np.linspace(levels[0], levels[-1], BINS + 1))
