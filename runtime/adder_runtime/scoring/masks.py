"""Mean intersection over union (IoU), for models that give a class to each pixel or time step."""

import numpy as np

from adder_runtime.errors import InputError
from adder_runtime.scoring.classes import with_both_classes
from adder_runtime.scoring.metric import Array, Form, SummedMetric

IGNORED = (255, -1, -100)  # as PASCAL VOC and PyTorch mark pixels that do not count


class MeanIoU(SummedMetric):
    """Each class's overlap and union are summed over all samples. Classes in neither output nor masks do not count."""

    key, name, unit = "mean_iou", "mean IoU", "%"
    form: Form = "mask"

    def __init__(self, class_axis: int | None) -> None:
        """`class_axis` is the output's, or None if the model gives the classes themselves."""
        super().__init__()
        self._class_axis = class_axis
        self._black_and_white: bool | None = None

    def add(self, output: Array, expected: Array) -> None:
        if self._class_axis is None:
            guess, classes = output.astype(np.int64), 256
        else:
            scores = with_both_classes(np.moveaxis(output, self._class_axis, 1))
            guess, classes = scores.argmax(1), scores.shape[1]
        if self._class_axis is None:
            guess, expected = (
                one.reshape(len(one), *np.atleast_1d(np.squeeze(one[0])).shape) for one in (guess, expected)
            )
        masks = without_class_axis(expected) if expected.ndim > guess.ndim else expected
        if masks.ndim != guess.ndim:
            raise InputError("some masks mark one class for each pixel, and others do not")
        truth = self._classes_of(masks, classes)
        for axis in range(1, truth.ndim):  # a coarser output is enlarged to the mask
            if guess.shape[axis] != truth.shape[axis]:
                centres = (np.arange(truth.shape[axis]) + 0.5) * guess.shape[axis] / truth.shape[axis]
                guess = guess.take(centres.astype(np.intp), axis)
        if not 0 <= guess.min() <= guess.max() < classes:
            raise InputError(f"the model gives classes outside 0 to {classes - 1}")
        terms = np.zeros((len(truth), 2, classes))
        for row, (guessed, true) in enumerate(zip(guess, truth, strict=True)):
            guessed, true = guessed[true >= 0], true[true >= 0]
            overlap, *areas = (np.bincount(one, minlength=classes) for one in (true[guessed == true], guessed, true))
            terms[row] = overlap, sum(areas) - overlap
        each = np.array([_mean_iou(one) for one in terms])
        self.worst.add(-each, each, "IoU {:.1f}%", guess, truth)
        self._add_terms(terms)

    def _classes_of(self, masks: Array, classes: int) -> Array:
        """With -1 for what is ignored. For two classes, masks of only 0 and 255 are black and white."""
        truth = masks.astype(np.int64)
        if classes == 2:
            for mask in truth:
                if self._black_and_white is None and mask.any():
                    self._black_and_white = bool(np.isin(mask, (0, 255)).all())
            if self._black_and_white:
                if not np.isin(truth, (0, 255)).all():
                    raise InputError("some masks hold only 0 and 255, and others more: save them all as class numbers")
                return truth // 255
        truth[np.isin(truth, IGNORED if classes <= 256 else IGNORED[1:])] = -1
        if truth.min() < -1 or truth.max() >= classes or (masks.dtype.kind == "f" and (masks % 1).any()):
            raise InputError(
                f"a mask holds values from {masks.min()} to {masks.max()}, but the model's classes are the whole "
                f"numbers from 0 to {classes - 1}, with 255 for pixels to ignore"
            )
        return truth

    def _figures_of(self, sums: Array, samples: int) -> dict[str, float]:
        return {self.key: _mean_iou(sums)}


def without_class_axis(masks: Array) -> Array:
    """Masks that have one channel, first or last, or a one-hot channel for each class. Any others stay as they are."""
    for axis in (1, -1):
        if masks.shape[axis] == 1:
            return masks.squeeze(axis)
    for axis in (1, -1):
        if masks.min() == 0 and masks.max() == 1 and (masks.sum(axis) == 1).all():
            numbers: Array = masks.argmax(axis)
            return numbers
    return masks


def _mean_iou(sums: Array) -> float:
    overlap, union = sums
    return float(100 * (overlap[union > 0] / union[union > 0]).mean()) if union.any() else 100.0
