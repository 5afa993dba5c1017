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
from adder_export.grids import TOP_CODE, open_ends
from adder_export.integer_layers import integer_sums, into_codes, on_codes
from adder_export.layer import NO_CLAMP, Affine, Layer, Narrowing
from adder_export.operators import BYTE_SHUFFLE, CHANNEL_GATE, DOMAIN
from adder_export.shuffling import Shuffle
from adder_export.steps import Activate, Gate, Move, Step, byte_tensors, find_steps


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
        self.float_layers = set()
        for original, node in zip(model.graph, self.model.graph, strict=True):
            values = zip((*original.inputs, *original.outputs), (*node.inputs, *node.outputs), strict=True)
            self.grids |= {copy: grids[value] for value, copy in values if value and copy and value in grids}
            if layer := layer_of(original):
                node.meta["layer"] = layer
                if original in fits:
                    self.fits[node] = fits[original]
                elif layer.has_learned_weights:
                    self.float_layers.add(node)
        self.steps = find_steps(self.model.graph)
        self.as_bytes = byte_tensors(self.model.graph, self.steps, self.float_layers)
        self.activations = {step.inputs[0]: step for step in self.steps.values() if isinstance(step, Activate)}
        self.only_codes: dict[ir.Value, Codes] = {}  # tensors that no longer exist in float
        self.on_own_grid: dict[ir.Value, Codes] = {}
        self.replaced: dict[ir.Value, ir.Value] = {}  # float tensors that a new node now writes

    def run(self) -> ir.Model:
        for node in list(self.model.graph):
            self.build.anchor = node
            if layer := layer_of(node):
                self.encode_layer(node, layer)
            elif (step := self.steps.get(node)) and node.outputs[0] not in self.only_codes:
                self.encode_step(step)
        remove_unused(self.model)
        return self.model

    def codes(self, value: ir.Value) -> Codes:
        """On whichever grid is at hand."""
        return self.only_codes.get(value) or self.own_codes(value)

    def own_codes(self, value: ir.Value) -> Codes:
        """On the grid chosen for `value`, which its readers' weights were fitted to."""
        value = self.replaced.get(value, value)
        if value not in self.on_own_grid:
            grid, source, shape = self.grids[value], value.producer(), dimensions(value)
            if at_hand := self.only_codes.get(value):
                coded = self.requantized(at_hand, grid).value
            elif (
                source and is_standard(source, "Transpose") and tuple(attribute(source, "perm", ())) == TO_CHANNELS_LAST
            ):
                coded = self.build.quantize_planes(operands(source)[0], grid.inverse())
            else:
                encode = into_codes(Layer.elementwise(Affine.of(len(grid.scale))), [grid])
                (coded,) = self.build.layer(encode, [value], shape, "quantize")
            self.on_own_grid[value] = Codes(coded, grid)
        return self.on_own_grid[value]

    def requantized(self, codes: Codes, grid: Affine) -> Codes:
        if codes.grid.is_close_to(grid):
            return Codes(codes.value, grid)
        layer = into_codes(Layer.elementwise(codes.grid, byte_input=True), [grid])
        return Codes(self.build.layer(layer, [codes.value], dimensions(codes.value), "requantize")[0], grid)

    def stands_for(self, old: ir.Value, new: ir.Value, grid: Affine | None = None) -> None:
        """`new` holds the codes of `old`, on `grid` or else on its own."""
        self.only_codes[old] = Codes(new, grid or self.grids[old])

    def encode_layer(self, node: ir.Node, layer: Layer) -> None:
        inputs, results = operands(node), list(node.outputs)
        if layer.byte_input:  # the normalisation of pixels, which are codes already
            if results[0] in self.as_bytes:
                self.stands_for(results[0], inputs[0], layer.output)
            return
        if layer.only_scales and results[0] in self.as_bytes and (x := self.only_codes.get(inputs[0])):
            self.stands_for(results[0], x.value, x.grid.then(layer.output))
            return
        if node in self.fits or (node not in self.float_layers and any(value in self.only_codes for value in inputs)):
            fit = self.fits.get(node)
            x = self.own_codes(inputs[0]) if fit or any(layer.window.pads) else self.codes(inputs[0])
            residuals = [self.codes(value) for value in inputs[1:]]
            sums = fit.sums.noting(error=round(fit.error, 5)) if fit else integer_sums(layer, x.grid, Narrowing())
            layer = on_codes(layer, sums, [residual.grid for residual in residuals])
            inputs = [part.value for part in (x, *residuals)]

        if results[0] in self.as_bytes:
            layer, results = self.writing_bytes(layer, results)
        outputs = self.build.layer(layer, inputs, dimensions(results[0]), node.name)
        for old, new in zip(results, outputs, strict=True):
            if layer.byte_output:
                self.stands_for(old, new)
            else:
                replace_value(old, new)
                self.grids[new], self.replaced[old] = self.grids[old], new

    def writing_bytes(self, layer: Layer, results: list[ir.Value]) -> tuple[Layer, list[ir.Value]]:
        """With the activation that follows it, where it can take one. Also the tensors that it then writes."""
        step, ends = self.activations.get(results[0]), open_ends(layer, self.grids[results[0]])
        free = layer.byte_input and layer.can_activate
        if free and step and layer.clamp == NO_CLAMP and set(results[0].consumers()) <= set(step.nodes):
            layer, results = layer.activated(step.activation), list(step.outputs)
        elif len(ends) > free:  # an activation can do one end of a clamp
            return layer, results
        return into_codes(layer, [self.grids[value] for value in results]), results

    def encode_step(self, step: Step) -> None:
        if not any(value in self.only_codes for value in step.inputs):
            needed = step.outputs[0] not in self.as_bytes
            for node in step.nodes:
                node.doc_string = "its result is needed in float" if needed else "its input is in float"
        elif isinstance(step, Activate):
            self.encode_activation(step)
        elif isinstance(step, Gate):
            self.encode_gate(step)
        elif isinstance(step, Move):
            self.encode_move(step)

    def encode_activation(self, step: Activate) -> None:
        x, (result,) = self.codes(step.inputs[0]), step.outputs
        layer = into_codes(Layer.elementwise(x.grid, byte_input=True).activated(step.activation), [self.grids[result]])
        self.stands_for(result, self.build.layer(layer, [x.value], dimensions(result), step.nodes[-1].name)[0])

    def encode_gate(self, step: Gate) -> None:
        x, gates, (result,) = self.codes(step.inputs[0]), self.own_codes(step.inputs[1]), step.outputs
        table = step.formula(gates.grid.bias[0] + gates.grid.scale[0] * np.arange(TOP_CODE + 1))
        encode = self.grids[result].inverse()
        rows = [x.grid.scale * encode.scale, x.grid.bias * encode.scale, encode.bias]
        inputs = [x.value, gates.value, *(self.build.constant(array, np.float32) for array in (rows, table))]
        gated = new_value(dimensions(result), ir.DataType.UINT8)
        self.build.add(ir.Node(DOMAIN, CHANNEL_GATE, inputs, outputs=[gated], name=step.nodes[-1].name))
        self.stands_for(result, gated)

    def encode_move(self, step: Move) -> None:
        """Each channel takes its grid along."""
        (node,), parts = step.nodes, [self.codes(value) for value in step.inputs]
        if shuffle := Shuffle.of(node):  # the channels that become one need one grid
            parts = [self.requantized(parts[0], self.grids[step.outputs[0]].map(shuffle.spread))]
        outputs = [new_value(dimensions(value), ir.DataType.UINT8) for value in node.outputs]
        inputs = [*(part.value for part in parts), *node.inputs[len(parts) :]]
        name = BYTE_SHUFFLE if shuffle else node.op_type
        self.build.add(ir.Node(node.domain, name, inputs, node.attributes.values(), outputs=outputs, name=node.name))
        scales, biases = (
            step.sources([part.grid.scale for part in parts]),
            step.sources([part.grid.bias for part in parts]),
        )
        for old, new, scale, bias in zip(node.outputs, outputs, scales, biases, strict=True):
            self.stands_for(old, new, Affine(scale[:, 0], bias[:, 0]))
