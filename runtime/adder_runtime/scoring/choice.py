"""Which metric suits an output that is no row of class scores, judging by one batch and its targets."""

import numpy as np

from adder_runtime.scoring.masks import MeanIoU, without_class_axis
from adder_runtime.scoring.metric import Array, Metric
from adder_runtime.scoring.regression import Regression, in_shape_of


def metric_for(output: Array, expected: Array) -> Metric | None:
    """None if the targets cannot be compared with the output."""
    if expected.ndim > 1 and (expected.dtype.kind in "biu" or (expected % 1 == 0).all()):
        if output.dtype.kind in "bi" and np.squeeze(output[0]).shape == np.squeeze(expected[0]).shape:
            return MeanIoU(None)
        masks = without_class_axis(expected) if expected.ndim == output.ndim > 2 else expected
        if output.ndim == masks.ndim + 1:
            axis = -1 if output.shape[1:-1] == masks.shape[1:] != output.shape[2:] else 1
            if output.shape[axis] > 1 or np.isin(masks, (0, 1, 255)).all():
                return MeanIoU(axis)
    return None if in_shape_of(output, expected) is None else Regression(output.shape[1:])
