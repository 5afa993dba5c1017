"""`quantize`: rewrites a float model so that its layers run on bytes, and checks the result against the original."""

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir

from adder_export import storage
from adder_export.calibration import Batch, Calibration, Fit, LayerFitter, open_session, run
from adder_export.encoding import Encoder
from adder_export.graph import layer_of, layers, operands, remove_unused
from adder_export.grids import choose_grid
from adder_export.integer_layers import MAX_DEPTH
from adder_runtime.errors import CheckError, InputError
from adder_runtime.files import StrPath, atomic_output, check_output
from adder_runtime.levels import BITS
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
    bits: int


@dataclass(frozen=True)
class QuantizeReport:
    path: Path
    bytes: int
    float_bytes: int
    bits: int
    samples: int
    agreement: float | None  # percent of samples with the float model's top class
    relative_error: float
    layers: list[LayerError]


def quantize(path: StrPath, batches: Iterable[Batch], out_path: StrPath, bits: int | None = None) -> QuantizeReport:
    """Quantize the float model at `path`, calibrating on `batches` of training inputs.

    A batch is an array, or a tuple of arrays for a model with several inputs. `bits` applies to adder weights and
    adder inputs, and all else has 8. The default is 8, or what the model was fine-tuned for. A layer that this would
    ruin gets 8 bits or stays in float, and the report says so.
    """
    if bits is not None and bits not in BITS:
        raise InputError(f"bits must be from {BITS[0]} to {BITS[-1]}, not {bits}")
    source = resolve_model(path)
    check_output(out_path, source)
    model, fallback = storage.load(source)
    weighted = {node: layer for node, layer in layers(model.graph) if layer.has_learned_weights}
    if any(layer.byte_input for layer in weighted.values()):
        raise InputError(f"{path} is quantized already: start from the float model")
    if not weighted:
        raise InputError(f"{path} has no layers that adderctl can quantize: write it with adderctl export")

    calibration = Calibration(model, [batches] if isinstance(batches, np.ndarray) else batches)
    trained = {node: levels for node, layer in weighted.items() if (levels := layer.trained_levels)}
    bits = bits or max((levels.bits for levels in trained.values()), default=8)
    for node, levels in trained.items():
        if levels.bits == bits:
            _skip_clip(node, calibration)
    remove_unused(model)
    grids = {value: choose_grid(value, seen) for value, seen in calibration.ranges.items()}

    @functools.cache
    def fit(node: ir.Node, bits: int) -> Fit:
        found = LayerFitter(weighted[node], calibration.inputs_of(node), grids[operands(node)[0]]).fit(bits)
        return fit(node, 8) if _bits(found) < 8 and _is_ruined(found) else found

    fits = {node: fit(node, bits) for node, layer in weighted.items() if layer.depth <= MAX_DEPTH}
    for chosen in _retreats(fits, lambda node: fit(node, 8)):
        result = Encoder(model, grids, chosen).run()
        agreement, error = _compare(result, calibration)
        if error <= COLLAPSED:
            break
    else:
        raise CheckError(f"quantizing {path} would ruin it, whichever layers stay in float, so nothing was written")

    content = storage.serialize(result, fallback)
    with atomic_output(out_path) as temporary:
        temporary.write_bytes(content)
    errors = [_layer_error(node, (fits | chosen).get(node), node in chosen) for node in weighted]
    return QuantizeReport(
        Path(out_path), len(content), source.stat().st_size, bits, calibration.count, agreement, error, errors
    )


def _skip_clip(node: ir.Node, calibration: Calibration) -> None:
    """A fine-tuned layer's input is clipped to its levels, which narrowing does at no cost."""
    clipped = operands(node)[0]
    source = clipped.producer()
    clip = layer_of(source)
    if source and clip and clip.is_elementwise and clip.fused == ("clip",) and len(clipped.uses()) == 1:
        x = operands(source)[0]
        if len(x.uses()) == 1:
            calibration.ranges[x] = calibration.ranges[clipped]
        node.replace_input_with(0, x)


def _bits(fit: Fit) -> int:
    return fit.sums.narrowing.bits


def _is_ruined(fit: Fit) -> bool:
    return not fit.error <= (RUINED_AT_8_BITS if _bits(fit) == 8 else RUINED_BELOW_8_BITS)


def _retreats(fits: Fits, at_8_bits: Callable[[ir.Node], Fit]) -> Iterator[Fits]:
    """Errors that pass one by one can still add up. Then the worst layers get 8 bits, and at last stay in float."""
    usable = {node: fit for node, fit in fits.items() if not _is_ruined(fit)}
    if usable:
        yield usable
    narrow = [node for node in _worst_first(usable) if _bits(usable[node]) < 8]
    for count in _doubling(len(narrow)):
        usable = usable | {node: at_8_bits(node) for node in narrow[:count]}
        yield usable
    for count in _doubling(len(usable) - 1):
        yield {node: usable[node] for node in _worst_first(usable)[count:]}


def _worst_first(fits: Fits) -> list[ir.Node]:
    return sorted(fits, key=lambda node: -fits[node].error)


def _doubling(most: int) -> list[int]:
    """1, 2, 4 and so on, ending at `most`."""
    return sorted({min(2**power, most) for power in range(most.bit_length() + 1)}) if most > 0 else []


def _layer_error(node: ir.Node, fit: Fit | None, quantized: bool) -> LayerError:
    return LayerError(node.name or "", fit.error if fit else 0.0, quantized, _bits(fit) if fit and quantized else 32)


def _compare(model: ir.Model, calibration: Calibration) -> tuple[float | None, float]:
    """Agreement on the first output's top class, if it has classes, and the largest relative error of any output."""
    session = open_session(model)
    actual = [run(session, inputs) for inputs, _ in calibration.checks]
    expected = [outputs for _, outputs in calibration.checks]
    errors = []
    for index in range(len(actual[0])):
        ours, theirs = (np.concatenate([outputs[index].ravel() for outputs in side]) for side in (actual, expected))
        theirs = theirs.astype(np.float64)
        spread = theirs.std() or np.abs(theirs).max() or 1
        errors.append(float(np.sqrt(np.mean((ours - theirs) ** 2)) / spread))
    if expected[0][0].ndim != 2 or expected[0][0].shape[1] < 2:
        return None, float(np.max(errors))
    same = [ours[0].argmax(1) == theirs[0].argmax(1) for ours, theirs in zip(actual, expected, strict=True)]
    return 100 * float(np.concatenate(same).mean()), float(np.max(errors))
