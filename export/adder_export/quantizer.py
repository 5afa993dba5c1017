"""`quantize`: rewrites a float model so that its layers run on bytes, and checks the result against the original."""

import functools
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx_ir as ir

from adder_export import storage
from adder_export.calibration import Batch, Calibration
from adder_export.comparison import Comparison
from adder_export.encoding import Encoder
from adder_export.fitting import Fit, LayerFitter, Precision
from adder_export.graph import layer_of, layers, operands, remove_unused
from adder_export.grids import GridChooser, Range
from adder_export.integer_layers import MAX_DEPTH
from adder_export.layer import NO_CLAMP, Layer
from adder_export.operators import Kind
from adder_export.reasons import has_standard_weights, why_float
from adder_runtime.errors import CheckError, InputError
from adder_runtime.files import StrPath, atomic_output, check_output
from adder_runtime.levels import WEIGHT_LEVELS, Levels, Rounding, cheap_to_mend, check_bits
from adder_runtime.ready import resolve_model

# Errors are root mean squares, as a share of the variation in the float values.
RUINED_AT_8_BITS = 0.15
RUINED_BELOW_8_BITS = 0.5
COLLAPSED = 0.7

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
class QuantizeReport:
    path: Path
    bytes: int
    float_bytes: int
    bits: int
    weight_bits: int
    samples: int
    held_out: int  # the samples that set no range, on which the next two are measured
    agreement: float | None  # percent with the float model's top class
    relative_error: float
    layers: list[LayerError]
    float_operators: dict[str, str]  # those without weights that work in float, and why


def quantize(
    path: StrPath, batches: Iterable[Batch], out_path: StrPath, bits: int | None = None, weight_bits: int | None = None
) -> QuantizeReport:
    """Quantize the float model at `path`, calibrating on `batches` of training inputs.

    A batch is an array, or for several inputs a tuple, or a dict by name. `bits` applies to adder weights and adder
    inputs, and all else has 8. `weight_bits=2` gives adder weights four levels, and then `bits` defaults to 4.
    Otherwise the default is 8, or what the model was fine-tuned for. A layer that this would ruin gets more bits or
    stays in float, and the report says so.
    """
    check_bits(bits, weight_bits)
    source = resolve_model(path)
    check_output(out_path, source, kind="model")
    model, fallback = storage.load(source)
    weighted = {node: layer for node, layer in layers(model.graph) if layer.has_learned_weights}
    if any(layer.byte_input for layer in weighted.values()):
        raise InputError(f"{path} is quantized already: start from the float model")
    if not weighted:
        raise InputError(f"{path} has no layers that adderctl can quantize: write it with adderctl export")

    precision = _precision(weighted.values(), bits, weight_bits)
    shallow = {node: layer for node, layer in weighted.items() if layer.depth <= MAX_DEPTH}
    # A layer on the levels that it was fine-tuned on is as training saw it, whatever its distance from float.
    pinned = {node: levels for node, layer in shallow.items() if (levels := _tuned_for(layer, precision))}
    # Fine-tuning for four levels passes over the few ungrouped layers that are to have 8 bits.
    spared = {node for node, layer in shallow.items() if layer.group == 1 and not layer.trained_levels}
    spared = spared if any(levels.weight_codes for levels in pinned.values()) else set()
    asked = {node: Precision() if node in spared else precision for node in shallow if node not in pinned}

    calibration = Calibration(model, [batches] if isinstance(batches, np.ndarray | dict) else batches)
    if any(shallow[node].kind is Kind.ADDER and asked[node] != Precision() for node in asked):
        calibration.require_typical_spread()
    comparison = Comparison(model, calibration)
    for node, levels in pinned.items():
        _skip_clip(node, levels, calibration)
    remove_unused(model)
    grids = GridChooser(model.graph, calibration.steps, calibration.ranges, calibration.pixel_grids).grids

    def fitter(node: ir.Node) -> LayerFitter:
        return LayerFitter(
            weighted[node], calibration.inputs_of(node), grids[operands(node)[0]], calibration.is_typical
        )

    @functools.cache
    def fit(node: ir.Node, precision: Precision) -> Fit:
        found = fitter(node).fit(precision)
        return fit(node, precision.raised()) if found.precision != Precision() and _is_ruined(found) else found

    fixed = {node: fitter(node).as_trained(levels) for node, levels in pinned.items()}
    fits = {node: fit(node, asked[node]) for node in asked}
    fits |= {node: fit(node, Precision()) for node in cheap_to_mend(_on_four_levels(fits, calibration.output_pixels))}
    for free in _retreats(fits, fit):
        if not (chosen := free | fixed):
            continue
        errors = [
            replace(_layer_error(node, (fits | chosen).get(node), node in chosen), adder=layer.kind is Kind.ADDER)
            for node, layer in weighted.items()
        ]
        for (node, layer), entry in zip(weighted.items(), errors, strict=True):
            node.meta["layer"] = layer.noting(why=entry.reason) if entry.reason else layer
        result = Encoder(model, grids, chosen).run()
        agreement, error = comparison.with_float(result)
        if error <= COLLAPSED:
            break
    else:
        raise CheckError(f"quantizing {path} would ruin it, whichever layers stay in float, so nothing was written")

    content = storage.serialize(result, fallback)
    with atomic_output(out_path) as temporary:
        temporary.write_bytes(content)
    float_operators = {}
    for node in result.graph:
        if has_standard_weights(node):
            errors.append(LayerError(node.name or "", 0.0, False, 32, 32, why_float(node)))
        elif not layer_of(node) and node.op_type != "Transpose" and (reason := why_float(node)):
            float_operators[node.name or ""] = reason
    return QuantizeReport(
        path=Path(out_path),
        bytes=len(content),
        float_bytes=source.stat().st_size,
        bits=precision.bits,
        weight_bits=2 if precision.four_levels else precision.bits,
        samples=calibration.offered,
        held_out=calibration.held_out,
        agreement=agreement if calibration.held_out else None,
        relative_error=error,
        layers=errors,
        float_operators=float_operators,
    )


