"""Is this model good enough, and does it behave on the device as it does here?"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from adder_runtime.data.samples import Indices, Samples
from adder_runtime.data.shares import unseen_by
from adder_runtime.devices import Measurements, Target
from adder_runtime.devices.local import LocalTarget
from adder_runtime.errors import InputError
from adder_runtime.evaluation import Evaluation, evaluate
from adder_runtime.progress import Progress, silent
from adder_runtime.scoring.classes import Disagreement
from adder_runtime.scoring.metric import SummedMetric
from adder_runtime.scoring.own_metric import MetricFunction
from adder_runtime.session import Session
from adder_runtime.signature import Runnable

MAX_DROP = {"top1": 1.0, "mean_iou": 1.0, "psnr": 0.5}  # in points, and decibels
DECISIVE = 5  # the samples must rule out a drop of this many times the usual limit
MAX_OUTPUT_ERROR = 10.0  # percent
SAME_MODEL_ERROR = 1.0  # percent; between processors, float sums differ and a near tie may fall the other way
DEVICE_CLASSIFIER_ERROR = 5.0  # percent; a classifier's answers are compared too
DEVICE_DISAGREEMENT = 0.01

_NAMES = {"top1": ("top-1 accuracy", "points"), "mean_iou": ("mean IoU", "points"), "psnr": ("PSNR", "dB")}


@dataclass(frozen=True)
class Thresholds:
    """None is the default, or no limit. `min_score` and `max_score` bound the main figure, whichever that is."""

    max_drop: float | None = None
    min_top1: float | None = None
    min_agreement: float | None = None
    max_error: float | None = None
    min_score: float | None = None
    max_score: float | None = None


@dataclass(frozen=True)
class Validation:
    """None where a figure does not apply. Shares and errors are in percent.

    `score` is the main figure, which `score_name` names, and `interval` holds it with 95% confidence. `output_error`
    is the largest of `output_errors`. Those, `agreement` and `drop` compare with the reference or, on a device with
    no reference given, with the local run.
    """

    samples: int
    score_name: str | None = None
    score: float | None = None
    interval: tuple[float, float] | None = None
    top1: float | None = None
    top5: float | None = None
    mean_iou: float | None = None
    psnr: float | None = None
    mean_error: float | None = None
    metric: float | None = None
    reference_score: float | None = None
    reference_top1: float | None = None
    agreement: float | None = None
    drop: float | None = None
    max_drop: float | None = None
    output_error: float | None = None
    output_errors: dict[str, float] = field(default_factory=dict)
    local_agreement: float | None = None
    local_output_error: float | None = None
    failures: tuple[str, ...] = ()

    @property
    def passed(self) -> bool:
        return not self.failures


def validate(
    model: Runnable,
    dataset: Samples,
    indices: Indices | None = None,
    *,
    reference: Runnable | None = None,
    local: Runnable | None = None,
    thresholds: Thresholds | None = None,
    metric: MetricFunction | None = None,
    advance: Callable[[int], None] = lambda _: None,
) -> tuple[Validation, Evaluation]:
    """Score `model` on the samples at `indices`, or on all. If it is on a device, `local` is its copy here.

    Samples that either model trained on are left out.
    """
    thresholds = thresholds or Thresholds()
    models = [one for one in (model, reference, local) if one]
    if len(models) == 1 and metric is None and dataset.expected([0], model) is None:
        raise InputError(
            f"the {dataset.noun} of {dataset.source} have no classes or other labels, so there is nothing to score: "
            "add labels, or give a --reference to compare with"
        )
    indices = unseen_by(models, dataset, indices)
    ours, *others = evaluate(models, dataset, indices, function=metric, advance=advance)
    result = _own_figures(ours)
    failures = list(_check_scores(result, thresholds))
    if others:
        result = _compared(result, ours, others[0], thresholds)
        failures += _check_comparison(result, ours, others[0], thresholds, is_reference=reference is not None)
    if local:
        errors = ours.errors[-1].percent
        answers = _disagreement(ours, others[-1])
        agreement = answers.agreement if answers else None
        result = replace(result, local_output_error=max(errors.values()), local_agreement=agreement)
        if answers and answers.differing > max(1, DEVICE_DISAGREEMENT * answers.samples):
            failures.append(
                f"the device and this machine disagree on {answers.differing} of {answers.samples} {dataset.noun}"
            )
        allowed = DEVICE_CLASSIFIER_ERROR if answers else SAME_MODEL_ERROR
        failures += _too_far(errors, allowed, "the device's", "this machine's")
    return replace(result, failures=tuple(failures)), ours


def validate_on(
    target: Target,
    model: Runnable,
    dataset: Samples,
    *,
    threads: int | None = None,
    reference: Runnable | None = None,
    thresholds: Thresholds | None = None,
    metric: MetricFunction | None = None,
    progress: Progress = silent,
) -> tuple[Validation, Evaluation, Measurements | None]:
    """`validate` on the target, with what was measured there. Only a model in ONNX Runtime is measured."""
    on_device = None if isinstance(target, LocalTarget) else target.load(model.path, threads)
    if on_device:
        on_device.info = model.info
    with progress("Validating", len(dataset)) as advance:
        options: dict[str, Any] = {"reference": reference, "thresholds": thresholds, "metric": metric}
        result = validate(on_device or model, dataset, local=on_device and model, advance=advance, **options)
    if isinstance(model, Session) and not on_device:  # timed in a session of its own, as an app would run it
        on_device = target.load(model.path, threads)
        on_device.run(*dataset.feeds([0], [model])[0])
    return *result, on_device.measurements() if on_device else None


def share_preprocessing(model: Runnable, reference: Runnable, notify: Callable[[str], None]) -> None:
    if reference.info.preprocess is None and model.info.preprocess:
        notify("The reference does not say how to prepare its pictures, so it gets them as the model does.")
        reference.info = replace(reference.info, preprocess=model.info.preprocess)


def _own_figures(ours: Evaluation) -> Validation:
    figures = {key: value for one in (ours.metric, ours.own_metric) if one for key, value in one.figures.items()}
    result = Validation(len(ours.indices), **figures)  # type: ignore[arg-type]
    main = ours.own_metric or ours.metric
    return replace(result, score_name=main.name, score=main.value, interval=main.interval) if main else result


def _compared(result: Validation, ours: Evaluation, other: Evaluation, thresholds: Thresholds) -> Validation:
    errors, answers, main = ours.errors[0].percent, _disagreement(ours, other), other.own_metric or other.metric
    result = replace(
        result,
        reference_score=main.value if main else None,
        reference_top1=other.metric.figures.get("top1") if other.metric else None,
        agreement=answers.agreement if answers else None,
        output_error=max(errors.values()),
        output_errors=errors,
    )
    if not (ours.metric and other.metric):
        return result
    key = _judged_by(ours)
    drop = answers.drop if answers else other.metric.figures[key] - ours.metric.figures[key]
    usual = max(MAX_DROP[key], 2 * answers.standard_error if answers else 0)
    return replace(result, drop=drop, max_drop=usual if thresholds.max_drop is None else thresholds.max_drop)


def _check_scores(result: Validation, thresholds: Thresholds) -> Iterator[str]:
    top1, least, most = thresholds.min_top1, thresholds.min_score, thresholds.max_score
    if top1 is not None and _needed(result.top1, "--min-top1", "a classifier and labels") < top1:
        yield f"top-1 accuracy is {result.top1:.2f}%, under the {top1:g}% required"
    if least is not None and _needed(result.score, "--min-score", "labels or a --metric") < least:
        yield f"{result.score_name} is {result.score:.4g}, under the {least:g} required"
    if most is not None and _needed(result.score, "--max-score", "labels or a --metric") > most:
        yield f"{result.score_name} is {result.score:.4g}, over the {most:g} allowed"


def _check_comparison(
    result: Validation, ours: Evaluation, other: Evaluation, thresholds: Thresholds, is_reference: bool
) -> Iterator[str]:
    if thresholds.max_drop is not None:
        _needed(result.drop, "--max-drop", "labels")
    errors = dict(result.output_errors)
    if result.drop is not None and result.max_drop is not None:
        name, unit = _NAMES[_judged_by(ours)]
        unsure = is_reference and thresholds.max_drop is None and next(iter(errors.values())) > SAME_MODEL_ERROR
        if result.drop > result.max_drop:
            yield f"{name} dropped {result.drop:.2f} {unit}, more than the {result.max_drop:.2f} allowed"
        elif unsure and (worst := _worst_drop(result.drop, ours, other)) > DECISIVE * MAX_DROP[_judged_by(ours)]:
            yield (
                f"too few {ours.samples.noun} to tell: on {result.samples}, the model could still be "
                f"{min(worst, 100):.0f} {unit} worse than the reference. Give more, or set --max-drop"
            )
    least = thresholds.min_agreement
    if least is not None and _needed(result.agreement, "--min-agreement", "a classifier") < least:
        yield f"agreement is {result.agreement:.2f}%, under the {least:g}% required"
    if thresholds.max_error is not None:
        yield from _too_far(errors, thresholds.max_error, "the model's", "the reference's")
    elif is_reference:
        if ours.metric:  # the labels judge the first output, so the reference may be quite another network
            del errors[next(iter(errors))]
        yield from _too_far(errors, MAX_OUTPUT_ERROR, "the model's", "the reference's")


def _worst_drop(drop: float, ours: Evaluation, other: Evaluation) -> float:
    """The largest true drop that the samples leave likely."""
    if answers := _disagreement(ours, other):
        return answers.worst_drop
    assert isinstance(ours.metric, SummedMetric)
    assert isinstance(other.metric, SummedMetric)
    return drop + ours.metric.reach_of_gap(other.metric, _judged_by(ours))


def _too_far(errors: dict[str, float], allowed: float, ours: str, theirs: str) -> list[str]:
    return [
        f"{ours} output {name} is {error:.3g}% off {theirs}, more than the {allowed:g}% allowed"
        for name, error in errors.items()
        if error > allowed
    ]


def _judged_by(evaluation: Evaluation) -> str:
    assert evaluation.metric is not None
    return next(key for key in MAX_DROP if key in evaluation.metric.figures)


def _disagreement(ours: Evaluation, other: Evaluation) -> Disagreement | None:
    return Disagreement.between(ours.classes, other.classes) if ours.classes and other.classes else None


def _needed(figure: float | None, option: str, what: str) -> float:
    if figure is None:
        raise InputError(f"{option} needs {what}")
    return figure
