"""Top-1 accuracy, and how two classifiers differ on the same samples."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from adder_runtime.classify import probabilities, to_scores
from adder_runtime.data.samples import Labels
from adder_runtime.errors import InputError
from adder_runtime.intervals import wilson_interval
from adder_runtime.scoring.metric import Array, Metric


class Score(Metric):
    """One model's answers, of which eight bytes a sample are kept."""

    key, name, unit = "top1", "top-1", "%"

    def __init__(self, labels: Labels, classes: int) -> None:
        super().__init__()
        self.labels, self.classes = labels, classes
        self.predictions = np.zeros(len(labels), np.int32)
        self.confidences = np.zeros(len(labels), np.float32)
        self._in_top5 = 0

    def add(self, output: Array, expected: Array | None = None) -> None:
        """`output` has a score for each class, or one score for the second of two, or the class's number."""
        span = slice(self.samples, self.samples + len(output))
        self.samples = span.stop
        if output.size > len(output):
            self._rank(output, span)
        elif output.dtype.kind != "f":
            if not 0 <= output.min() <= output.max() < self.classes:
                raise InputError(
                    f"the model gives classes outside 0 to {self.classes - 1}: name them with --class-names"
                )
            self._rank(output.reshape(-1, 1) == np.arange(self.classes), span)
        else:  # only all of them together show whether they are probabilities
            self.confidences[span] = output.ravel()
            if self.samples == len(self.labels):
                self._rank(with_both_classes(self.confidences), slice(0, self.samples))

    def _rank(self, output: Array, span: slice) -> None:
        scores, labels = to_scores(output, len(output)), self.labels[span]
        self.predictions[span] = scores.argmax(1)
        self.confidences[span] = probabilities(scores).max(1)
        own = scores[np.arange(len(scores)), labels][:, None]
        ahead = (scores > own) | ((scores == own) & (np.arange(self.classes) < labels[:, None]))
        self._in_top5 += int((ahead.sum(1) < (1 if output.dtype == bool else 5)).sum())

    @property
    def correct(self) -> NDArray[np.bool_]:
        return np.equal(self.predictions, self.labels)

    @property
    def figures(self) -> dict[str, float]:
        return {"top1": 100 * int(self.correct.sum()) / self.samples, "top5": 100 * self._in_top5 / self.samples}

    @property
    def interval(self) -> tuple[float, float]:
        return wilson_interval(int(self.correct.sum()), self.samples)


def with_both_classes(output: Array) -> Array:
    """A single score stands for the second of two classes: a probability if all are from 0 to 1, else a logit."""
    if output.ndim > 1 and output.shape[1] > 1:
        return output
    second = output.reshape(len(output), 1, *output.shape[2:]).astype(np.float32)
    return np.concatenate([1 - second if 0 <= second.min() <= second.max() <= 1 else 0 * second, second], 1)


@dataclass(frozen=True)
class Disagreement:
    """Two models on the same samples. `lost` are right only in the reference, and `gained` only in the model."""

    samples: int
    differing: int
    lost: int
    gained: int

    @classmethod
    def between(cls, model: Score, reference: Score) -> Disagreement:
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

    @property
    def worst_drop(self) -> float:
        """The largest true drop that these samples leave likely. The added 2 keeps it wide when none differ."""
        return self.drop + 200 * math.sqrt(self.lost + self.gained + 2) / self.samples
