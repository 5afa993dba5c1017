"""A model as a classifier of pictures."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adder_runtime.data.dataset import DECODING_THREADS, batch_size_for, read_fitted
from adder_runtime.data.feeding import read_ahead
from adder_runtime.data.listing import pictures_in
from adder_runtime.data.picture_inputs import picture_input
from adder_runtime.errors import CheckError, InputError
from adder_runtime.files import StrPath
from adder_runtime.preprocess import Floats, Pixels
from adder_runtime.signature import Runnable


@dataclass(frozen=True)
class Guess:
    label: str
    index: int
    confidence: float  # from 0 to 1


@dataclass(frozen=True)
class Prediction(Guess):
    path: Path
    top: tuple[Guess, ...]


def count_classes(model: Runnable) -> int:
    """Try the model on one grey picture, so that whatever is wrong with it shows before any data is read."""
    preprocess = model.info.require_preprocess()
    grey = np.full((1, *preprocess.size, preprocess.channels), 128, np.uint8)
    count: int = to_scores(model.run(picture_input(grey, model)), 1).shape[1]
    if model.info.class_names and len(model.info.class_names) != count:
        raise InputError(f"the model has {count} outputs but {len(model.info.class_names)} class names")
    return count


def to_scores(output: NDArray[Any], count: int) -> Floats:
    """A model's output for `count` pictures, as a row of class scores for each."""
    shape = np.shape(output)
    if len(shape) < 2 or shape[0] != count or shape[1] < 2 or any(side != 1 for side in shape[2:]):
        raise InputError(f"the model is not a classifier: for a batch of {count} it gives an output of shape {shape}")
    if not np.isfinite(output).all():
        raise CheckError("the model's output holds NaN or infinity")
    return np.asarray(output, np.float32).reshape(shape[:2])


def probabilities(scores: Floats) -> Floats:
    """The softmax of each row, unless the model ends in one."""
    if scores.min() >= 0 and np.allclose(scores.sum(1), 1, atol=1e-4):
        return scores
    powers: Floats = np.exp(scores - scores.max(1, keepdims=True))
    powers /= powers.sum(1, keepdims=True)
    return powers


def expand_folders(paths: Sequence[StrPath]) -> list[Path]:
    """`paths`, with each folder replaced by the pictures in and below it."""
    files: list[Path] = []
    for path in map(Path, paths):
        found = pictures_in(path) if path.is_dir() else [path]
        if not found:
            raise InputError(f"{path} holds no pictures")
        files += found
    return files


def likeliest(model: Runnable, pixels: Pixels, top: int) -> Iterator[tuple[Guess, ...]]:
    """The `top` likeliest classes of each fitted picture, best first."""
    scores = to_scores(model.run(picture_input(pixels, model)), len(pixels))
    for row, chances in zip(scores, probabilities(scores), strict=True):
        order = np.argsort(-row, kind="stable")[:top].tolist()
        yield tuple(Guess(model.info.label(index), index, float(chances[index])) for index in order)


def classify(
    model: Runnable, paths: Sequence[Path], top: int = 3, advance: Callable[[int], None] = lambda _: None
) -> Iterator[Prediction]:
    """The `top` likeliest classes of each picture file."""
    count_classes(model)
    preprocess = model.info.require_preprocess()
    step = batch_size_for(preprocess)
    groups = (paths[start : start + step] for start in range(0, len(paths), step))
    threads = max(DECODING_THREADS // step, 1)
    for batch, pixels in read_ahead(lambda group: (group, read_fitted(group, preprocess)), groups, threads):
        for path, guesses in zip(batch, likeliest(model, pixels, top), strict=True):
            yield Prediction(**vars(guesses[0]), path=path, top=guesses)
        advance(len(batch))
