"""One training run, from a request to a run folder."""

import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from adder.checkpoint import Checkpoint, load_model
from adder.training.assembly import build_model, build_teacher, split_holdout
from adder.training.batches import TrainingBatches
from adder.training.plot import plot_metrics
from adder.training.processes import Processes, join_processes
from adder.training.recipes import Recipe
from adder.training.run_folder import Epoch, RunFolder
from adder.training.settings import Request, Settings, continued, fingerprint, resolve, seen_by
from adder.training.sources import load_start, load_teacher, weights_fingerprint
from adder.training.trainer import Progress, Trainer
from adder_runtime.data import Dataset, seen
from adder_runtime.data.seen import Seen
from adder_runtime.data.shares import open_for_training
from adder_runtime.data.summary import announce
from adder_runtime.errors import CheckError, InputError
from adder_runtime.files import StrPath, refuse_overwriting_input

PLOT_INTERVAL_SECONDS = 30


@dataclass(frozen=True)
class Result:
    """`test_top1` is the best checkpoint's score on the test split, or None where there is none."""

    best: Path
    last: Path
    best_epoch: int
    holdout_top1: float | None
    test_top1: float | None
    epochs: list[Epoch]
    settings: Settings


@dataclass(frozen=True)
class _Prepared:
    settings: Settings
    trainer: Trainer
    holdout: Dataset | None
    test: Dataset | None
    seen: Seen


def train(
    request: Request,
    folder: StrPath,
    *,
    resume: bool = False,
    overwrite: bool = False,
    device: str | None = None,
    on_step: Callable[[Progress], None] | None = None,
    on_epoch: Callable[[Epoch], None] | None = None,
    notify: Callable[[str], None] = lambda _: None,
) -> Result:
    """Train into `folder`. With `resume`, go on after the last finished epoch there, or start if there is no run.

    `notify` hears what was understood of the data, of anything in it that was passed over, and of downloads.
    """
    if resume and overwrite:
        raise InputError("--resume and --overwrite contradict each other")
    run = RunFolder(folder)
    processes = join_processes(device)
    try:
        stored = processes.on_leader(lambda: _stored_settings(run, request, resume, overwrite))
        prepared = _prepare(request, stored, run, processes, notify)
        settings, trainer = prepared.settings, prepared.trainer
        replacing = processes.on_leader(lambda: _claim(run, settings, stored is not None, overwrite))
        history = _restore(run, settings, trainer, stored is not None)
        plotted = time.monotonic()
        for number in range(len(history) + 1, settings.recipe.epochs + 1):
            try:
                history.append(trainer.train_epoch(number, prepared.holdout, on_step))
            except CheckError as error:
                kept = f"{run.last} keeps epoch {len(history)}" if history else "no epoch had finished"
                kept += f", and {run.path} keeps the earlier run" if replacing and not history else ""
                raise CheckError(f"{error}, so the run stopped; {kept}. Try a lower learning rate") from error
            if plot := time.monotonic() - plotted > PLOT_INTERVAL_SECONDS:
                plotted = time.monotonic()
            processes.on_leader(lambda: _save(run, prepared, history, plot, replacing and len(history) == 1))
            if on_epoch:
                on_epoch(history[-1])
        return processes.on_leader(lambda: _finish(run, settings, trainer, history, prepared.test))
    finally:
        run.unlock()


def _stored_settings(run: RunFolder, request: Request, resume: bool, overwrite: bool) -> Settings | None:
    if resume and run.settings.exists():
        return continued(run.read_settings(), request)
    if resume and (request.data is None or run.last.exists()):
        raise InputError(f"there is no run to resume: {run.settings} does not exist")
    run.check_unused(overwrite)
    for file in run.files:
        refuse_overwriting_input(file, request.init, request.teacher)
    return None


