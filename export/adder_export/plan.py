"""Gives each layer the precision that was asked for, or more where that would ruin the layer or the model."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import onnx_ir as ir

from adder_export.calibration import Calibration
from adder_export.comparison import Comparison, Distance
from adder_export.encoding import Encoder
from adder_export.fitting import Fit, LayerFitter, Precision
from adder_export.graph import operands
from adder_export.grids import GridChooser
from adder_export.integer_layers import MAX_DEPTH
from adder_export.layer import Layer
from adder_export.operators import Kind
from adder_runtime.levels import Levels, Rounding, cheap_to_mend

# Errors are root mean squares, as a share of the variation in the float values.
RUINED_AT_8_BITS = 0.15
RUINED_BELOW_8_BITS = 0.5
COLLAPSED = 0.7
# Of a typical sample's outputs. In classifiers, 0.22 has cost one point of accuracy, and 0.43 nine.
HARMLESS, POOR = 0.05, 0.3
CLEAR_GAIN = 0.8  # the factor on that error for which speed, or rare peaks, are given up

Fits = dict[ir.Node, Fit]


@dataclass(frozen=True)
class LayerError:
    name: str
    relative_error: float
    quantized: bool
    bits: int  # of its inputs
    weight_bits: int
    reason: str | None = None  # for staying in float
    adder: bool = False


@dataclass(frozen=True)
class Outcome:
    model: ir.Model
    layers: list[LayerError]
    distance: Distance
    is_as_asked: bool
    rare_peaks: int

    def is_clearly_better(self, other: Outcome) -> bool:
        if self.is_as_asked and not other.is_as_asked:
            return self.distance.typical <= max(other.distance.typical / CLEAR_GAIN, HARMLESS)
        return other.distance.typical > HARMLESS and self.distance.typical < CLEAR_GAIN * other.distance.typical


@dataclass(frozen=True)
class Plan:
    model: ir.Model
    weighted: Mapping[ir.Node, Layer]
    asked: Mapping[ir.Node, Precision]
    pinned: Mapping[ir.Node, Levels]  # by fine-tuning
    comparison: Comparison

    def best_of(self, calibrations: Iterable[Calibration]) -> Outcome | None:
        """The first has the benefit of the doubt."""
        best = None
        for found in filter(None, map(self._carry_out, calibrations)):
            best = found if best is None or found.is_clearly_better(best) else best
            if best.is_as_asked and best.distance.typical <= HARMLESS:
                break
        return best

    def _carry_out(self, calibration: Calibration) -> Outcome | None:
        """None if the model is ruined whichever layers stay in float."""
        grids = GridChooser(self.model.graph, calibration.steps, calibration.ranges, calibration.pixel_grids).grids

        def fitter(node: ir.Node) -> LayerFitter:
            x, grid = calibration.inputs_of(node), grids[operands(node)[0]]
            return LayerFitter(self.weighted[node], x, grid, calibration.is_typical)

        @functools.cache
        def fit(node: ir.Node, precision: Precision) -> Fit:
            found = fitter(node).fit(precision)
            return fit(node, precision.raised()) if found.precision != Precision() and _is_ruined(found) else found

        fixed = {node: fitter(node).as_trained(levels) for node, levels in self.pinned.items()}
        fits = {node: fit(node, precision) for node, precision in self.asked.items()}
        mended = {
            node: fit(node, Precision()) for node in cheap_to_mend(_on_four_levels(fits, calibration.output_pixels))
        }
        fits |= mended

        def outcome(free: Fits) -> Outcome:
            chosen = free | fixed
            errors = [
                replace(_layer_error(node, (fits | chosen).get(node), node in chosen), adder=layer.kind is Kind.ADDER)
                for node, layer in self.weighted.items()
            ]
            for (node, layer), entry in zip(self.weighted.items(), errors, strict=True):
                node.meta["layer"] = layer.noting(why=entry.reason) if entry.reason else layer
            result = Encoder(self.model, grids, chosen).run()
            as_asked = all(self._is_as_asked(node, free.get(node)) for node in self.asked if node not in mended)
            return Outcome(result, errors, self.comparison.with_float(result), as_asked, calibration.rare_peaks)

        @functools.cache
        def at_8_bits(nodes: tuple[ir.Node, ...]) -> float:
            return outcome({node: fit(node, Precision()) for node in nodes}).distance.typical

        for free in _retreats(fits, fit):
            if (free or fixed) and (found := outcome(free)).distance.error <= COLLAPSED:
                typical = found.distance.typical
                if typical <= POOR or CLEAR_GAIN * typical <= at_8_bits(tuple(free)):
                    return found
        return None

    def _is_as_asked(self, node: ir.Node, fit: Fit | None) -> bool:
        return fit is not None and (self.weighted[node].kind is not Kind.ADDER or fit.precision == self.asked[node])


def _is_ruined(fit: Fit) -> bool:
    return not fit.error <= (RUINED_AT_8_BITS if fit.precision == Precision() else RUINED_BELOW_8_BITS)


def _on_four_levels(fits: Fits, pixels: dict[ir.Node, int]) -> dict[ir.Node, Rounding]:
    return {
        node: Rounding(fit.error, fit.sums.depth * fit.sums.out_channels, pixels[node])
        for node, fit in fits.items()
        if fit.precision.four_levels
    }


def _retreats(fits: Fits, refit: Callable[[ir.Node, Precision], Fit]) -> Iterator[Fits]:
    """Errors that pass one by one can still add up. Then the worst layers get more bits, and at last stay in float."""
    usable = {node: fit for node, fit in fits.items() if not _is_ruined(fit)}
    yield usable
    count = 1
    while narrow := [node for node in _worst_first(usable) if usable[node].precision != Precision()]:
        usable = usable | {node: refit(node, usable[node].precision.raised()) for node in narrow[:count]}
        count *= 2
        yield usable
    for count in (*_doubling(len(usable) - 1), len(usable)):
        yield {node: usable[node] for node in _worst_first(usable)[count:]}


def _worst_first(fits: Fits) -> list[ir.Node]:
    return sorted(fits, key=lambda node: -fits[node].error)


def _doubling(most: int) -> list[int]:
    """1, 2, 4 and so on, ending at `most`."""
    return sorted({min(2**power, most) for power in range(most.bit_length() + 1)}) if most > 0 else []


def _layer_error(node: ir.Node, fit: Fit | None, quantized: bool) -> LayerError:
    name = node.name or ""
    if fit is None:
        return LayerError(name, 0.0, False, 32, 32, f"its sums have more than {MAX_DEPTH:,} terms")
    if quantized:
        return LayerError(name, fit.error, True, fit.precision.bits, fit.sums.weight_bits)
    reason = f"its error at 8 bits is {fit.error:.0%}" if _is_ruined(fit) else "the layers' errors add up to too much"
    return LayerError(name, fit.error, False, 32, 32, reason)
