"""How far a quantized model's outputs are from the float model's."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from adder_export.calibration import Calibration
from adder_export.layer import Array
from adder_export.running import open_session, run


@dataclass(frozen=True)
class Distance:
    """The errors are those of the worst output, as a share of how much it varies."""

    agreement: float | None  # on the first output's top class, if it has classes
    error: float  # root mean square
    typical: float  # the mean of the samples' errors, which one wild sample does not decide


class Comparison:
    def __init__(self, float_model: ir.Model, calibration: Calibration) -> None:
        self.calibration, self.reference = calibration, open_session(float_model)

    def with_float(self, model: ir.Model) -> Distance:
        session = open_session(model)
        same: list[bool] = []
        counts, missed, summed = np.zeros((3, len(model.graph.outputs)))
        for inputs in self.calibration.checks:
            actual, expected = run(session, inputs), run(self.reference, inputs)
            errors = [np.subtract(*_comparable(*pair)) for pair in zip(actual, expected, strict=True)]
            counts += [len(error) for error in errors]
            missed += [error @ error for error in errors]
            summed += [np.sqrt(len(error) * error @ error) for error in errors]
            if expected[0].ndim == 2 and expected[0].shape[1] > 1 and actual[0].shape == expected[0].shape:
                same.extend(actual[0].argmax(1) == expected[0].argmax(1))
        counts, deviations = np.maximum(counts, 1), self.calibration.output_deviations()
        error, typical = (float((each / deviations).max()) for each in (np.sqrt(missed / counts), summed / counts))
        return Distance(100 * float(np.mean(same)) if same else None, error, typical)


def _comparable(ours: Array, theirs: Array) -> tuple[Array, Array]:
    """Finite float64 vectors of one length. Outputs whose size depends on the values, as `y[y > 0.5]` does, have no
    entries that correspond, so their quantiles are compared."""
    same_shape = ours.shape == theirs.shape
    ours, theirs = (array.ravel().astype(np.float64) for array in (ours, theirs))
    if same_shape:
        return ours[np.isfinite(theirs)], theirs[np.isfinite(theirs)]
    if not ours.size or not theirs.size:
        return ours[:0], theirs[:0]
    ranks = (np.arange(theirs.size) + 0.5) / theirs.size
    return np.quantile(ours, ranks), np.quantile(theirs, ranks)
