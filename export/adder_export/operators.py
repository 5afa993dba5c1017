"""The file format's one table of layer operators. Names, storage, bodies and the stored samples all derive from it.

docs/operators.md gives their meaning.
"""

import itertools
from dataclasses import dataclass
from enum import Enum

DOMAIN = "ai.adderctl"
OPSET = 18  # of the standard operators
# The operators that are no layers. Their nodes are stored as they stand, and `bodies.PLAIN` has their bodies.
QUANTIZE_PLANES = "QuantizePlanes"
FIT_FRAME = "FitFrame"
CHANNEL_GATE = "QChannelGate"
FLOAT_SHUFFLE, BYTE_SHUFFLE = "PixelShuffle", "QPixelShuffle"

RESIDUAL_ROWS = ("a_weight", "b_weight")
WINDOW_ATTRIBUTES = ("kernel_shape", "strides", "dilations", "pads")
NARROWING_ATTRIBUTES = ("bits", "input_offset", "input_multiplier")
CURVE_DEGREE = 6


class Kind(Enum):
    """What a layer does with a window. The value is its operators' base name."""

    ADDER = "AdderConv"
    DENSE = "DenseConv"
    MAX = "WindowMax"
    MEAN = "ImageMean"

    @property
    def has_weights(self) -> bool:
        return self in (Kind.ADDER, Kind.DENSE)


class Ending(Enum):
    """What a layer does after its sum, beyond scale, bias and residuals. The value is its operators' suffix."""

    PLAIN = ""
    BRANCH = "WithBranch"
    SLOPES = "WithSlopes"
    CURVE = "WithCurve"
    CEILING = "WithCeiling"

    @property
    def activates(self) -> bool:
        return self in (Ending.SLOPES, Ending.CURVE, Ending.CEILING)

    @property
    def rows(self) -> tuple[str, ...]:
        """Its scale and bias among the coefficients: of the branch, or from the activation to the output's grid."""
        return () if self in (Ending.PLAIN, Ending.CEILING) else ("second_scale", "second_bias")


@dataclass(frozen=True)
class Operator:
    kind: Kind
    byte_input: bool
    byte_output: bool
    ending: Ending
    level_weights: bool  # each weight is the index of one of two or four levels

    @property
    def exists(self) -> bool:
        if self.ending.activates and not (self.kind.has_weights and self.byte_input and self.byte_output):
            return False
        return not self.level_weights or (self.kind is Kind.ADDER and self.byte_input)

    @property
    def name(self) -> str:
        change = "" if self.byte_input == self.byte_output else "ToBytes" if self.byte_output else "ToFloat"
        return "Q" * self.byte_input + "Level" * self.level_weights + self.kind.value + change + self.ending.value

    @property
    def constants(self) -> tuple[str, ...]:
        """The inputs after X, A and B."""
        wanted = {
            "padding": self.kind is not Kind.MEAN,
            "W": self.kind.has_weights,
            "activation": self.ending.activates,
        }
        return ("coefficients", *(name for name, applies in wanted.items() if applies))

    @property
    def rows(self) -> tuple[str, ...]:
        """Of the coefficients."""
        return ("scale", "bias", *RESIDUAL_ROWS, *self.ending.rows)

    @property
    def attributes(self) -> tuple[str, ...]:
        """Every node has all of them: a function's defaults never reach a kernel."""
        adder = self.kind is Kind.ADDER
        wanted = {
            WINDOW_ATTRIBUTES: self.kind is not Kind.MEAN,
            ("group",): self.kind.has_weights,
            NARROWING_ATTRIBUTES: adder and self.byte_input,
            ("levels",): self.level_weights,
            ("input_relu",): adder and not self.byte_input,
            ("min", "max"): not self.byte_output,
        }
        return tuple(name for names, applies in wanted.items() if applies for name in names)

    @property
    def outputs(self) -> tuple[str, ...]:
        return ("Y", "Z") if self.ending is Ending.BRANCH else ("Y",)


_EITHER = (False, True)
OPERATORS = {
    operator.name: operator
    for operator in itertools.starmap(Operator, itertools.product(Kind, _EITHER, _EITHER, Ending, _EITHER))
    if operator.exists
}