def _precision(weighted: Collection[Layer], bits: int | None, weight_bits: int | None) -> Precision:
    """What was asked for, and otherwise what the model was fine-tuned for."""
    if all(layer.kind is not Kind.ADDER for layer in weighted):
        return Precision()
    trained = [layer.trained_levels for layer in weighted if layer.trained_levels]
    tuned_bits = max((levels.bits for levels in trained), default=4 if weight_bits == 2 else 8)
    bits = bits or (tuned_bits if weight_bits is None or weight_bits == 2 else weight_bits)
    tuned_on_four = weight_bits is None and bits == tuned_bits and any(levels.weight_codes for levels in trained)
    return Precision(bits, weight_bits == 2 or tuned_on_four)


def _tuned_for(layer: Layer, precision: Precision) -> Levels | None:
    levels = layer.trained_levels
    if levels is None or levels.bits != precision.bits:
        return None
    too_many = precision.four_levels and len(np.unique(levels.codes(layer.weights))) > WEIGHT_LEVELS
    return None if too_many else levels


def _skip_clip(node: ir.Node, levels: Levels, calibration: Calibration) -> None:
    """A fine-tuned layer's input is clipped to its levels, which narrowing does at no cost."""
    x = operands(node)[0]
    source, ranges, shared = x.producer(), calibration.ranges, len(x.uses()) > 1
    if source and (clip := layer_of(source)) and _clips_to(clip, levels):
        before = operands(source)[0]
        if clip.output.is_identity:
            node.replace_input_with(0, x := before)
            if not source.outputs[0].uses():
                source.replace_input_with(0, None)
        elif not shared:  # a scale came with it
            source.meta["layer"], ranges[x] = replace(clip, clamp=NO_CLAMP), ranges[before].then(clip.output)
        shared = len(before.uses()) > 1 or len(x.uses()) > 1
    own = Range(np.full_like(ranges[x].low, levels.low), np.full_like(ranges[x].low, levels.high))
    ranges[x] = ranges[x] | own if shared else own


def _clips_to(layer: Layer, levels: Levels) -> bool:
    plain = layer.is_elementwise and not layer.residual_weights and not layer.branch
    return plain and bool(np.allclose(layer.clamp, (levels.low, levels.high), 1e-5, 1e-5 * levels.step))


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
