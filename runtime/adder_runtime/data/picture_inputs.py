"""How a model takes pictures, as its file declares it, whoever wrote that file."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adder_runtime.errors import InputError
from adder_runtime.preprocess import Pixels, Preprocess
from adder_runtime.signature import Runnable


@dataclass(frozen=True)
class PictureInput:
    """None is whatever the file leaves free. A model that takes `raw` pixels normalises them itself."""

    channels: int | None
    height: int | None
    width: int | None
    raw: bool

    @classmethod
    def of(cls, model: Runnable) -> PictureInput:
        if len(model.inputs) != 1 or len(shape := model.inputs[0].shape) not in (1, 4):  # 1: a checkpoint's batch
            raise InputError(f"{model.path} takes no pictures, but {'; '.join(map(str, model.inputs))}")
        last = model.info.input_format == "uint8-nhwc" or takes_channels_last(shape)
        channels, height, width = (shape[3], *shape[1:3]) if last else (*shape[1:], None, None, None)[:3]
        return cls(channels, height, width, raw=model.inputs[0].dtype == np.uint8)

    @property
    def size(self) -> tuple[int, int] | None:
        return (self.height, self.width) if self.height and self.width else None

    @property
    def runs_at_any_size(self) -> bool:
        """A file that takes frames leaves their channels free too, and resizes them to the network's one size."""
        return self.size is None and not (self.raw and self.channels is None)

    def accepts(self, preprocess: Preprocess) -> bool:
        pairs = zip((self.channels, self.height, self.width), (preprocess.channels, *preprocess.size), strict=True)
        return all(declared in (None, given) for declared, given in pairs)


def preprocess_of(model: Runnable) -> Preprocess:
    if model.info.preprocess is None:
        raise InputError(
            f"{model.path} does not say how to prepare pictures for it: give --preprocess, or --mean and --std"
        )
    return model.info.preprocess


def takes_channels_last(shape: tuple[int | None, ...]) -> bool:
    return len(shape) == 4 and shape[3] in (1, 3) and shape[1] not in (1, 3)


def picture_input(pixels: Pixels, model: Runnable) -> NDArray[Any]:
    """Fitted uint8 NHWC pictures in the model's type and order of axes."""
    if len(model.inputs) != 1:
        raise InputError(f"{model.path} takes {len(model.inputs)} inputs, so it needs an .npz file with each of them")
    spec, last = model.inputs[0], takes_channels_last(model.inputs[0].shape)
    if model.info.input_format == "uint8-nhwc":
        return model.info.to_input(pixels)
    if spec.dtype == np.uint8:
        return np.ascontiguousarray(pixels if last else pixels.transpose(0, 3, 1, 2))
    if spec.dtype is None or spec.dtype.kind != "f":
        raise InputError(f"{model.path} does not take pictures, but {spec}")
    planes = model.info.to_input(pixels)
    return np.ascontiguousarray(planes.transpose(0, 2, 3, 1) if last else planes, spec.dtype)
