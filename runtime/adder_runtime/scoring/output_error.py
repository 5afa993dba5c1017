"""How far one model's outputs are from another's. It needs no labels."""

import math
from collections.abc import Mapping

import numpy as np

from adder_runtime.errors import InputError
from adder_runtime.scoring.metric import Array, Form, Worst, flat, form_of


class OutputError:
    """For each output, the norm of the difference over the norm of the other model's output, on all samples.

    An output of whole numbers, such as classes, has the share of values that differ instead.
    """

    def __init__(self) -> None:
        self.worst = Worst()
        self.form: Form = "signal"
        self._sums: dict[str, Array] = {}
        self._counted: set[str] = set()

    def add(self, outputs: Mapping[str, Array], others: Mapping[str, Array], count: int) -> None:
        """Outputs are paired by name, or in order where the names differ."""
        if len(outputs) != len(others):
            raise InputError(f"the model has {len(outputs)} outputs, but the reference has {len(others)}")
        paired = [others[name] for name in outputs] if outputs.keys() == others.keys() else others.values()
        for place, ((name, ours), theirs) in enumerate(zip(outputs.items(), paired, strict=True)):
            if np.squeeze(ours).shape != np.squeeze(theirs).shape:
                if ours.shape[:1] == theirs.shape[:1] == (count,):
                    raise InputError(
                        f"{name} has the shape {list(ours.shape[1:])}, and the reference's {list(theirs.shape[1:])}"
                    )
                ours = np.zeros_like(theirs)  # a list of findings, such as boxes, of another length: all of it is off
            theirs = theirs.reshape(ours.shape)
            if theirs.dtype.kind == "f":
                wrong, whole = np.square(ours.astype(np.float64) - theirs), np.square(theirs, dtype=np.float64)
            else:
                wrong, whole = np.not_equal(ours, theirs), np.ones(theirs.shape)
                self._counted.add(name)
            self._sums[name] = self._sums.get(name, 0) + np.array([wrong.sum(), whole.sum()])
            if place == 0 and ours.shape[:1] == (count,) and ours.size:
                each = flat(wrong).sum(1) / np.maximum(flat(whole).sum(1), 1e-30)
                each = 100 * (each if name in self._counted else np.sqrt(each))
                self.form = form_of(ours.shape[1:])
                self.worst.add(each, each, "{:.3g}% off", ours, theirs)

    @property
    def percent(self) -> dict[str, float]:
        shares = {name: float(wrong / whole if whole else wrong > 0) for name, (wrong, whole) in self._sums.items()}
        return {name: 100 * (share if name in self._counted else math.sqrt(share)) for name, share in shares.items()}
