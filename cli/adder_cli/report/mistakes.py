"""What a model got wrong: the confusion matrix, and the pictures themselves."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from adder_cli.report.images import data_url
from adder_cli.report.score_charts import Interval
from adder_runtime.data.samples import Indices, Samples
from adder_runtime.preprocess import Preprocess, to_picture
from adder_runtime.scoring.classes import Score

MOST_CLASSES = 25
MOST_PICTURES = 60


@dataclass(frozen=True)
class Row:
    """One true class. `counts` follow the matrix's columns."""

    name: str
    counts: list[int]
    total: int
    recall: Interval | None
    precision: Interval | None


@dataclass(frozen=True)
class Misjudged:
    source: str
    truth: str
    guess: str
    confidence: float
    data_url: str
    original_url: str | None  # where the model saw something else


@dataclass(frozen=True)
class Mistakes:
    rows: list[Row]
    classes: int
    wrong: int
    pictures: list[Misjudged]


def find_mistakes(score: Score, dataset: Samples, indices: Indices, preprocess: Preprocess | None = None) -> Mistakes:
    """The classes most involved in mistakes, and those that the model was surest of, as `preprocess` fits them."""
    names = dataset.class_names
    assert names is not None
    wrong = np.flatnonzero(~score.correct)
    involved = np.bincount(np.concatenate([score.labels[wrong], score.predictions[wrong]]), minlength=len(names))
    shown = np.sort(np.argsort(-involved, kind="stable")[:MOST_CLASSES])
    rows = []
    for label in shown:
        counts = np.bincount(score.predictions[score.labels == label], minlength=len(names))
        total, answered = int(counts.sum()), int((score.predictions == label).sum())
        recall, precision = (Interval.of_share("", int(counts[label]), n) if n else None for n in (total, answered))
        rows.append(Row(names[label], counts[shown].tolist(), total, recall, precision))
    surest = wrong[np.argsort(-score.confidences[wrong], kind="stable")[:MOST_PICTURES]].tolist()
    originals = dataset.pictures([indices[place] for place in surest]) if surest else []
    pictures = [
        Misjudged(
            dataset.describe(indices[place]),
            names[score.labels[place]],
            names[score.predictions[place]],
            float(score.confidences[place]),
            *_seen_and_original(original, preprocess),
        )
        for place, original in zip(surest, originals, strict=True)
    ]
    return Mistakes(rows, len(names), len(wrong), pictures)


def _seen_and_original(original: Image.Image, preprocess: Preprocess | None) -> tuple[str, str | None]:
    if preprocess is None:
        return data_url(original), None
    seen = to_picture(preprocess.fit(original))
    return data_url(seen), data_url(original) if seen.size != original.size or preprocess.crop_fraction < 1 else None
