"""Runs the float model on sample inputs, and measures integer layers against it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir
import onnxruntime

from adder_export import storage
from adder_export.graph import Builder, element_type, layers, new_value, operands
from adder_export.grids import TOP_CODE, Range, moved_inputs, moves_codes, to_codes
from adder_export.integer_layers import integer_sums, narrowing_for
from adder_export.layer import Affine, Array, Kind, Layer, Narrowing
from adder_runtime.errors import InputError
from adder_runtime.levels import search_range
from adder_runtime.library import library_path

Batch = Array | Sequence[Array]

KEPT_BYTES = 256 << 20  # of layer inputs, for fitting; ranges come from every sample
CHECK_BYTES = 256 << 20  # of model inputs, for comparing the result with the float model
SEARCH_VALUES = 1 << 19  # of a layer's output, for each trial of the range search


def open_session(model: ir.Model) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.enable_cpu_mem_arena = False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # numpy needs the cores in between
    options.register_custom_ops_library(library_path())
    return onnxruntime.InferenceSession(storage.serialize(model, fallback=False), options)


def run(session: onnxruntime.InferenceSession, inputs: Sequence[Array]) -> list[Array]:
    names = [spec.name for spec in session.get_inputs()]
    try:
        outputs: list[Array] = session.run(None, dict(zip(names, inputs, strict=True)))
    except Exception as error:  # ONNX Runtime's exceptions share no base class
        raise InputError(f"a calibration batch does not fit the model: {error}") from error
    return outputs


class Calibration:
    """The range of every tensor that a layer reads or writes, and the first samples of those that weights read."""

    def __init__(self, model: ir.Model, batches: Iterable[Batch]) -> None:
        graph = model.graph
        self.ranges: dict[ir.Value, Range] = {}
        self.samples: dict[ir.Value, list[Array]] = {
            operands(node)[0]: [] for node, layer in layers(graph) if layer.has_learned_weights
        }
        self._sampled = {node: operands(node)[0] for node, _ in layers(graph)}
        self.checks: list[tuple[list[Array], list[Array]]] = []  # the model's inputs and outputs
        self.count = 0
        touched = [value for node, _ in layers(graph) for value in (*operands(node), *node.outputs)]
        touched += [value for node in graph if moves_codes(node) for value in (*moved_inputs(node), *node.outputs)]
        watched = [value for value in dict.fromkeys(touched) if value.dtype == ir.DataType.FLOAT]
        self._run(self._watching(model, watched), watched, batches)
        if not self.count:
            raise InputError("quantization needs at least one calibration sample")

    @staticmethod
    def _watching(model: ir.Model, watched: list[ir.Value]) -> onnxruntime.InferenceSession:
        graph, own = model.graph, len(model.graph.outputs)
        copies = [Builder(graph).op("Identity", value) for value in watched]
        graph.outputs.extend(copies)
        try:
            return open_session(model)
        finally:
            while len(graph.outputs) > own:
                graph.outputs.pop()
            graph.remove([node for value in copies if (node := value.producer())], safe=True)

    def _run(self, session: onnxruntime.InferenceSession, watched: list[ir.Value], batches: Iterable[Batch]) -> None:
        own = len(session.get_outputs()) - len(watched)
        kept = checked = 0
        step = 1  # samples at a time: all of a large network's tensors at once take much memory
        for batch in batches:
            arrays = [np.asarray(part) for part in (batch if isinstance(batch, list | tuple) else [batch])]
            size, start = len(arrays[0]), 0
            while start < size:
                inputs = [part[start : start + step] if part.shape[:1] == (size,) else part for part in arrays]
                outputs = run(session, inputs)
                for value, array in zip(watched, outputs[own:], strict=True):
                    self._see(value, array)
                    if value in self.samples and kept < KEPT_BYTES:
                        self.samples[value].append(array)
                total = sum(array.nbytes for array in outputs)
                kept += total
                if checked < CHECK_BYTES:
                    self.checks.append(([part.copy() for part in inputs], outputs[:own]))
                    checked += sum(array.nbytes for array in (*inputs, *outputs[:own]))
                self.count += len(inputs[0])
                start += step
                step = max(1, KEPT_BYTES // 8 * len(inputs[0]) // total)

    def _see(self, value: ir.Value, array: Array) -> None:
        seen = Range.of(array)
        if not np.isfinite([seen.low, seen.high]).all():
            raise InputError("the calibration samples give NaN or infinity inside the model")
        self.ranges[value] = seen | self.ranges.get(value, seen)

    def inputs_of(self, node: ir.Node) -> Array:
        """The kept samples of the first size met."""
        parts = self.samples[self._sampled[node]]
        return np.concatenate([part for part in parts if part.shape[1:] == parts[0].shape[1:]])


def run_layer(layer: Layer, x: Array) -> Array:
    """Its output, as [pixels, channels]."""
    source = new_value(x.shape, element_type(layer.byte_input))
    source.name = "x"
    graph = ir.Graph([source], [], nodes=[], name="layer")
    graph.outputs.extend(Builder(graph).layer(layer, [source], None))
    return run(open_session(ir.Model(graph, ir_version=storage.IR_VERSION)), [x])[0].reshape(-1, layer.out_channels)


def _energy(values: Array) -> Array:
    """The sum of squares, by channel."""
    sums: Array = np.einsum("pc,pc->c", values, values).astype(np.float64)
    return sums


@dataclass(frozen=True)
class Fit:
    sums: Layer
    error: float  # root mean square, as a share of the layer's own variation


class LayerFitter:
    """Fits one layer's integer form to what the float layer makes of the same inputs."""

    def __init__(self, layer: Layer, x: Array, grid: Affine) -> None:
        self.layer, self.grid = layer, grid
        self.codes = to_codes(x, Affine(grid.scale.astype(np.float32), grid.bias.astype(np.float32)))
        bare = Layer(layer.kind, Affine.of(layer.out_channels), layer.weights, layer.window, layer.group)
        self.target = run_layer(replace(bare, input_relu=layer.input_relu), x)

    def fit(self, bits: int) -> Fit:
        if (trained := self.layer.trained_levels) and trained.bits == bits:
            first, last = ((end - self.grid.bias[0]) / self.grid.scale[0] for end in (trained.low, trained.high))
            offset = int(np.clip(round(first), 0, TOP_CODE))
            # The layers after it were trained on its errors, so nothing is corrected.
            return self._measure(narrowing_for(bits, offset, offset + last - first), len(self.codes), correct=False)
        narrow = bits < 8 and self.layer.kind is Kind.ADDER
        return self._measure(self._search(bits) if narrow else Narrowing(), len(self.codes))

    def _measure(self, narrowing: Narrowing, count: int, correct: bool = True) -> Fit:
        sums = integer_sums(self.layer, self.grid, narrowing)
        estimate = run_layer(sums, self.codes[:count])
        target = self.target[: len(estimate)]
        # Rounding and clipping shift each channel's mean and shrink its spread; both are free to undo.
        means = [array.mean(0, dtype=np.float64) for array in (estimate, target)]
        estimate, target = estimate - means[0].astype(np.float32), target - means[1].astype(np.float32)
        own, wanted = _energy(estimate), _energy(target)
        enough = correct and len(target) >= 64  # fewer values would fit noise
        gain = np.sqrt(np.divide(wanted, own, out=np.ones_like(own), where=own > 0)).clip(0.5, 2)
        if not enough or narrowing == Narrowing():
            gain = np.ones_like(gain)
        if enough:
            sums = replace(sums, output=sums.output.then(Affine(gain, means[1] - gain * means[0])))
        weight = self.layer.output.scale**2
        missed, variation = weight @ _energy(gain.astype(np.float32) * estimate - target), weight @ wanted
        return Fit(sums, float(np.sqrt(missed / variation)) if variation > 0 else 0.0)

    def _search(self, bits: int) -> Narrowing:
        count = max(1, SEARCH_VALUES * len(self.codes) // self.target.size)
        rest = float(np.median(to_codes(np.zeros(1), self.grid)))
        pads = any(self.layer.window.pads)

        def candidate(below: float, above: float) -> Narrowing:
            first, last = rest * (1 - below), rest + (TOP_CODE - rest) * above
            step = max((last - first) / (2**bits - 1), 1)
            if pads:  # zero stays on a level
                first = rest - step * min(round((rest - first) / step), rest // step)
            return narrowing_for(bits, round(first), round(first) + step * (2**bits - 1))

        return candidate(*search_range(lambda *ends: self._measure(candidate(*ends), count).error, rest > 0))
