"""What a model got wrong: the confusion matrix, and the pictures themselves."""

import base64
import io
from dataclasses import dataclass

import numpy as np
from PIL import Image

from adder_runtime.data.dataset import Dataset, Indices
from adder_runtime.evaluation import Score

MOST_CLASSES = 25
MOST_PICTURES = 60
THUMBNAIL_SIDE = 128


@dataclass(frozen=True)
class Row:
    """One true class. `counts` follow the matrix's columns."""

    name: str
    counts: list[int]
    total: int
    right: int


@dataclass(frozen=True)
class Misjudged:
    source: str
    truth: str
    guess: str
    confidence: float
    data_url: str


@dataclass(frozen=True)
class Mistakes:
    rows: list[Row]
    classes: int
    wrong: int
    pictures: list[Misjudged]


def find_mistakes(score: Score, dataset: Dataset, indices: Indices) -> Mistakes:
    """The classes most involved in mistakes, and the mistakes that the model was surest of."""
    names = dataset.class_names
    assert names is not None
    wrong = np.flatnonzero(~score.correct)
    involved = np.bincount(np.concatenate([score.labels[wrong], score.predictions[wrong]]), minlength=len(names))
    shown = np.sort(np.argsort(-involved, kind="stable")[:MOST_CLASSES])
    rows = []
    for label in shown:
        counts = np.bincount(score.predictions[score.labels == label], minlength=len(names))
        rows.append(Row(names[label], counts[shown].tolist(), int(counts.sum()), int(counts[label])))
    pictures = [
        Misjudged(
            source=dataset.describe(indices[place]),
            truth=names[score.labels[place]],
            guess=names[score.predictions[place]],
            confidence=float(score.confidences[place]),
            data_url=_thumbnail(dataset.picture(indices[place])),
        )
        for place in wrong[np.argsort(-score.confidences[wrong], kind="stable")[:MOST_PICTURES]]
    ]
    return Mistakes(rows, len(names), len(wrong), pictures)


def _thumbnail(picture: Image.Image) -> str:
    picture.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    picture.info.clear()  # a photo's metadata stays out of a page that may be passed on
    encoded = io.BytesIO()
    picture.save(encoded, "PNG")
    return "data:image/png;base64," + base64.b64encode(encoded.getvalue()).decode()
