"""Made-up inputs of the shape that a model takes, for timing and self-checks."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adder_runtime.data.picture_inputs import PictureInput, takes_channels_last
from adder_runtime.devices.protocol import MAX_MESSAGE_BYTES
from adder_runtime.errors import InputError
from adder_runtime.preprocess import Pixels
from adder_runtime.signature import Arrays, Runnable, TensorSpec

Size = tuple[int, int]


def resizes_frames(model: Runnable) -> bool:
    """Whether the file crops and resizes frames itself, which shows in its taking any number of channels."""
    return model.info.input_format == "uint8-nhwc" and model.inputs[0].shape[3:] == (None,)


def runs_at_any_size(model: Runnable) -> bool:
    """Whether the network itself takes pictures of any height or width."""
    return [len(spec.shape) for spec in model.inputs] == [4] and PictureInput.of(model).runs_at_any_size


def sample_frame(size: Size) -> Pixels:
    return np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)


def batch_of(model: Runnable, samples: Arrays, batch: int, start: int = 0) -> Arrays:
    """`batch` of `samples`, which repeat if they are too few."""
    _require_batch(model, batch)
    return model.take_samples(samples, (start + np.arange(batch)) % (model.count_samples(samples) or 1))


def sample_inputs(model: Runnable, batch: int, size: Size | None = None, seed: int = 0) -> list[NDArray[Any]]:
    """Random pictures if the model says how to prepare them, and else noise. `size` fills a free height and width."""
    if not model.inputs:
        raise InputError(f"{model.path} has no inputs")
    _require_batch(model, batch)
    if size and not any(len(spec.shape) == 4 for spec in model.inputs):
        raise InputError(f"--size is for pictures, but {model.path} takes {'; '.join(map(str, model.inputs))}")
    random, preprocess = np.random.default_rng(seed), model.info.preprocess
    inputs: list[NDArray[Any]] = []
    for spec in model.inputs:
        if spec.dtype is None:
            raise InputError(f"the input {spec.name} of {model.path} is no tensor of numbers, so none can be made up")
        shape = _shape(model, spec, batch, size)
        if spec.dtype.itemsize * math.prod(shape) > MAX_MESSAGE_BYTES:
            raise InputError(f"an input of shape {shape} is over the limit of 1 GiB: use a smaller batch or size")
        if spec.dtype == np.uint8:
            inputs.append(random.integers(0, 256, shape, np.uint8))
        elif preprocess and spec.dtype == np.float32 and len(shape) == 4 and shape[1] == preprocess.channels:
            inputs.append(preprocess.normalize(random.integers(0, 256, (shape[0], *shape[2:], shape[1]), np.uint8)))
        else:  # zero is the one integer that is always a valid index
            inputs.append(np.asarray(random.standard_normal(shape) * (spec.dtype.kind == "f"), spec.dtype))
    return inputs


def _require_batch(model: Runnable, batch: int) -> None:
    if model.fixed_batch not in (None, batch):
        raise InputError(f"{model.path} takes only batches of {model.fixed_batch}, not {batch}")


def _shape(model: Runnable, spec: TensorSpec, batch: int, size: Size | None) -> list[int]:
    shape = [batch, *spec.shape[1:]] if model.holds_samples(spec) else list(spec.shape)
    preprocess = model.info.preprocess
    if len(shape) == 4:
        channels_last = model.info.input_format == "uint8-nhwc" or takes_channels_last(spec.shape)
        first, channels = (1, 3) if channels_last else (2, 1)
        sides = shape[first : first + 2]
        if size and any(side not in (None, asked) for side, asked in zip(sides, size, strict=True)):
            raise InputError(f"{model.path} takes only pictures of {sides[0]}x{sides[1]}")
        if size := size or (preprocess.size if preprocess else None):
            shape[first : first + 2] = [side or asked for side, asked in zip(sides, size, strict=True)]
        if preprocess and channels_last:
            shape[channels] = shape[channels] or preprocess.channels
    if None in shape:
        remedy = "a height and width by --size, or " if len(shape) == 4 else ""
        raise InputError(f"{model.path} does not fix the shape of its input ({spec}): give {remedy}samples by --data")
    return [extent for extent in shape if extent is not None]
