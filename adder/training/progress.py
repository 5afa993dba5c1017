"""How far a run has come."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

Stage = Literal["cnn", "conversion", "training"]


@dataclass(frozen=True)
class Progress:
    """Reported after each step. `step` and `steps` count over the stage, and `seconds_left` over the whole run.

    Only a run from a pretrained network has stages before "training". A conversion's steps are its layers.
    """

    epoch: int
    epochs: int
    step: int
    steps: int
    loss: float
    stage: Stage = "training"
    seconds_left: float | None = None


class Clock:
    """`costs` has each stage's work, in any one unit, and in the order in which the stages run."""

    def __init__(self, costs: Mapping[Stage, float], report: Callable[[Progress], None] | None) -> None:
        self._costs, self._report = costs, report
        self._start: tuple[float, float] | None = None

    def tick(self, stage: Stage, epoch: int, epochs: int, step: int, steps: int, loss: float) -> None:
        stages = list(self._costs)
        left = self._costs[stage] * (1 - step / steps) + sum(
            map(self._costs.__getitem__, stages[stages.index(stage) + 1 :])
        )
        started, at_start = self._start = self._start or (time.monotonic(), left)
        seconds = (time.monotonic() - started) * left / (at_start - left) if left < at_start else None
        if self._report:
            self._report(Progress(epoch, epochs, step, steps, loss, stage, seconds))
