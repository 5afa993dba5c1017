"""The samples that a model did worst on, each in the form that suits it: masks, pictures or signals."""

import colorsys
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from adder_cli.report.images import data_url
from adder_runtime.preprocess import to_picture

MOST_NUMBERS = 8
MOST_CHANNELS = 3
MOST_POINTS = 300
IGNORED = (128, 128, 128)
WRONG = (226, 84, 52)

Array = NDArray[Any]


class Sample(Protocol):
    """No array has a batch axis. `inputs` is uint8 HWC for a picture. A mask is HxW classes, with -1 for ignored."""

    @property
    def name(self) -> str: ...
    @property
    def score(self) -> str: ...
    @property
    def form(self) -> str: ...
    @property
    def inputs(self) -> Array: ...
    @property
    def output(self) -> Array: ...
    @property
    def expected(self) -> Array: ...


@dataclass(frozen=True)
class Panel:
    """One of a picture, lines (SVG points by CSS class, on a canvas of 100 by 100) and text."""

    caption: str
    data_url: str = ""
    lines: list[tuple[str, str]] = field(default_factory=list)
    text: str = ""


@dataclass(frozen=True)
class Shown:
    name: str
    score: str
    panels: list[Panel]


def show(sample: Sample) -> Shown:
    draw = {"mask": _masks, "picture": _pictures}.get(sample.form, _signals)
    output, expected = (np.nan_to_num(x, posinf=0, neginf=0) for x in (sample.output, sample.expected))
    return Shown(sample.name, sample.score, [*_input(sample.inputs), *draw(output, expected)])


def _input(x: Array) -> list[Panel]:
    if x.ndim == 3 and x.dtype == np.uint8 and x.shape[2] in (1, 3):
        return [Panel("input", data_url(to_picture(x)))]
    if x.ndim == 3 and min(x.shape[1:]) > 1:
        return [Panel("input", _planes(x, x))]
    return _charts("input", {"output": x})


def _masks(output: Array, expected: Array) -> list[Panel]:
    def panel(caption: str, colours: Array) -> Panel:
        return Panel(caption, data_url(Image.fromarray(colours.astype(np.uint8)), Image.Resampling.NEAREST))

    wrong = np.array([(0, 0, 0), WRONG, IGNORED])[np.where(expected < 0, 2, output != expected)]
    return [panel("expected", _colours(expected)), panel("output", _colours(output)), panel("wrong pixels", wrong)]


def _colours(mask: Array) -> Array:
    """A class has the same colour in every mask. The golden ratio keeps neighbours' hues apart."""
    classes, places = np.unique(mask, return_inverse=True)
    palette = [
        IGNORED if number < 0 else 255 * np.array(colorsys.hsv_to_rgb(0.618 * number % 1, 0.7, float(number > 0)))
        for number in classes.tolist()
    ]
    return np.asarray(np.array(palette)[places.reshape(mask.shape)])


def _pictures(output: Array, expected: Array) -> list[Panel]:
    error = np.abs(output.astype(np.float64) - expected).max(0, keepdims=True)
    return [
        Panel("expected", _planes(expected, expected)),
        Panel("output", _planes(output, expected)),
        Panel(f"error, white at {error.max():.3g}", _planes(error, np.array([0, error.max()]))),
    ]


def _planes(planes: Array, span: Array) -> str:
    """Three planes are RGB. Of any other number, the first is shown. `span` holds black and white."""
    low, high = float(span.min()), float(span.max())
    shown = planes[: 3 if len(planes) == 3 else 1].transpose(1, 2, 0).astype(np.float64)
    return data_url(to_picture(np.rint(255 * np.clip((shown - low) / (high - low or 1), 0, 1)).astype(np.uint8)))


def _signals(output: Array, expected: Array) -> list[Panel]:
    if expected.size <= MOST_NUMBERS:
        return [*_charts("expected", {"expected": expected}), *_charts("output", {"output": output})]
    return _charts("output over expected (grey)", {"expected": expected, "output": output})


def _charts(caption: str, signals: dict[str, Array]) -> list[Panel]:
    """A chart along the longest axis for each of the first channels, or the numbers themselves if they are few."""
    first = next(iter(signals.values()))
    if first.size <= MOST_NUMBERS:
        return [Panel(caption, text=", ".join(f"{value:.4g}" for value in first.ravel().tolist()))]
    axis = int(np.argmax(first.shape))
    rows = {style: np.moveaxis(x, axis, -1).reshape(-1, x.shape[axis]) for style, x in signals.items()}
    channels = first.size // first.shape[axis]
    panels = []
    for channel in range(min(channels, MOST_CHANNELS)):
        values = {style: x[channel].astype(np.float64) for style, x in rows.items()}
        low, high = min(x.min() for x in values.values()), max(x.max() for x in values.values())
        lines = [(style, _line((high - x) / (high - low or 1))) for style, x in values.items()]
        which = f", channel {channel + 1} of {channels}" * (channels > 1)
        panels.append(Panel(f"{caption}{which}: {low:.3g} to {high:.3g}", lines=lines))
    return panels


def _line(heights: Array) -> str:
    if len(heights) > 2 * MOST_POINTS:  # both extremes of each stretch, so that no peak is lost
        starts = np.arange(MOST_POINTS) * len(heights) // MOST_POINTS
        heights = np.stack([np.minimum.reduceat(heights, starts), np.maximum.reduceat(heights, starts)], 1).ravel()
    return " ".join(f"{x:.1f},{100 * y:.1f}" for x, y in zip(np.linspace(0, 100, len(heights)), heights, strict=True))
