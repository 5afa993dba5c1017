"""Is this model good enough, and does it behave on the device as it does here?"""

from collections.abc import Callable
from dataclasses import dataclass

from adder_runtime.classify import Classifier, count_classes
from adder_runtime.data.dataset import Dataset, Indices
from adder_runtime.errors import InputError
from adder_runtime.evaluation import Comparison, Score, Streaming, evaluate

DEFAULT_MAX_DROP = 1.0  # points
DEVICE_DISAGREEMENT = 0.01  # float sums differ between processors, so a near tie may fall the other way


@dataclass(frozen=True)
class Thresholds:
    """In percent, or points. With no `max_drop`, the limit is one point, widened where chance alone would pass it."""

    max_drop: float | None = None
    min_top1: float | None = None
    min_agreement: float | None = None


@dataclass(frozen=True)
class Validation:
    """Figures in percent; None where there was nothing to compare with.

    `agreement` is with the reference or, on a device with no reference given, with the local run.
    """

    samples: int
    top1: float
    top5: float
    reference_top1: float | None
    agreement: float | None
    drop: float | None
    max_drop: float | None
    local_agreement: float | None
    failures: tuple[str, ...]

    @property
    def passed(self) -> bool:
        return not self.failures


def check_comparable(model: Classifier, reference: Classifier) -> None:
    ours, theirs = count_classes(model), count_classes(reference)
    if ours != theirs:
        raise InputError(f"the model has {ours} classes, but the reference has {theirs}")
    for one, other in zip(model.info.class_names or (), reference.info.class_names or (), strict=False):
        if one != other:
            raise InputError(f"the reference is for other classes: it has {other!r} where the model has {one!r}")


def validate(
    model: Streaming,
    dataset: Dataset,
    indices: Indices,
    *,
    reference: Classifier | None = None,
    local: Classifier | None = None,
    thresholds: Thresholds | None = None,
    advance: Callable[[int], None] = lambda _: None,
) -> tuple[Validation, Score]:
    """`dataset` comes from `match_classes`. `local` is the same model on this machine, when `model` is on another."""
    thresholds = thresholds or Thresholds()
    score, *others = evaluate(model, dataset, indices, [one for one in (reference, local) if one], advance)
    to_reference = Comparison.between(score, others[0]) if reference else None
    to_local = Comparison.between(score, others[-1]) if local else None
    compared = to_reference or to_local

    failures = []
    max_drop = None
    if thresholds.min_top1 is not None and score.top1 < thresholds.min_top1:
        failures.append(f"top-1 accuracy is {score.top1:.2f}%, under the {thresholds.min_top1:g}% required")
    if compared:
        max_drop = thresholds.max_drop
        if max_drop is None:
            max_drop = max(DEFAULT_MAX_DROP, 2 * compared.standard_error)
        if compared.drop > max_drop:
            failures.append(f"top-1 accuracy dropped {compared.drop:.2f} points, more than the {max_drop:.2f} allowed")
        if thresholds.min_agreement is not None and compared.agreement < thresholds.min_agreement:
            failures.append(f"agreement is {compared.agreement:.2f}%, under the {thresholds.min_agreement:g}% required")
    if to_local and to_local.differing > max(1, DEVICE_DISAGREEMENT * score.samples):
        failures.append(f"the device and this machine disagree on {to_local.differing} of {score.samples} pictures")

    return Validation(
        samples=score.samples,
        top1=score.top1,
        top5=score.top5,
        reference_top1=others[0].top1 if others else None,
        agreement=compared.agreement if compared else None,
        drop=compared.drop if compared else None,
        max_drop=max_drop,
        local_agreement=to_local.agreement if to_local else None,
        failures=tuple(failures),
    ), score
