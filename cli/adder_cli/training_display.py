"""What `train` shows while it runs: a bar on a terminal, and the time left in logs too."""

import sys
import time
from contextlib import ExitStack
from typing import TYPE_CHECKING

from adder_cli.output import Advance, Output

if TYPE_CHECKING:
    from adder.training import Epoch, Progress

LOG_INTERVAL_SECONDS = 60
_STAGES = {"cnn": "fitting the CNN", "conversion": "converting", "training": "training"}


class TrainingDisplay:
    def __init__(self, output: Output) -> None:
        self._output = output
        self._bar = ExitStack()
        self._advance: Advance | None = None
        self._latest: Progress | None = None
        self._logged = time.monotonic()

    def on_step(self, progress: Progress) -> None:
        """A stage's bar opens at its first step, when its length is known."""
        stage = _STAGES[progress.stage]
        if self._advance is None or self._latest is None or self._latest.stage != progress.stage:
            self._bar.close()
            self._advance = self._bar.enter_context(self._output.progress(stage, progress.steps - progress.step + 1))
        self._latest = progress
        self._advance(
            note=f"epoch {progress.epoch}/{progress.epochs}, loss {progress.loss:.3f}" * bool(progress.epochs)
        )
        if not sys.stderr.isatty() and time.monotonic() - self._logged > LOG_INTERVAL_SECONDS:
            self._log(f"{stage}: {progress.step} of {progress.steps}")

    def on_epoch(self, epoch: Epoch) -> None:
        held_out = "" if epoch.holdout_top1 is None else f", held out {percent(epoch.holdout_top1)}"
        training = f"loss {epoch.loss:.3f}, training {percent(epoch.train_top1)}"
        self._log(f"{'CNN ' * (epoch.stage == 'cnn')}epoch {epoch.epoch}: {training}{held_out}, {epoch.seconds:.1f} s")

    def close(self) -> None:
        self._bar.close()

    def _log(self, line: str) -> None:
        if left := self._latest and self._latest.seconds_left:
            line += f"; about {left:.0f} s left" if left < 100 else f"; about {left / 60:.0f} min left"
        self._output.note(line)
        self._logged = time.monotonic()


def percent(value: float | None) -> str | None:
    return None if value is None else f"{value:.2f}%"
