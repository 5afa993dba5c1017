"""Made-up inputs of the shape that a model takes, for timing and self-checks."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from adder_runtime.devices.protocol import MAX_MESSAGE_BYTES
from adder_runtime.errors import InputError
from adder_runtime.session import Session

_NUMPY_NAMES = {"float": "float32", "double": "float64"}


def fixed_batch(session: Session) -> int | None:
    """The only batch size that the model takes, or None if it takes any."""
    shapes = [spec.shape for spec in session.inference_session.get_inputs()]
    if not shapes:
        raise InputError(f"{session.path} has no inputs")
    return next((shape[0] for shape in shapes if shape and isinstance(shape[0], int)), None)


def sample_inputs(
    session: Session, batch: int, size: tuple[int, int] | None = None, seed: int = 0
) -> list[NDArray[Any]]:
    """Random pictures if the model says how to prepare them, and else noise. `size` fills a free height and width."""
    if fixed_batch(session) not in (None, batch):
        raise InputError(f"{session.path} takes only batches of {fixed_batch(session)}, not {batch}")
    random = np.random.default_rng(seed)
    specs = session.inference_session.get_inputs()
    inputs: list[NDArray[Any]] = []
    for spec in specs:
        shape, dtype = _shape(session, spec.shape, batch, size), _dtype(session, spec.type)
        if dtype.itemsize * np.prod(shape, dtype=float) > MAX_MESSAGE_BYTES:
            raise InputError(f"an input of shape {shape} is over the limit of 1 GiB: use a smaller batch or size")
        preprocess = session.info.preprocess
        if dtype == np.uint8:
            inputs.append(random.integers(0, 256, shape, np.uint8))
        elif preprocess and dtype == np.float32 and len(shape) == 4 and shape[1] == preprocess.channels:
            inputs.append(preprocess.normalize(random.integers(0, 256, (batch, *shape[2:], shape[1]), np.uint8)))
        else:  # zero is the one integer that is always a valid index
            inputs.append(np.asarray(random.standard_normal(shape) * (dtype.kind == "f"), dtype))
    return inputs


def _shape(session: Session, declared: list[int | str | None], batch: int, size: tuple[int, int] | None) -> list[int]:
    shape = [batch, *declared[1:]] if declared else []
    height = 1 if session.info.input_format == "uint8-nhwc" else 2
    if len(shape) == 4:
        sides = shape[height : height + 2]
        if size and any(isinstance(side, int) and side != asked for side, asked in zip(sides, size, strict=True)):
            raise InputError(f"{session.path} takes only pictures of {sides[0]}x{sides[1]}")
        if size := size or (session.info.preprocess.size if session.info.preprocess else None):
            shape[height : height + 2] = [
                side if isinstance(side, int) else asked for side, asked in zip(sides, size, strict=True)
            ]
    if not all(isinstance(extent, int) for extent in shape):
        raise InputError(f"{session.path} does not fix its input's shape {declared}: give a height and width by --size")
    return [extent for extent in shape if isinstance(extent, int)]


def _dtype(session: Session, onnx_type: str) -> np.dtype[Any]:
    name = onnx_type.removeprefix("tensor(").removesuffix(")")
    try:
        return np.dtype(_NUMPY_NAMES.get(name, name))
    except TypeError as error:
        raise InputError(f"{session.path} has an input of type {onnx_type}, for which no sample can be made") from error
