"""What batch norm's statistics say of each layer's values on real data, whatever samples the quantizer is given.

On the data that it was fitted to, a batch norm's output has its shift as mean and its gain as deviation. The layers
that follow, up to the next weights, are traced by taking each channel as normal and each residual as independent.
"""

from dataclasses import replace
from statistics import NormalDist

import numpy as np
import onnx_ir as ir

from adder_export.graph import layers, operands
from adder_export.grids import Range
from adder_export.layer import Activation, Affine, Array, Layer
from adder_export.operators import Kind

DEVIATIONS = 4  # that a range covers on each side of the mean
AVERAGED = 0.5  # the share of a pixel's deviation that is taken to be left in an average of pixels

_QUANTILES = np.array([NormalDist().inv_cdf((rank + 0.5) / 64) for rank in range(64)])


def _outputs_at(layer: Layer, expected: Affine, deviations: Array) -> Array:
    """[deviations, channels]"""
    outputs: Array = np.clip(expected.bias + np.outer(deviations, expected.scale), *layer.clamp)
    return outputs


def implied_range(layer: Layer | None, activation: Activation | None = None) -> Range | None:
    if layer is None or layer.expected is None:
        return None
    outputs = _outputs_at(layer, layer.expected, np.linspace(-DEVIATIONS, DEVIATIONS, 65))
    return Range.of(activation(outputs) if activation else outputs)


def propagate(graph: ir.Graph) -> None:
    """Run it before fusion, while each batch norm is still a layer of its own, with `expected` set."""
    known: dict[ir.Value, Affine] = {}  # each tensor's deviation and mean
    covering: dict[ir.Value, Affine] = {}  # the same before its clamp, which is what bounds its range
    for node, layer in layers(graph):
        inputs, expected = operands(node), layer.expected
        if expected is None and not layer.has_learned_weights and all(value in known for value in inputs):
            if layer.is_elementwise:
                terms = list(zip((layer.output.scale, *layer.residual_weights), map(known.get, inputs), strict=True))
                variance = sum((weight * term.scale) ** 2 for weight, term in terms if term)
                mean = sum((weight * term.bias for weight, term in terms if term), layer.output.bias)
                expected = Affine(np.sqrt(np.asarray(variance)), mean)
            elif layer.kind is Kind.MAX:
                expected = covering[inputs[0]]
            else:
                expected = Affine(AVERAGED * known[inputs[0]].scale, known[inputs[0]].bias)
        if expected is not None:
            node.meta["layer"] = replace(layer, expected=expected)
            values = _outputs_at(layer, expected, _QUANTILES)
            known[node.outputs[0]] = Affine(values.std(0) / _QUANTILES.std(), values.mean(0))
            covering[node.outputs[0]] = expected
            if layer.kind is Kind.MAX:
                known[node.outputs[0]] = known[inputs[0]]
