"""Runs the float model on sample inputs, for the range of each tensor and a fair sample of each layer's inputs."""

import copy
import hashlib
import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from adder_export.expectations import implied_range
from adder_export.graph import is_standard, layer_of, layers, operands
from adder_export.grids import TOP_CODE, Range
from adder_export.layer import NO_CLAMP, Affine, Array, Layer
from adder_export.running import open_session, run, run_layer
from adder_export.steps import Activate, Move, find_steps
from adder_runtime.errors import InputError
from adder_runtime.levels import usual_reach
from adder_runtime.metadata import ModelInfo

Batch = Array | Sequence[Array] | Mapping[str, Array]

KEPT_BYTES = 256 << 20  # of layer inputs, for fitting; ranges come from every sample that is not held out
CHECK_BYTES = 128 << 20  # of model inputs, for comparing the result with the float model
HELD_OUT_OF = 8  # one sample of every so many sets no range, and is only for that comparison
NEVER_HELD_OUT = 16  # of the first samples, since so few are all needed
# How far the samples' spread may be from that of the training data, as a factor. Ranges can be widened for dim
# samples, but a search for fewer than 8 bits would go by them.
USABLE_SPREAD = (0.3, 3.3)
TYPICAL_SPREAD = (0.6, 1.7)
TYPICAL_COUNT = 3
WORTH_CUTTING = 1.5  # times the usual reach


class Reservoir[Item]:
    """A uniform sample, of limited size, of all that it is offered. Its order is random too."""

    def __init__(self, limit: int) -> None:
        self.room, self.random = limit, np.random.default_rng(0)
        self.heap: list[tuple[float, int, Item]] = []

    def offer(self, item: Item, size: int) -> None:
        heapq.heappush(self.heap, (self.random.random(), size, item))
        self.room -= size
        while self.room < 0 and len(self.heap) > 1:
            self.room += heapq.heappop(self.heap)[1]

    def items(self) -> list[Item]:
        return [item for _, _, item in sorted(self.heap, key=lambda entry: entry[0])]


