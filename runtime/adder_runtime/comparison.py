"""Several models on the same samples and the same target: how good, how fast and how large."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from adder_runtime.benchmarking import Figures, time_in_turns
from adder_runtime.data.picture_inputs import preprocess_of
from adder_runtime.data.samples import Samples
from adder_runtime.data.tensors import TensorDataset
from adder_runtime.devices import Measurements, Target
from adder_runtime.errors import InputError
from adder_runtime.evaluation import evaluate
from adder_runtime.progress import Progress, silent
from adder_runtime.scoring import Metric
from adder_runtime.scoring.own_metric import MetricFunction
from adder_runtime.session import Session
from adder_runtime.signature import Runnable


@dataclass(frozen=True)
class Entry:
    """One model's figures. `output_error`, in percent of the first model's outputs, is for data without labels.

    Latency is the median for one run on `batch` samples: one, unless the file fixes another number. `free_sizes` are
    those that the samples gave to the first input's free axes.
    """

    metric: Metric | None
    output_error: float | None
    bytes: int
    input_size: str
    free_sizes: tuple[int, ...]
    batch: int
    latency_ms: float | None
    peak_memory_bytes: int | None
    model_memory_bytes: int | None


@dataclass(frozen=True)
class Comparison:
    entries: list[Entry]
    target: Measurements
    notes: list[str]


def compare(
    target: Target,
    models: Sequence[Session],
    samples: Samples,
    *,
    threads: int | None = 1,
    seconds: float = 1.0,
    metric: MetricFunction | None = None,
    progress: Progress = silent,
) -> Comparison:
    """Score each model on the target, then time them there in turns, each on the first sample."""
    for model in models:  # here and at once, so that a model which does not fit the data costs no waiting
        evaluate([model], samples, [0], function=metric if _has_labels(samples, model) else None)
    scores, notes = [], []
    for model in models:
        with (
            closing(target.load(model.path)) as loaded,
            progress(f"Scoring {model.path.name}", len(samples)) as advance,
        ):
            loaded.info = model.info
            beside: list[Runnable] = [] if _has_labels(samples, model) else [models[0]]
            ours = evaluate([loaded, *beside], samples, function=metric, advance=advance)[0]
        notes += [f"{model.path.name}: {note}" for note in ours.samples.notes[len(samples.notes) :]]
        scores.append((ours.own_metric or ours.metric, max(ours.errors[0].percent.values()) if beside else None))
    if len({score and score.key for score, _ in scores}) > 1:
        raise InputError("the models give different kinds of output, so they cannot be compared")
    batches = [model.fixed_batch or 1 for model in models]
    inputs = [
        samples.feeds(np.zeros(batch, np.int64), [model])[0] for model, batch in zip(models, batches, strict=True)
    ]
    turns = time_in_turns(target, models, threads, seconds, progress, inputs=inputs)
    timings: Sequence[Figures | None] = turns.figures or [None for _ in models]
    entries = [
        Entry(
            *score,
            bytes=sum(file.stat().st_size for file in (model.path, *model.weight_files().values())),
            input_size=_input_size(model, samples),
            free_sizes=tuple(
                fed for fed, own in zip(feed[0].shape[1:], model.inputs[0].shape[1:], strict=False) if not own
            ),
            batch=batch,
            latency_ms=timed.latency.median_ms if timed else None,
            peak_memory_bytes=timed.peak_memory_bytes if timed else None,
            model_memory_bytes=timed.model_memory_bytes if timed else None,
        )
        for model, score, batch, feed, timed in zip(models, scores, batches, inputs, timings, strict=True)
    ]
    if any(timed.latency.unsteady for timed in turns.figures):
        notes.append("The runs varied widely, as when other programs share the processor: repeat on an idle one.")
    return Comparison(entries, turns.target, notes)


def _input_size(model: Runnable, samples: Samples) -> str:
    return samples.sizes if isinstance(samples, TensorDataset) else "{}x{}".format(*preprocess_of(model).size)


def _has_labels(samples: Samples, model: Runnable) -> bool:
    return samples.expected([0], model) is not None