def _prepare(
    request: Request, settings: Settings | None, run: RunFolder, processes: Processes, notify: Callable[[str], None]
) -> _Prepared:
    """Read and check every input, writing nothing."""
    data = (settings or request).data
    if data is None:
        raise InputError("name the training data with --data")
    started = settings is not None and processes.on_leader(run.last.exists)
    init, teacher = _load_sources(request, settings, started)
    if settings is None:
        test_share = Recipe().override(request.overrides).test_share
        division = open_for_training(data, seen_by(init, teacher), test_share, notify)
        settings = resolve(request, division, init, teacher)
        if init and not (init.preprocess or request.preprocess):
            notify(f"{request.init} does not say how its pictures were prepared; using {settings.preprocess}")
    else:
        division = open_for_training(data, Seen.from_json(settings.seen_before), settings.recipe.test_share, notify)
        if fingerprint(division) != settings.data_fingerprint:
            raise InputError(
                f"cannot resume: {settings.data} does not hold the pictures that the run began with. "
                "To go on with these, start a new run with --init and this run's last.pt"
            )
    model = build_model(settings, init, division.train)
    settings = settings.describing(model)
    if teacher and settings.teacher_fingerprint == settings.init_fingerprint:
        teacher = replace(
            teacher, preprocess=teacher.preprocess or settings.preprocess
        )  # as bare weights do for --init
    teacher_model = build_teacher(settings, teacher, division.train) if teacher else None
    training, holdout = split_holdout(division, settings)
    announce(
        notify,
        {"training": training, "test": division.test},
        settings.preprocess,
        holdout=holdout and f"{len(holdout):,} further training pictures, which choose the best epoch",
        augmentation=settings.recipe.augmentation,
        device=processes.device,
    )
    batches = TrainingBatches(training, settings.preprocess, settings.recipe, settings.seed)
    return _Prepared(settings, Trainer(model, batches, processes, teacher_model), holdout, division.test, division.seen)


def _load_sources(
    request: Request, stored: Settings | None, started: bool
) -> tuple[Checkpoint | None, Checkpoint | None]:
    """The starting weights and the teacher. Once a run has `started`, the first is read only to check a named one."""
    sources, network = stored or request, stored.network if stored else request
    init = teacher = None
    if sources.init and (request.init or not started):
        init = load_start(sources.init, network.arch, network.shortcut)
    if sources.teacher and sources.init and Path(sources.teacher).resolve() == Path(sources.init).resolve():
        teacher = load_start(sources.teacher, network.arch, network.shortcut)  # --arch describes this one too
    elif sources.teacher:
        teacher = load_teacher(sources.teacher, request.teacher_arch, network.arch)
    for name, model in (("init", init), ("teacher", teacher)):
        if stored and model and weights_fingerprint(model) != getattr(stored, f"{name}_fingerprint"):
            raise InputError(f"cannot resume: {getattr(stored, name)} is not the --{name} that the run began with")
    return init, teacher


def _claim(run: RunFolder, settings: Settings, resuming: bool, overwrite: bool) -> bool:
    """Whether an earlier run is to be replaced. All of it stays until the first new checkpoint exists."""
    run.lock()
    if not resuming:
        run.check_unused(overwrite)  # again, now that no other run can start here
        if any(file.exists() for file in run.files):
            return True
    run.write_settings(settings)
    return False


def _restore(run: RunFolder, settings: Settings, trainer: Trainer, resuming: bool) -> list[Epoch]:
    def read() -> tuple[Any, Any] | None:
        if not (resuming and run.last.exists()):
            return None
        last = load_model(run.last, settings.network.arch)
        return last.model.state_dict(), last.progress

    if (saved := trainer.processes.on_leader(read)) is None:
        if settings.recipe.bits:
            trainer.start_rounding()
        return []
    weights, progress = saved
    try:
        trainer.model.load_state_dict(weights)
        trainer.optimizer.load_state_dict(progress["optimizer"])
        return [Epoch(**epoch) for epoch in progress["history"]]
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"cannot resume: {run.last} is not a checkpoint that this run wrote as its last") from error


def _best(history: list[Epoch]) -> Epoch:
    return max(history, key=lambda epoch: (epoch.holdout_top1 or 0, epoch.epoch))


def _save(run: RunFolder, prepared: _Prepared, history: list[Epoch], plot: bool, taking_over: bool) -> None:
    settings, trainer = prepared.settings, prepared.trainer
    state = {"epoch": len(history), "holdout_top1": history[-1].holdout_top1, seen.KEY: prepared.seen.to_json()}
    provenance = settings.provenance() | state
    parts = (trainer.model, settings.network, settings.preprocess, settings.class_names, provenance)
    # last.pt decides where a run resumes. Written second, a kill between the two only repeats this epoch.
    if _best(history) is history[-1]:
        Checkpoint(*parts).save(run.best)
    if taking_over:
        run.take_over(settings)
    progress = {"optimizer": trainer.optimizer.state_dict(), "history": [asdict(epoch) for epoch in history]}
    Checkpoint(*parts, progress).save(run.last)
    run.write_metrics(history)
    if plot:
        plot_metrics(history, run.plot)


def _finish(run: RunFolder, settings: Settings, trainer: Trainer, history: list[Epoch], test: Dataset | None) -> Result:
    plot_metrics(history, run.plot)
    trainer.model.load_state_dict(load_model(run.best, settings.network.arch).model.state_dict())
    test_top1 = None if test is None else trainer.top1(test)
    run.write_metrics(history, test_top1)
    best = _best(history)
    return Result(run.best, run.last, best.epoch, best.holdout_top1, test_top1, history, settings)