class Calibration:
    """`checks` are model inputs that set no range, if there are enough samples to spare any: `held_out` says."""

    def __init__(self, model: ir.Model, batches: Iterable[Batch]) -> None:
        graph = self.graph = model.graph
        self.ranges: dict[ir.Value, Range] = {}
        self.rare_peaks = 0  # of the samples that `ranges` do not cover
        self._peaks: dict[ir.Value, dict[int, float]] = defaultdict(dict)  # by the sample's number
        self._reaches: dict[ir.Value, float] = {}
        self.output_pixels: dict[ir.Node, int] = {}  # of one sample
        self.pixel_grids: dict[ir.Value, Affine] = {}  # of pictures, whose values were bytes to begin with
        self._sampled = {node: operands(node)[0] for node, layer in layers(graph) if layer.has_learned_weights}
        share = KEPT_BYTES // len(set(self._sampled.values()))
        self._samples = {value: Reservoir[Array](share) for value in self._sampled.values()}
        touched = [value for node, _ in layers(graph) for value in (*operands(node), *node.outputs)]
        self.steps = find_steps(graph)
        touched += [value for step in self.steps.values() for value in (*step.inputs, *step.outputs)]
        watched = [value for value in dict.fromkeys(touched) if value.dtype != ir.DataType.UINT8]
        session = open_session(model, watched)

        self.offered = self.count = 0  # with copies, and without
        self._output_totals = np.zeros((len(graph.outputs), 3))
        spared, first = Reservoir[list[Array]](CHECK_BYTES), []
        for inputs, is_spared in self._distinct(_samples(batches, [value.name or "" for value in graph.inputs])):
            if is_spared:
                spared.offer(inputs, sum(part.nbytes for part in inputs))
                continue
            if self.count <= NEVER_HELD_OUT:
                first.append(inputs)
            arrays = run(session, inputs)
            for totals, array in zip(self._output_totals, arrays, strict=False):
                values = array[np.isfinite(array)].astype(np.float64)
                totals += np.array([len(values), values.sum(), values @ values])
            for value, array in zip(watched, arrays[len(graph.outputs) :], strict=True):
                self._see(value, array)
        if not self.count:
            raise InputError("quantization needs at least one calibration sample")
        self.held_out = len(spared.items())
        self.checks = spared.items() or first

        self.spread = self._spread()
        if not USABLE_SPREAD[0] <= self.spread <= USABLE_SPREAD[1]:
            raise InputError(self._complaint())
        self._seen, self._info = dict(self.ranges), ModelInfo.from_props(model.metadata_props)
        self._widen()

    def without_rare_peaks(self) -> Iterator[Calibration]:
        """The same with ranges for the usual samples, if a few others go far beyond those."""
        reaches = {value: usual_reach(list(peaks.values())) for value, peaks in self._peaks.items()}
        rare = {number for value, peaks in self._peaks.items() for number in peaks if peaks[number] > reaches[value]}
        if any(max(peaks.values()) > WORTH_CUTTING * reaches[value] for value, peaks in self._peaks.items()):
            usual = copy.copy(self)
            usual.rare_peaks, usual._reaches, usual.pixel_grids = len(rare), reaches, {}
            usual.ranges = {
                value: Range(*np.clip([seen.low, seen.high], -reaches[value], reaches[value]))
                for value, seen in self._seen.items()
            }
            usual._widen()
            yield usual

    def _distinct(self, samples: Iterable[list[Array]]) -> Iterator[tuple[list[Array], bool]]:
        """Each new sample, and whether it is held out. That place varies, since classes may take turns."""
        random, digests, spared = np.random.default_rng(0), set(), -1
        for inputs in samples:
            self.offered += 1
            digests.add(hashlib.sha256(b"".join(part.tobytes() for part in inputs)).digest())
            if len(digests) > self.count:
                if self.count >= NEVER_HELD_OUT and not self.count % HELD_OUT_OF:
                    spared = self.count + int(random.integers(HELD_OUT_OF))
                self.count += 1
                yield inputs, self.count - 1 == spared

    @property
    def is_typical(self) -> bool:
        """Whether averages over the samples can stand for those over real data."""
        return self.count >= TYPICAL_COUNT and TYPICAL_SPREAD[0] <= self.spread <= TYPICAL_SPREAD[1]

    def output_deviations(self) -> Array:
        """For an output that never varied, its size."""
        mean, square = self._output_totals[:, 1:].T / np.maximum(self._output_totals[:, 0], 1)
        variance = square - mean**2
        deviations: Array = np.sqrt(np.where(variance > 1e-12 * square, variance, np.where(square > 0, square, 1)))
        return deviations

    def require_typical_spread(self) -> None:
        if not TYPICAL_SPREAD[0] <= self.spread <= TYPICAL_SPREAD[1]:
            raise InputError(self._complaint())

    def _complaint(self) -> str:
        return (
            f"the calibration samples vary {self.spread:.2g} times as much as the data that the model was trained on: "
            "give typical samples, normalised as in training"
        )

    def _see(self, value: ir.Value, array: Array) -> None:
        if not array.size:
            return
        seen = Range.of(array)
        if not (np.isfinite(seen.low).all() and np.isfinite(seen.high).all()):
            raise InputError("the calibration samples give NaN or infinity inside the model")
        self.ranges[value] = seen | self.ranges.get(value, seen)
        self._peaks[value][self.count] = float(max(seen.high.max(), -seen.low.min()))
        if (source := value.producer()) is not None:
            self.output_pixels[source] = array.size // array.shape[-1]
        if value in self._samples:
            self._samples[value].offer(array, array.nbytes)

    def inputs_of(self, node: ir.Node) -> Array:
        """The kept samples, of one size."""
        parts = self._samples[self._sampled[node]].items()
        if not parts:
            raise InputError(f"no calibration sample reaches the layer {node.name}")
        if reach := self._reaches.get(self._sampled[node]):
            parts = [part for part in parts if np.abs(part).max() <= reach] or parts
        return np.concatenate([part for part in parts if part.shape[1:] == parts[0].shape[1:]])

    def _spread(self) -> float:
        """The deviation after the first batch norm, as a multiple of what it is on the training data."""
        for node, layer in layers(self.graph):
            if layer.expected and node in self._sampled and not layer.residual_weights and layer.expected.scale.any():
                x, window = self.inputs_of(node), layer.window
                if min(x.shape[1:3]) >= 4 * max(window.kernel_shape) * max(window.dilations):
                    window = replace(window, pads=(0, 0, 0, 0))  # a dark picture's edge would pass for contrast
                values = run_layer(replace(layer, window=window, clamp=NO_CLAMP, branch=None), x)
                alive = layer.expected.scale > 0.01 * layer.expected.scale.max()
                if len(values) >= 16:
                    return float(np.median(values.std(0)[alive] / layer.expected.scale[alive]))
        return 1.0

    def _widen(self) -> None:
        """Real data goes beyond what few samples, or dim ones, show."""
        for value, seen in self.ranges.items():
            layer, step = _source_layer(value), self.steps.get(value.producer())  # type: ignore[arg-type]
            if pixels := self._pixel_range(value, layer, self._info):
                self.ranges[value] = both = seen | pixels
                if (both.span < 1.001 * pixels.span).all():
                    grid = Affine(pixels.span / TOP_CODE, pixels.low)
                    self.pixel_grids[value] = layer.output if layer else grid
                continue
            if isinstance(step, Activate):
                implied = implied_range(_source_layer(step.inputs[0]), step.activation)
            else:
                implied = implied_range(layer)
            margin = min(2 / self.count, 0.25) if implied else min(2 / self.count, 1) + max(0.9 / self.spread - 1, 0)
            slack = margin * seen.span
            guess = Range(*np.clip([seen.low - slack, seen.high + slack], *(layer.clamp if layer else NO_CLAMP)))
            self.ranges[value] = seen.widened_to(guess | (implied or seen))
        for node in self.graph:
            self._carry_range(node)

    def _carry_range(self, node: ir.Node) -> None:
        """Where codes pass unchanged, one grid must suit both sides."""
        layer, step = layer_of(node), self.steps.get(node)
        if layer and layer.only_scales and (seen := self.ranges.get(operands(node)[0])):
            self.ranges[node.outputs[0]] = seen.then(layer.output)
        elif isinstance(step, Move) and all(value in self.ranges for value in step.inputs):
            parts = [self.ranges[value] for value in step.inputs]
            lows, highs = step.sources([part.low for part in parts]), step.sources([part.high for part in parts])
            for value, low, high in zip(step.outputs, lows, highs, strict=True):
                self.ranges[value] = Range(low.min(1), high.max(1))

    def _pixel_range(self, value: ir.Value, layer: Layer | None, info: ModelInfo) -> Range | None:
        """From black to white, if `value` is the picture."""
        if layer and layer.byte_input:
            return Range.of(layer.output.bias + np.outer([0, TOP_CODE], layer.output.scale))
        source, seen = value.producer(), self.ranges[value]
        if not (info.preprocess and source and is_standard(source, "Transpose")):
            return None
        if source.inputs[0] is not self.graph.inputs[0] or len(seen.low) != info.preprocess.channels:
            return None
        pixels = Range.of(np.subtract.outer([0, 1], info.preprocess.mean) / info.preprocess.std)
        if seen.span.max() > 10 * pixels.span.max():
            raise InputError(
                f"the calibration samples reach {seen.high.max():.3g}, where a white pixel is {pixels.high.max():.3g}: "
                "normalise them as in training"
            )
        return pixels


def _source_layer(value: ir.Value) -> Layer | None:
    return layer_of(value.producer()) if value.index() == 0 else None


def _samples(batches: Iterable[Batch], names: list[str]) -> Iterator[list[Array]]:
    """Each as a batch of one."""
    for batch in batches:
        if isinstance(batch, Mapping):
            if missing := [name for name in names if name not in batch]:
                raise InputError(f"a calibration batch lacks the model's input {missing[0]!r}")
            batch = [batch[name] for name in names]
        arrays = [np.asarray(part) for part in (batch if isinstance(batch, list | tuple) else [batch])]
        if not arrays or not arrays[0].ndim:
            raise InputError("a calibration batch is an array of samples, or a tuple with one for each model input")
        size = len(arrays[0])
        for row in range(size):
            yield [np.array(x[row : row + 1] if x.shape[:1] == (size,) else x) for x in arrays]
