"""The constants of one fused layer, as the rewrites see them. docs/operators.md gives their meaning."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from adder_export.operators import RESIDUAL_ROWS, Ending, Kind, Operator
from adder_runtime.levels import WEIGHT_LEVELS, Levels

Array = NDArray[Any]

NO_CLAMP = (-math.inf, math.inf)
MAX_RESIDUALS = len(RESIDUAL_ROWS)


def index_bits(levels: Sequence[int]) -> int:
    return len(levels) // 2


@dataclass(frozen=True)
class Affine:
    """`scale * x + bias` by channel, in float64, so that folding a large constant loses nothing."""

    scale: Array
    bias: Array

    @classmethod
    def of(cls, channels: int, scale: ArrayLike = 1.0, bias: ArrayLike = 0.0) -> Affine:
        return cls(np.full(channels, scale, np.float64), np.full(channels, bias, np.float64))

    @property
    def is_identity(self) -> bool:
        return bool((self.scale == 1).all() and not self.bias.any())

    def then(self, outer: Affine) -> Affine:
        return Affine(outer.scale * self.scale, outer.scale * self.bias + outer.bias)

    def inverse(self) -> Affine:
        return Affine(1 / self.scale, -self.bias / self.scale)

    def map(self, rearrange: Callable[[Array], Array]) -> Affine:
        return Affine(rearrange(self.scale), rearrange(self.bias))

    def take(self, channels: Array) -> Affine:
        return Affine(self.scale[channels], self.bias[channels])

    def is_close_to(self, other: Affine) -> bool:
        """To within the rounding of float64, and far below a step."""
        return bool((np.abs([self.scale - other.scale, self.bias - other.bias]) <= 1e-6 * np.abs(other.scale)).all())


@dataclass(frozen=True)
class Activation:
    """What a layer on bytes can apply after its residuals. `values` are slopes below zero, a curve or ceilings."""

    ending: Ending
    values: Array
    after: Affine | None = None
    name: str = ""

    def __call__(self, v: Array) -> Array:
        """Channels last, and without `after`."""
        if self.ending is Ending.SLOPES:
            return np.where(v < 0, self.values * v, v)
        if self.ending is Ending.CEILING:
            return np.minimum(v, self.values)
        limit, *coefficients = self.values
        bend = np.polynomial.polynomial.polyval(np.minimum(np.abs(v), limit), [0, *coefficients])
        return np.asarray(bend + np.maximum(v, 0))

    @property
    def floor(self) -> float:
        return float(self(np.linspace(-self.values[0], 0)).min()) if self.ending is Ending.CURVE else -math.inf


@dataclass(frozen=True)
class Window:
    kernel_shape: tuple[int, ...] = (1, 1)
    strides: tuple[int, ...] = (1, 1)
    dilations: tuple[int, ...] = (1, 1)
    pads: tuple[int, ...] = (0, 0, 0, 0)


@dataclass(frozen=True)
class Narrowing:
    """From 8-bit input codes to the grid of a layer's weights. The default changes nothing."""

    bits: int = 8
    input_offset: int = 0
    input_multiplier: int = 2**15 - 1


@dataclass(frozen=True)
class Layer:
    """`clamp(output(sum) + residual_weights . residuals)`, and `branch(sum)` as a second output if there is one."""

    kind: Kind
    output: Affine
    weights: Array | None = None  # [outputs, rows, columns, inputs of a group]
    window: Window = Window()
    group: int = 1
    padding: Array | None = None  # by input channel; None is the value that adds nothing
    residual_weights: tuple[Array, ...] = ()
    branch: Affine | None = None
    clamp: tuple[float, float] = NO_CLAMP
    activation: Activation | None = None  # in place of the clamp
    input_relu: bool = False
    byte_input: bool = False
    byte_output: bool = False
    narrowing: Narrowing = Narrowing()
    trained_levels: Levels | None = None  # those that a float layer was fine-tuned on
    expected: Affine | None = None  # a float layer's deviation and mean before its clamp, as batch norm implies
    # For people. They are stored as JSON in the node's doc string, so no number may depend on them.
    notes: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def elementwise(cls, output: Affine, **changes: Any) -> Layer:
        """A layer whose sum is its input: a depthwise 1x1 convolution with weights of 1."""
        channels = len(output.scale)
        weights = np.ones((channels, 1, 1, 1), np.int8 if changes.get("byte_input") else np.float32)
        return cls(Kind.DENSE, output, weights, group=channels, **changes)

    @property
    def out_channels(self) -> int:
        return len(self.output.scale)

    @property
    def in_channels(self) -> int:
        return self.out_channels if self.weights is None else self.weights.shape[3] * self.group

    @property
    def depth(self) -> int:
        """The weights in one sum."""
        return 0 if self.weights is None else self.weights[0].size

    @property
    def is_average(self) -> bool:
        """A depthwise convolution whose weights are all the same."""
        if (
            self.kind is not Kind.DENSE
            or self.weights is None
            or not self.group == self.in_channels == self.out_channels
        ):
            return False
        return bool((self.weights == 1).all())

    @property
    def is_elementwise(self) -> bool:
        return self.window == Window() and self.is_average

    @property
    def only_scales(self) -> bool:
        """And shifts, keeping the order of values. On codes that is no work: only their grid changes."""
        bare = self.clamp == NO_CLAMP and not (self.residual_weights or self.branch or self.byte_input)
        return bare and self.is_elementwise and bool((self.output.scale > 0).all())

    @property
    def can_activate(self) -> bool:
        """Once it is on bytes."""
        return self.kind.has_weights and not self.branch

    @property
    def has_learned_weights(self) -> bool:
        return self.weights is not None and not self.is_average

    @property
    def fused(self) -> tuple[str, ...]:
        return tuple(self.notes.get("fused", ()))

    @functools.cached_property
    def weight_levels(self) -> tuple[int, ...]:
        """Two or four codes that include all of a quantized adder layer's weights, or none if it has more."""
        if self.kind is not Kind.ADDER or not self.byte_input or self.weights is None:
            return ()
        used = np.flatnonzero(np.bincount(self.weights.ravel())).tolist()
        size = 2 if len(used) <= 2 else WEIGHT_LEVELS
        return tuple(used + used[-1:] * (size - len(used))) if len(used) <= size else ()

    @property
    def weight_bits(self) -> int:
        """That each weight takes in the file."""
        if not self.byte_input:
            return 32
        return index_bits(self.weight_levels) or self.narrowing.bits

    @property
    def operator(self) -> Operator:
        ending = self.activation.ending if self.activation else Ending.BRANCH if self.branch else Ending.PLAIN
        return Operator(self.kind, self.byte_input, self.byte_output, ending, bool(self.weight_levels))

    def activated(self, activation: Activation) -> Layer:
        return replace(self, activation=activation).noting(fused=[*self.fused, activation.name])

    def noting(self, **notes: Any) -> Layer:
        return replace(self, notes=self.notes | notes)
