"""The folder in which a run keeps its settings, checkpoints and metrics."""

import fcntl
import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from adder.training.progress import Stage
from adder.training.settings import Settings
from adder_runtime.errors import InputError
from adder_runtime.files import StrPath, atomic_output


@dataclass(frozen=True)
class Epoch:
    """One epoch's metrics. Accuracies are in percent; `k` has each learned shortcut coefficient, by block."""

    epoch: int
    learning_rate: float
    loss: float
    train_top1: float
    holdout_top1: float | None
    seconds: float
    k: dict[str, float]
    stage: Stage = "training"


class RunFolder:
    def __init__(self, path: StrPath) -> None:
        self.path = Path(path)
        self.settings = self.path / "settings.json"
        self.last = self.path / "last.pt"
        self.best = self.path / "best.pt"
        self.cnn = self.path / "cnn.pt"
        self.next_cnn = self.path / ".cnn.next.pt"  # while an earlier run is still whole
        self.metrics = self.path / "metrics.json"
        self.plot = self.path / "metrics.png"
        self._lock: int | None = None

    @property
    def files(self) -> tuple[Path, ...]:
        return self.last, self.best, self.cnn, self.metrics, self.plot, self.settings

    def check_unused(self, overwrite: bool) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file, and a run needs a folder")
        if not overwrite and any(file.exists() for file in self.files):
            raise InputError(
                f"{self.path} already holds a run: continue it with --resume, replace it with --overwrite, "
                "or choose another folder"
            )

    def lock(self) -> None:
        """Keep other runs out until `unlock`, or until this process ends in any way."""
        self.path.mkdir(parents=True, exist_ok=True)
        self._lock = os.open(self.path, os.O_RDONLY)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise InputError(f"another process is training in {self.path}") from error

    def unlock(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def take_over(self, settings: Settings) -> None:
        """End an earlier run here, whose best.pt has just been replaced. At no moment can a mix of the two resume."""
        for file in (self.last, self.cnn, self.metrics, self.plot):
            file.unlink(missing_ok=True)
        if settings.converts:
            self.next_cnn.replace(self.cnn)
        self.write_settings(settings)

    def read_settings(self) -> Settings:
        try:
            values = json.loads(self.settings.read_bytes())
            if "data_fingerprint" in values and "seen_before" not in values:
                raise InputError(
                    f"cannot resume: adderctl 0.1.0 began the run in {self.path}, and divided the data otherwise. "
                    f"To go on, start a new run with --init {self.last}"
                )
            return Settings.from_dict(values)
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"{self.settings} is damaged: {type(error).__name__}: {error}") from error

    def write_settings(self, settings: Settings) -> None:
        _write_json(self.settings, asdict(settings))

    def write_metrics(self, history: list[Epoch], **facts: Any) -> None:
        _write_json(self.metrics, {**facts, "epochs": [asdict(epoch) for epoch in history]})


def _write_json(path: Path, content: Any) -> None:
    with atomic_output(path) as temporary:
        temporary.write_text(json.dumps(content, indent=2) + "\n")
