"""One training run, from a request to a run folder."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from adder.checkpoint import load_model
from adder.conversion.modules import is_converted
from adder.training import pretrained
from adder.training.assembly import build_converted
from adder.training.job import Job, prepare
from adder.training.losses import Loss
from adder.training.memory import reuse_freed_memory
from adder.training.plot import plot_metrics
from adder.training.processes import join_processes
from adder.training.progress import Clock, Progress, Stage
from adder.training.run_folder import Epoch, RunFolder
from adder.training.settings import Request, Settings, continued
from adder.training.trainer import Trainer
from adder_runtime.errors import CheckError, InputError
from adder_runtime.files import StrPath, refuse_overwriting_input

PLOT_INTERVAL_SECONDS = 30
CONVERSION_COST, TAUGHT_COST = 5000, 1.4  # in pictures that the CNN trains on


@dataclass(frozen=True)
class Result:
    """`test_top1` is the best checkpoint's score on the test split, or None where there is none.

    A run that converted a CNN also gives that CNN's file and scores, and the share of its multiplications removed.
    """

    best: Path
    last: Path
    best_epoch: int
    holdout_top1: float | None
    test_top1: float | None
    epochs: list[Epoch]
    settings: Settings
    cnn: Path | None = None
    cnn_holdout_top1: float | None = None
    cnn_test_top1: float | None = None
    multiplications_removed: float | None = None


def train(
    request: Request,
    folder: StrPath,
    *,
    resume: bool = False,
    overwrite: bool = False,
    device: str | None = None,
    loss: Loss | None = None,
    on_step: Callable[[Progress], None] | None = None,
    on_epoch: Callable[[Epoch], None] | None = None,
    notify: Callable[[str], None] = lambda _: None,
) -> Result:
    """Train into `folder`. With `resume`, go on after the last finished epoch there, or start if there is no run.

    `loss` replaces the recipe's. `notify` hears what was understood of the data, of anything in it that was passed
    over, and of downloads.
    """
    if resume and overwrite:
        raise InputError("--resume and --overwrite contradict each other")
    reuse_freed_memory()
    run = RunFolder(folder)
    processes = join_processes(device)
    try:
        stored = processes.on_leader(lambda: _stored_settings(run, request, resume, overwrite))
        resuming = stored is not None
        started = resuming and processes.on_leader(
            lambda: (run.cnn if stored and stored.converts else run.last).exists()
        )
        job = prepare(request, stored, started, processes, notify)
        replacing = processes.on_leader(lambda: _claim(run, job.settings, resuming, overwrite))
        session = _Session(run, job, loss, Clock(_costs(job), on_step), on_epoch, replacing)
        try:
            session.start(resuming, notify)
            session.train()
        except CheckError as error:
            epochs = len(session.history)
            kept = f"{run.last} keeps epoch {epochs}" if epochs else "no epoch had finished"
            kept += f", and {run.path} keeps the earlier run" if replacing and not epochs else ""
            raise CheckError(f"{error}, so the run stopped; {kept}. Try a lower learning rate") from error
        return processes.on_leader(session.finish)
    finally:
        run.unlock()


def _stored_settings(run: RunFolder, request: Request, resume: bool, overwrite: bool) -> Settings | None:
    if resume and run.settings.exists():
        return continued(run.read_settings(), request)
    if resume and (request.data is None or run.last.exists()):
        raise InputError(f"there is no run to resume: {run.settings} does not exist")
    run.check_unused(overwrite)
    for file in run.files:
        refuse_overwriting_input(file, request.init, request.pretrained, request.teacher)
    return None


def _claim(run: RunFolder, settings: Settings, resuming: bool, overwrite: bool) -> bool:
    """Whether an earlier run is to be replaced. All of it stays until the first new checkpoint exists."""
    run.lock()
    if not resuming:
        run.check_unused(overwrite)  # again, now that no other run can start here
        run.next_cnn.unlink(missing_ok=True)
        if any(file.exists() for file in run.files):
            return True
    run.write_settings(settings)
    return False


def _costs(job: Job) -> dict[Stage, float]:
    recipe, pictures = job.settings.recipe, len(job.batches) * job.batches.batch_size
    conversion = min(CONVERSION_COST, 20 * len(job.batches.dataset))
    return {
        "cnn": recipe.cnn_epochs * pictures,
        "conversion": conversion,
        "training": recipe.epochs * pictures * TAUGHT_COST,
    }


@dataclass
class _Session:
    """The work of one call. Every process makes the same calls, and the leader alone touches the folder."""

    run: RunFolder
    job: Job
    loss: Loss | None
    clock: Clock
    on_epoch: Callable[[Epoch], None] | None
    replacing: bool

    def __post_init__(self) -> None:
        self.history: list[Epoch] = []
        self.facts: dict[str, Any] = {}

    def start(self, resuming: bool, notify: Callable[[str], None]) -> None:
        """Get the trainer to where the run stands: at its last checkpoint, or before its first epoch."""
        job, run = self.job, self.run
        model, teacher = job.model, job.teacher
        saved = job.processes.on_leader(lambda: self._read_last() if resuming and run.last.exists() else None)
        weights, progress = saved or ({}, {})
        if job.settings.converts:
            file = run.next_cnn if self.replacing else run.cnn
            scores = pretrained.fit_cnn(job, file, resuming, self.loss, self.clock, self.on_epoch)
            teacher, report = job.model, progress.get("conversion")
            if not saved:
                model, report = pretrained.converted(job, self.clock, notify)
            self.facts = {f"cnn_{name}": score for name, score in vars(scores).items()} | {"conversion": report}
        elif job.settings.pretrained and not saved:
            pretrained.start_head(job)
        try:
            if is_converted(weights):
                model = build_converted(job.settings, weights)
            elif saved:
                model.load_state_dict(weights)
        except RuntimeError as error:
            raise InputError(f"cannot resume: {run.last} is not a checkpoint that this run wrote") from error
        self.trainer = Trainer(model, job.batches, job.processes, teacher, loss=self.loss)
        if saved:
            self.history = self.trainer.restore(progress, run.last)
            return
        if job.settings.recipe.bits:
            self.trainer.start_rounding()
        if job.settings.converts and not self.replacing:
            job.processes.on_leader(lambda: self._save_last(epoch=0))

    def train(self) -> None:
        plotted = time.monotonic()
        for number in range(len(self.history) + 1, self.job.settings.recipe.epochs + 1):
            self.history.append(self.trainer.train_epoch(number, self.job.holdout, self.clock))
            if plot := time.monotonic() - plotted > PLOT_INTERVAL_SECONDS:
                plotted = time.monotonic()
            self.job.processes.on_leader(lambda: self._save(plot))
            if self.on_epoch:
                self.on_epoch(self.history[-1])

    def finish(self) -> Result:
        run, settings, best = self.run, self.job.settings, self._best()
        plot_metrics(self.history, run.plot)
        self.trainer.model.load_state_dict(load_model(run.best, settings.network.arch).model.state_dict())
        test_top1 = None if self.job.test is None else self.trainer.top1(self.job.test)
        run.write_metrics(self.history, test_top1=test_top1, **self.facts)
        result = Result(run.best, run.last, best.epoch, best.holdout_top1, test_top1, self.history, settings)
        return replace(result, cnn=run.cnn, **self._summary()) if settings.converts else result

    def _read_last(self) -> tuple[dict[str, Any], dict[str, Any]]:
        last = load_model(self.run.last, self.job.settings.network.arch)
        return last.model.state_dict(), last.progress or {}

    def _summary(self) -> dict[str, Any]:
        facts = dict(self.facts)
        if report := facts.pop("conversion", None):
            facts["multiplications_removed"] = report["multiplications_removed"]
        return facts

    def _best(self) -> Epoch:
        """The latest epoch whose held-out score is as good as any, within the tolerance."""
        floor = max(epoch.holdout_top1 or 0 for epoch in self.history) - self.job.settings.recipe.tolerance
        return [epoch for epoch in self.history if (epoch.holdout_top1 or 0) >= floor][-1]

    def _save(self, plot: bool) -> None:
        facts: dict[str, Any] = {"epoch": len(self.history), "holdout_top1": self.history[-1].holdout_top1}
        # last.pt decides where a run resumes. Written second, a kill between the two only repeats this epoch.
        if self._best() is self.history[-1]:
            self.job.checkpoint(self.trainer.model, **facts, **self._summary()).save(self.run.best)
        if self.replacing and len(self.history) == 1:
            self.run.take_over(self.job.settings)
        self._save_last(**facts)
        self.run.write_metrics(self.history, test_top1=None, **self.facts)
        if plot:
            plot_metrics(self.history, self.run.plot)

    def _save_last(self, **facts: Any) -> None:
        progress = self.trainer.progress(self.history) | {"conversion": self.facts.get("conversion")}
        self.job.checkpoint(self.trainer.model, progress, **facts, **self._summary()).save(self.run.last)
