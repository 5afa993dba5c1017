"""The constants of one fused layer, as the rewrites see them. docs/operators.md gives their meaning."""

import functools
import math
from collections.abc import Sequence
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
    def of(cls, channels: int, scale: ArrayLike = 1.0, bias: ArrayLike = 0.0) -> "Affine":
        return cls(np.full(channels, scale, np.float64), np.full(channels, bias, np.float64))

    @property
    def is_identity(self) -> bool:
        return bool((self.scale == 1).all() and not self.bias.any())

    def then(self, outer: "Affine") -> "Affine":
        return Affine(outer.scale * self.scale, outer.scale * self.bias + outer.bias)

    def inverse(self) -> "Affine":
        return Affine(1 / self.scale, -self.bias / self.scale)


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
    input_relu: bool = False
    byte_input: bool = False
    byte_output: bool = False
    narrowing: Narrowing = Narrowing()
    trained_levels: Levels | None = None  # those that a float layer was fine-tuned on
    expected: Affine | None = None  # a float layer's deviation and mean before its clamp, as batch norm implies
    # For people. They are stored as JSON in the node's doc string, so no number may depend on them.
    notes: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def elementwise(cls, output: Affine, **changes: Any) -> "Layer":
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
        ending = Ending.BRANCH if self.branch else Ending.PLAIN
        return Operator(self.kind, self.byte_input, self.byte_output, ending, bool(self.weight_levels))

    def noting(self, **notes: Any) -> "Layer":
        return replace(self, notes=self.notes | notes)
