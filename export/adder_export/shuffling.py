"""The PixelShuffle operator, which turns each pixel's channels into a block of pixels, and crops the result."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np
import onnx_ir as ir

from adder_export.graph import Builder, Dimension, new_value
from adder_export.layer import Array
from adder_export.operators import BYTE_SHUFFLE, DOMAIN, FLOAT_SHUFFLE


@dataclass(frozen=True)
class Shuffle:
    block: tuple[int, ...]
    crop: tuple[int, ...] = (0, 0, 0, 0)
    channels_outer: int = 0  # 1 if each output channel's values lie together in the input, as in PyTorch

    @classmethod
    def of(cls, node: ir.Node) -> Shuffle | None:
        if node.domain != DOMAIN or node.op_type not in (FLOAT_SHUFFLE, BYTE_SHUFFLE):
            return None
        block, crop, outer = (node.attributes[name].value for name in ("block", "crop", "channels_outer"))
        return cls(tuple(block), tuple(crop), outer)

    def apply(self, build: Builder, x: ir.Value, shape: Sequence[Dimension]) -> ir.Value:
        if self.block == (1, 1) and not any(self.crop):
            return x
        name, y = BYTE_SHUFFLE if x.dtype == ir.DataType.UINT8 else FLOAT_SHUFFLE, new_value(shape, x.dtype)
        build.add(ir.node(name, [x], asdict(self), domain=DOMAIN, outputs=[y]))
        return y

    def spread(self, by_output: Array) -> Array:
        """For each input channel, the value of the output channel that it goes to."""
        count = math.prod(self.block)
        return np.repeat(by_output, count) if self.channels_outer else np.tile(by_output, count)

    def sources(self, by_input: Array) -> Array:
        """As [output channels, pixels of a block]."""
        pixels = math.prod(self.block)
        return by_input.reshape(-1, pixels) if self.channels_outer else by_input.reshape(pixels, -1).T
