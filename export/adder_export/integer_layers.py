"""A float layer's counterpart on codes.

For inputs in [lo, hi] and c = clamp(w, lo, hi), |x - w| = |x - c| + |w - c|. So an adder layer's weights share the
grid of its input, and what clamping cuts off is a constant. A dense layer's weights absorb the input's grid.
Either way the float sum is an affine function of the integer sum, which folds into the layer's coefficients.
"""

from dataclasses import replace

import numpy as np

from adder_export.grids import TOP_CODE, TOP_WEIGHT, open_ends, to_codes
from adder_export.layer import Activation, Affine, Array, Layer, Narrowing
from adder_export.operators import Ending, Kind
from adder_runtime.levels import Levels

MAX_DEPTH = 1 << 16
MOST_STEP_GROWTH = 1.25  # a third of a bit


def narrowing_for(bits: int, first_code: int, last_code: float) -> Narrowing:
    """Spreads 2^bits levels from one 8-bit code to another."""
    return Narrowing(bits, first_code, min(round(2**15 * (2**bits - 1) / (last_code - first_code)), 2**15 - 1))


def _by_output(layer: Layer, by_input: Array) -> Array:
    """Input channels' values, shaped to broadcast against the weights."""
    return np.repeat(by_input.reshape(layer.group, 1, 1, -1), layer.out_channels // layer.group, axis=0)


def adder_levels(layer: Layer, grid: Affine, narrowing: Narrowing) -> Levels:
    """What the narrowed codes stand for, by output channel, shaped to broadcast against the weights."""
    fine_step, fine_low = (_by_output(layer, part)[..., :1] for part in (grid.scale, grid.bias))
    step = fine_step * (1 if narrowing == Narrowing() else 2**15 / narrowing.input_multiplier)
    low = fine_low + fine_step * narrowing.input_offset
    if (trained := layer.trained_levels) and trained.bits == narrowing.bits and np.allclose(step, trained.step, 0.002):
        low, step = np.full_like(low, trained.low), np.full_like(step, trained.step)  # narrowing only comes near them
    return Levels(low, step, narrowing.bits)


def _adder(weights: Array, levels: Levels) -> tuple[Array, Affine]:
    codes, step = levels.codes(weights), levels.step
    # The constant makes the sum exact where every input is zero, or as near it as the grid goes.
    rest = levels.codes(0)
    exact = np.abs(levels.nearest(0) - weights) - np.abs(weights)
    constant = (exact - step * (np.abs(rest - codes) - codes)).sum((1, 2, 3))
    return codes.astype(np.uint8), Affine(step.ravel(), constant)


def _with_small_pairs(weights: Array, step: Array) -> Array:
    """Steps on which no two neighbouring weights add up to more than 128, if that costs little precision.

    AVX2 has a faster exact loop for such weights. Rounding adds at most 1 to a pair's sum.
    """
    if weights.shape[3] % 2:
        return step
    pairs = np.abs(weights[..., ::2] + weights[..., 1::2]).max((1, 2, 3), keepdims=True)
    coarser: Array = np.maximum(step, pairs / TOP_WEIGHT)
    growth = np.divide(coarser, step, out=np.ones_like(step), where=step > 0)
    return coarser if growth.mean() <= MOST_STEP_GROWTH else step


def _dense(layer: Layer, weights: Array, grid: Affine, slides: bool) -> tuple[Array, Affine]:
    scaled = weights * _by_output(layer, grid.scale)
    step = np.abs(scaled).max((1, 2, 3), keepdims=True) / (1 if layer.is_average else TOP_WEIGHT)
    if slides:
        step = _with_small_pairs(scaled, step)
    codes = np.rint(np.divide(scaled, step, out=np.zeros_like(scaled), where=step > 0))
    # Rounding errors count from the code of zero, not from code 0.
    rest = _by_output(layer, np.clip(-grid.bias / grid.scale, 0, TOP_CODE))
    constant = (weights * _by_output(layer, grid.bias) + (scaled - step * codes) * rest).sum((1, 2, 3))
    return codes.astype(np.int8), Affine(step.ravel(), constant)


def integer_sums(layer: Layer, grid: Affine, narrowing: Narrowing, slides: bool = False) -> Layer:
    """A layer that reads codes on `grid` and outputs an estimate of the float layer's bare sum.

    A layer that `slides` has several output pixels, and so its arithmetic sets its speed.
    """
    weights, estimate = None, grid
    if layer.weights is not None and layer.kind is Kind.ADDER:
        weights, estimate = _adder(layer.weights, adder_levels(layer, grid, narrowing))
    elif layer.weights is not None:
        weights, estimate = _dense(layer, layer.weights, grid, slides)
    padding = None if layer.kind is Kind.MAX else to_codes(np.zeros(layer.in_channels), grid)
    return Layer(
        layer.kind, estimate, weights, layer.window, layer.group, padding, byte_input=True, narrowing=narrowing
    )


def on_codes(layer: Layer, sums: Layer, residual_grids: list[Affine]) -> Layer:
    """`layer`, with its sum taken from `sums` and its residuals read as codes."""
    output = sums.output.then(layer.output)
    pairs = list(zip(layer.residual_weights, residual_grids, strict=True))
    return replace(
        sums,
        output=Affine(output.scale, output.bias + sum(weight * grid.bias for weight, grid in pairs)),
        residual_weights=tuple(weight * grid.scale for weight, grid in pairs),
        branch=layer.branch and sums.output.then(layer.branch),
        clamp=layer.clamp,
        notes=layer.notes | sums.notes,
    )


def into_codes(layer: Layer, grids: list[Affine]) -> Layer:
    """`layer`, writing its outputs as codes on `grids`. Saturation takes the place of its clamp, where it can."""
    encode, ends = grids[0].inverse(), open_ends(layer, grids[0])
    layer = replace(layer, byte_output=True, branch=layer.branch and layer.branch.then(grids[1].inverse()))
    if layer.activation:
        return replace(layer, activation=replace(layer.activation, after=encode))
    if ends == [0]:  # max(v, low) = low + relu(v - low)
        floor = Affine.of(layer.out_channels, 1, layer.clamp[0])
        relu = Activation(Ending.SLOPES, np.zeros(1), floor.then(encode))
        return replace(_then(layer, floor.inverse()), activation=relu)
    ceiling = Activation(Ending.CEILING, encode.scale * layer.clamp[1] + encode.bias) if ends else None
    return replace(_then(layer, encode), activation=ceiling)


def _then(layer: Layer, line: Affine) -> Layer:
    weights = tuple(weight * line.scale for weight in layer.residual_weights)
    return replace(layer, output=layer.output.then(line), residual_weights=weights)
