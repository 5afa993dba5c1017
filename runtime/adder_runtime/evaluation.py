"""Scoring classifiers on a dataset, in one pass that holds two batches of pictures at a time."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from adder_runtime.classify import Classifier, batch_size_for, probabilities, read_ahead, to_scores
from adder_runtime.data.dataset import Dataset, Indices, Labels
from adder_runtime.errors import InputError
from adder_runtime.metadata import ModelInfo


class Streaming(Protocol):
    """A model loaded on a target, which may be another machine."""

    @property
    def info(self) -> ModelInfo: ...

    def run_batches(self, batches: Iterable[NDArray[Any]], /) -> Iterator[NDArray[Any]]: ...


class Score:
    """One model's answers, of which eight bytes a picture are kept."""

    def __init__(self, labels: Labels) -> None:
        self.labels = labels
        self.predictions = np.zeros(len(labels), np.int32)
        self.confidences = np.zeros(len(labels), np.float32)
        self.samples = 0
        self._in_top5 = 0

    def add(self, output: NDArray[Any], count: int) -> None:
        """Record the model's output for the next `count` pictures."""
        scores, span = to_scores(output, count), slice(self.samples, self.samples + count)
        self.predictions[span] = scores.argmax(1)
        self.confidences[span] = probabilities(scores).max(1)
        self._in_top5 += int((np.argsort(-scores, kind="stable")[:, :5] == self.labels[span, None]).sum())
        self.samples += count

    @property
    def correct(self) -> NDArray[np.bool_]:
        return np.equal(self.predictions, self.labels)

    @property
    def top1(self) -> float:
        return 100 * int(self.correct.sum()) / self.samples

    @property
    def top5(self) -> float:
        return 100 * self._in_top5 / self.samples


@dataclass(frozen=True)
class Comparison:
    """Two models on the same pictures. `lost` are right only in the reference, and `gained` only in the model."""

    samples: int
    differing: int
    lost: int
    gained: int

    @classmethod
    def between(cls, model: Score, reference: Score) -> "Comparison":
        return cls(
            samples=model.samples,
            differing=int((model.predictions != reference.predictions).sum()),
            lost=int((reference.correct & ~model.correct).sum()),
            gained=int((model.correct & ~reference.correct).sum()),
        )

    @property
    def agreement(self) -> float:
        return 100 * (self.samples - self.differing) / self.samples

    @property
    def drop(self) -> float:
        """In points of top-1 accuracy."""
        return 100 * (self.lost - self.gained) / self.samples

    @property
    def standard_error(self) -> float:
        """Of the drop, for two equally good models (as in McNemar's test)."""
        return 100 * math.sqrt(self.lost + self.gained) / self.samples


def evaluate(
    model: Streaming,
    dataset: Dataset,
    indices: Indices,
    beside: Sequence[Classifier] = (),
    advance: Callable[[int], None] = lambda _: None,
) -> list[Score]:
    """The scores of `model`, then of each model `beside` it. A picture is decoded once for all that prepare alike."""
    labels = dataset.labels[np.asarray(indices)]
    score, *other_scores = scores = [Score(labels) for _ in range(1 + len(beside))]
    preprocess = model.info.require_preprocess()
    step = batch_size_for(preprocess)

    def inputs() -> Iterator[NDArray[Any]]:
        for span, pixels in read_ahead(lambda span: dataset.images(indices[span], preprocess), len(indices), step):
            chosen = indices[span]
            for other, other_score in zip(beside, other_scores, strict=True):
                own = other.info.require_preprocess()
                fitted = pixels if own.fits_like(preprocess) else dataset.images(chosen, own)
                other_score.add(other.run(other.info.to_input(fitted)), len(chosen))
            yield model.info.to_input(pixels)

    for output in model.run_batches(inputs()):
        count = min(step, len(labels) - score.samples)
        score.add(output, count)
        advance(count)
    if score.samples != len(labels):
        raise InputError(f"the run ended after {score.samples} of {len(labels)} pictures, so there is no result")
    return scores
