"""`quantize`: rewrites a float model so that its layers run on bytes, and checks the result against the original."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx_ir as ir

from adder_export import storage
from adder_export.calibration import Batch, Calibration
from adder_export.comparison import Comparison
from adder_export.fitting import Precision
from adder_export.graph import layer_of, layers, operands, remove_unused
from adder_export.grids import Range
from adder_export.integer_layers import MAX_DEPTH
from adder_export.layer import NO_CLAMP, Layer
from adder_export.operators import Kind
from adder_export.plan import LayerError, Plan
from adder_export.reasons import has_standard_weights, why_float
from adder_runtime.errors import CheckError, InputError
from adder_runtime.files import StrPath, atomic_output, check_output
from adder_runtime.levels import WEIGHT_LEVELS, Levels, check_bits
from adder_runtime.ready import resolve_model


@dataclass(frozen=True)
class QuantizeReport:
    path: Path
    bytes: int
    float_bytes: int
    bits: int
    weight_bits: int
    samples: int
    rare_peaks: int  # the samples whose peaks the ranges leave out, since they would coarsen all the others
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
    comparison, calibrations = Comparison(model, calibration), [calibration, *calibration.without_rare_peaks()]
    for node, levels in pinned.items():
        _skip_clip(node, levels, [each.ranges for each in calibrations])
    remove_unused(model)

    chosen = Plan(model, weighted, asked, pinned, comparison).best_of(calibrations)
    if not chosen:
        raise CheckError(f"quantizing {path} would ruin it, whichever layers stay in float, so nothing was written")

    content = storage.serialize(chosen.model, fallback)
    with atomic_output(out_path) as temporary:
        temporary.write_bytes(content)
    errors, float_operators = list(chosen.layers), {}
    for node in chosen.model.graph:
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
        rare_peaks=chosen.rare_peaks,
        held_out=calibration.held_out,
        agreement=chosen.distance.agreement if calibration.held_out else None,
        relative_error=chosen.distance.error,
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


def _skip_clip(node: ir.Node, levels: Levels, all_ranges: list[dict[ir.Value, Range]]) -> None:
    """A fine-tuned layer's input is clipped to its levels, which narrowing does at no cost."""
    x = operands(node)[0]
    source, shared = x.producer(), len(x.uses()) > 1
    if source and (clip := layer_of(source)) and _clips_to(clip, levels):
        before = operands(source)[0]
        if clip.output.is_identity:
            node.replace_input_with(0, x := before)
            if not source.outputs[0].uses():
                source.replace_input_with(0, None)
        elif not shared:  # a scale came with it
            source.meta["layer"] = replace(clip, clamp=NO_CLAMP)
            for ranges in all_ranges:
                ranges[x] = ranges[before].then(clip.output)
        shared = len(before.uses()) > 1 or len(x.uses()) > 1
    for ranges in all_ranges:
        own = Range(np.full_like(ranges[x].low, levels.low), np.full_like(ranges[x].low, levels.high))
        ranges[x] = ranges[x] | own if shared else own


def _clips_to(layer: Layer, levels: Levels) -> bool:
    plain = layer.is_elementwise and not layer.residual_weights and not layer.branch
    return plain and bool(np.allclose(layer.clamp, (levels.low, levels.high), 1e-5, 1e-5 * levels.step))
