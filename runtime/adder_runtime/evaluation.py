"""Running models over samples and scoring them, in one pass that holds a few batches at a time."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from adder_runtime.data.classes import match_classes
from adder_runtime.data.feeding import read_ahead
from adder_runtime.data.samples import Indices, Labels, Samples, in_batches
from adder_runtime.errors import CheckError, InputError
from adder_runtime.metadata import ModelInfo
from adder_runtime.scoring.choice import metric_for
from adder_runtime.scoring.classes import Score
from adder_runtime.scoring.metric import Array, Metric, Sample
from adder_runtime.scoring.output_error import OutputError
from adder_runtime.scoring.own_metric import MetricFunction, OwnMetric
from adder_runtime.signature import Arrays, Runnable


@dataclass
class Evaluation:
    """One model's scores. `samples` has its classes in this model's order.

    `metric` judges the first output by the labels, if there are any. `classes` holds a classifier's answers, with
    labels or without. `errors` compares the model with each of those that ran beside it.
    """

    model: Runnable
    samples: Samples
    indices: Indices
    metric: Metric | None = None
    own_metric: OwnMetric | None = None
    classes: Score | None = None
    errors: list[OutputError] = field(default_factory=list)

    def worst(self) -> list[Sample]:
        """By the labels, or else by the first model beside this one. A classifier has its mistakes instead."""
        judge = self.metric or next(iter(self.errors), None)
        entries = judge.worst.entries() if judge else []
        if not (judge and entries):
            return []
        indices = [self.indices[place] for place, *_ in entries]
        return [
            Sample(self.samples.describe(index), score, inputs, output, expected, judge.form)
            for index, inputs, (_, score, output, expected) in zip(
                indices, self.samples.shown(indices, self.model), entries, strict=True
            )
        ]


def evaluate(
    models: Sequence[Runnable],
    samples: Samples,
    indices: Indices | None = None,
    *,
    function: MetricFunction | None = None,
    advance: Callable[[int], None] = lambda _: None,
) -> list[Evaluation]:
    """Score each model, and compare the first with the others. A sample is read once for all that prepare it alike.

    `function` is a metric of the user's. Without labels, it is given the second model's output to compare with.
    """
    indices = range(len(samples)) if indices is None else indices
    step = samples.batch_size(models[0])
    step += -step % (models[0].fixed_batch or 1)

    def read(chosen: Labels) -> tuple[Labels, list[Arrays], list[Array | None]]:
        return chosen, samples.feeds(chosen, models), [samples.expected(chosen, model) for model in models]

    evaluations: list[Evaluation] = []
    for chosen, feeds, expected in read_ahead(read, in_batches(indices, step), samples.reading_threads(step)):
        outputs = [_run(model, feed) for model, feed in zip(models, feeds, strict=True)]
        firsts = [next(iter(by_name.values())) for by_name in outputs]
        if not evaluations:
            _check_class_counts(firsts)
            named = next((model.info for model in models if model.info.class_names), models[0].info)
            evaluations = [
                _begin(model, named, samples, indices, first, wanted, len(chosen), function)
                for model, first, wanted in zip(models, firsts, expected, strict=True)
            ]
            _check_comparable(evaluations)
            evaluations[0].errors = [OutputError() for _ in models[1:]]
        for one, first, wanted in zip(evaluations, firsts, expected, strict=True):
            if one.classes:
                one.classes.add(first)
                wanted = one.samples.labels[chosen] if samples.labelled else wanted
            elif one.metric and wanted is not None:
                one.metric.add(first, wanted)
            if one.own_metric:
                one.own_metric.add(first, firsts[1] if wanted is None and len(models) > 1 else wanted)
        for error, others in zip(evaluations[0].errors, outputs[1:], strict=True):
            error.add(*_comparable(outputs[0], others, evaluations[0]), len(chosen))
        advance(len(chosen))
    return evaluations


def _run(model: Runnable, feed: Arrays) -> dict[str, Array]:
    outputs = model.run_named({spec.name: x for spec, x in zip(model.inputs, feed, strict=True)})
    for name, output in outputs.items():
        if not isinstance(output, np.ndarray) or output.dtype.kind not in "buif":
            raise InputError(f"the output {name} of {model.path} is not a tensor of numbers")
        if not np.isfinite(output).all():
            raise CheckError(f"the output {name} of {model.path} holds NaN or infinity")
    return outputs


def _comparable(
    outputs: Mapping[str, Array], others: Mapping[str, Array], evaluation: Evaluation
) -> tuple[Mapping[str, Array], Mapping[str, Array]]:
    """Two networks for one labelled task may differ in their further outputs, which are then left out."""
    if evaluation.metric and len(outputs) != len(others):
        return dict([next(iter(outputs.items()))]), dict([next(iter(others.items()))])
    return outputs, others


def _begin(
    model: Runnable,
    named: ModelInfo,
    samples: Samples,
    indices: Indices,
    output: Array,
    expected: Array | None,
    count: int,
    function: MetricFunction | None,
) -> Evaluation:
    """Choose the metric, from what the model gives for the first batch and what it should give.

    Models that run side by side have the same classes, which `named` describes.
    """
    evaluation = Evaluation(model, samples, indices, own_metric=function and OwnMetric(function))
    by_sample = output.shape[:1] == (count,)
    is_row = by_sample and all(side == 1 for side in output.shape[2:])
    width = int(np.prod(output.shape[1:]))
    two_classes = width == 1 and samples.labelled and samples.num_classes == 2
    gives_the_class = width == 1 and samples.labelled and output.dtype.kind != "f"
    if is_row and (two_classes or gives_the_class or (width > 1 and (samples.labelled or expected is None))):
        classes = len(named.class_names or range(samples.num_classes)) if gives_the_class else max(width, 2)
        if model.info.class_names and len(model.info.class_names) != classes:
            raise InputError(f"the model has {classes} outputs but {len(model.info.class_names)} class names")
        matched = match_classes(samples, named, classes) if samples.labelled else samples
        score = Score(matched.labels[np.asarray(indices)], classes)
        return replace(evaluation, samples=matched, classes=score, metric=score if samples.labelled else None)
    if expected is not None and by_sample and not samples.class_names:
        evaluation.metric = metric_for(output, expected)
    if expected is not None and not (evaluation.metric or function):
        if is_row and expected.ndim == 1 and width > 1:
            raise InputError(
                f"the model gives {width} class scores, so labels must be whole numbers from 0 to {width - 1}"
            )
        raise InputError(
            f"{model.path} gives an output of shape {list(output.shape[1:])} for each sample, which cannot be scored "
            f"by labels of shape {list(expected.shape[1:])}: give a --metric of your own, or data without labels"
        )
    return evaluation


def _check_class_counts(outputs: Sequence[Array]) -> None:
    ours, *others = outputs
    for theirs in others:
        if ours.ndim == theirs.ndim == 2 and ours.shape[1] != theirs.shape[1]:
            raise InputError(f"the model has {ours.shape[1]} outputs a sample, but the reference has {theirs.shape[1]}")


def _check_comparable(evaluations: Sequence[Evaluation]) -> None:
    first = evaluations[0]
    for other in evaluations[1:]:
        if type(first.metric) is not type(other.metric):
            raise InputError(f"{first.model.path} and {other.model.path} give different kinds of output")
        for one, another in zip(first.model.info.class_names or (), other.model.info.class_names or (), strict=False):
            if one != another:
                raise InputError(f"the reference is for other classes: it has {another!r} where the model has {one!r}")
