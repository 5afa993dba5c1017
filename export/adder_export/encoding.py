"""Rewrites a float graph onto bytes, given each tensor's grid and the integer form of each weighted layer."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from adder_export.fitting import Fit
from adder_export.graph import (
    TO_CHANNELS_LAST,
    Builder,
    attribute,
    dimensions,
    is_standard,
    layer_of,
    new_value,
    operands,
    remove_unused,
    replace_value,
)
from adder_export.grids import byte_tensors, moved_inputs, moves_codes
from adder_export.integer_layers import integer_sums, into_codes, on_codes, saturates_at_clamp
from adder_export.layer import Affine, Layer, Narrowing


@dataclass(frozen=True)
class Codes:
    value: ir.Value
    grid: Affine


class Encoder:
    """Works on a copy of `model`. Weighted layers without a fit stay in float."""

    def __init__(self, model: ir.Model, grids: Mapping[ir.Value, Affine], fits: Mapping[ir.Node, Fit]) -> None:
        self.model = model.clone()
        self.build = Builder(self.model.graph)
        self.grids: dict[ir.Value, Affine] = {}
        self.fits: dict[ir.Node, Fit] = {}
        float_layers = set()
        for original, node in zip(model.graph, self.model.graph, strict=True):
            values = zip((*original.inputs, *original.outputs), (*node.inputs, *node.outputs), strict=True)
            self.grids |= {copy: grids[value] for value, copy in values if value and copy and value in grids}
            if layer := layer_of(original):
                node.meta["layer"] = layer
                if original in fits:
                    self.fits[node] = fits[original]
                elif layer.has_learned_weights:
                    float_layers.add(node)
        self.float_layers = float_layers
        self.as_bytes = byte_tensors(self.model.graph, float_layers)
        self.only_codes: dict[ir.Value, Codes] = {}  # tensors that no longer exist in float
        self.on_own_grid: dict[ir.Value, Codes] = {}

    def run(self) -> ir.Model:
        for node in list(self.model.graph):
            self.build.anchor = node
            if layer := layer_of(node):
                self.encode_layer(node, layer)
            elif moves_codes(node) and any(value in self.only_codes for value in moved_inputs(node)):
                self.encode_move(node)
        remove_unused(self.model)
        return self.model

    def codes(self, value: ir.Value) -> Codes:
        """On whichever grid is at hand."""
        return self.only_codes.get(value) or self.own_codes(value)

    def own_codes(self, value: ir.Value) -> Codes:
        """On the grid chosen for `value`, which its readers' weights were fitted to."""
        if value not in self.on_own_grid:
            grid, source, shape = self.grids[value], value.producer(), dimensions(value)
            if at_hand := self.only_codes.get(value):
                regrid = into_codes(Layer.elementwise(at_hand.grid, byte_input=True), [grid])
                (coded,) = self.build.layer(regrid, [at_hand.value], shape, "requantize")
            elif (
                source and is_standard(source, "Transpose") and tuple(attribute(source, "perm", ())) == TO_CHANNELS_LAST
            ):
                coded = self.build.quantize_planes(operands(source)[0], grid.inverse())
            else:
                encode = into_codes(Layer.elementwise(Affine.of(len(grid.scale))), [grid])
                (coded,) = self.build.layer(encode, [value], shape, "quantize")
            self.on_own_grid[value] = Codes(coded, grid)
        return self.on_own_grid[value]

    def encode_layer(self, node: ir.Node, layer: Layer) -> None:
        inputs = operands(node)
        if layer.byte_input:  # the normalisation of pixels, which are codes already
            if node.outputs[0] in self.as_bytes:
                pixels = self.only_codes[node.outputs[0]] = Codes(inputs[0], layer.output)
                if self.grids[node.outputs[0]] is layer.output:
                    self.on_own_grid[node.outputs[0]] = pixels
            return
        if node in self.fits or (node not in self.float_layers and any(value in self.only_codes for value in inputs)):
            fit = self.fits.get(node)
            x = self.own_codes(inputs[0]) if fit or any(layer.window.pads) else self.codes(inputs[0])
            residuals = [self.codes(value) for value in inputs[1:]]
            sums = fit.sums.noting(error=round(fit.error, 5)) if fit else integer_sums(layer, x.grid, Narrowing())
            layer = on_codes(layer, sums, [residual.grid for residual in residuals])
            inputs = [part.value for part in (x, *residuals)]

        grids = [self.grids[value] for value in node.outputs]
        to_bytes = node.outputs[0] in self.as_bytes and saturates_at_clamp(layer, grids[0])
        layer = into_codes(layer, grids) if to_bytes else layer
        outputs = self.build.layer(layer, inputs, dimensions(node.outputs[0]), node.name)
        for old, new, grid in zip(node.outputs, outputs, grids, strict=True):
            if to_bytes:
                self.only_codes[old] = self.on_own_grid[old] = Codes(new, grid)
            else:
                replace_value(old, new)
                self.grids[new] = grid

    def encode_move(self, node: ir.Node) -> None:
        """Each channel takes its grid along."""
        parts = [self.codes(value) for value in moved_inputs(node)]
        outputs = [new_value(dimensions(value), ir.DataType.UINT8) for value in node.outputs]
        inputs = [*(part.value for part in parts), *node.inputs[len(parts) :]]
        self.build.add(ir.node(node.op_type, inputs, dict(node.attributes), outputs=outputs, name=node.name))
        table = np.concatenate([[part.grid.scale, part.grid.bias] for part in parts], axis=1)
        ends = np.cumsum([len(self.grids[value].scale) for value in node.outputs])
        for old, new, rows in zip(node.outputs, outputs, np.split(table, ends[:-1], axis=1), strict=True):
            self.only_codes[old] = Codes(new, Affine(*rows))
            if np.array_equal(rows, [self.grids[old].scale, self.grids[old].bias]):
                self.on_own_grid[old] = self.only_codes[old]
