"""One training run, from a request to a run folder."""

import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from adder.checkpoint import Checkpoint, load_model
from adder.low_bit import levels_of, set_levels
from adder.training.assembly import build_model, build_teacher, load_teacher, split_holdout
from adder.training.batches import TrainingBatches, cached
from adder.training.plot import plot_metrics
from adder.training.processes import Processes, join_processes
from adder.training.run_folder import Epoch, RunFolder
from adder.training.settings import Request, Settings, continued, fingerprint, resolve
from adder.training.trainer import Progress, Trainer
from adder_runtime.data import Dataset, open_dataset
from adder_runtime.errors import CheckError, InputError
from adder_runtime.files import StrPath, refuse_overwriting_input

PLOT_INTERVAL_SECONDS = 30


@dataclass(frozen=True)
class Result:
    """`test_top1` is the best checkpoint's score on the test split, or None where the data has none."""

    best: Path
    last: Path
    best_epoch: int
    holdout_top1: float | None
    test_top1: float | None
    epochs: list[Epoch]
    settings: Settings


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

    `notify` hears of downloads, and of anything in the data that was passed over.
    """
    if resume and overwrite:
        raise InputError("--resume and --overwrite contradict each other")
    run = RunFolder(folder)
    processes = join_processes(device)
    try:
        stored = processes.on_leader(lambda: _stored_settings(run, request, resume, overwrite))
        settings, trainer, holdout, test = _prepare(request, stored, run, processes, notify)
        processes.on_leader(lambda: _claim(run, settings, stored is not None, overwrite))
        history = _restore(run, settings, trainer)
        plotted = time.monotonic()
        for number in range(len(history) + 1, settings.recipe.epochs + 1):
            try:
                history.append(trainer.train_epoch(number, holdout, on_step))
            except CheckError as error:
                kept = f"{run.last} keeps epoch {len(history)}" if history else "no epoch had finished"
                raise CheckError(f"{error}, so the run stopped; {kept}. Try a lower learning rate") from error
            if plot := time.monotonic() - plotted > PLOT_INTERVAL_SECONDS:
                plotted = time.monotonic()
            processes.on_leader(lambda: _save(run, settings, trainer, history, plot))
            if on_epoch:
                on_epoch(history[-1])
        return processes.on_leader(lambda: _finish(run, settings, trainer, history, test))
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
) -> tuple[Settings, Trainer, Dataset | None, Dataset | None]:
    """Read and check every input, writing nothing."""
    sources = settings or request
    if sources.data is None:
        raise InputError("name the training data with --data")
    network = settings.network if settings else request
    init = teacher = None
    if sources.init and not (settings and processes.on_leader(run.last.exists)):
        init = load_model(sources.init, network.arch, network.shortcut)
    self_taught = sources.teacher and sources.init and Path(sources.teacher).resolve() == Path(sources.init).resolve()
    if sources.teacher and self_taught:
        teacher = load_model(sources.teacher, network.arch, network.shortcut)  # --arch describes this one too
    elif sources.teacher:
        teacher = load_teacher(sources.teacher)
    dataset = open_dataset(sources.data, "train", notify=notify)
    for note in dataset.notes:
        notify(note)
    if settings is None:
        settings = resolve(request, dataset, init, teacher)
        if init and not (init.preprocess or request.preprocess):
            notify(f"{request.init} does not say how its pictures were prepared; using {settings.preprocess}")
    elif fingerprint(dataset) != settings.data_fingerprint:
        raise InputError(f"cannot resume: {settings.data} does not hold the pictures that the run began with")
    model = build_model(settings, init)
    if teacher and self_taught:  # bare weights take the run's preprocessing, as they do for --init
        teacher = replace(teacher, preprocess=teacher.preprocess or settings.preprocess)
    teacher_model = build_teacher(settings, teacher) if teacher else None
    training, holdout = split_holdout(dataset, settings)
    batches = TrainingBatches(training, settings.preprocess, settings.recipe, settings.seed)
    test = None if dataset.split is None else _test_split(settings, notify)
    return settings, Trainer(model, batches, processes, teacher_model), holdout, test


def _test_split(settings: Settings, notify: Callable[[str], None]) -> Dataset | None:
    try:
        test = open_dataset(settings.data, "test", notify=notify)
    except InputError as error:  # a training split alone is enough to train on
        notify(f"there will be no test score: {error}")
        return None
    return cached(test, settings.preprocess)  # now, so that a damaged picture is named before hours of training


def _claim(run: RunFolder, settings: Settings, resuming: bool, overwrite: bool) -> None:
    run.lock()
    if not resuming:
        run.check_unused(overwrite)  # again, now that no other run can start here
        run.clear()
    run.write_settings(settings)


def _restore(run: RunFolder, settings: Settings, trainer: Trainer) -> list[Epoch]:
    def read() -> tuple[Any, Any, Any] | None:
        if not run.last.exists():
            return None
        last = load_model(run.last, settings.network.arch)
        return last.model.state_dict(), levels_of(last.model), last.progress

    if (saved := trainer.processes.on_leader(read)) is None:
        if settings.recipe.bits:
            trainer.start_rounding()
        return []
    weights, levels, progress = saved
    set_levels(trainer.model, levels)
    try:
        trainer.model.load_state_dict(weights)
        trainer.optimizer.load_state_dict(progress["optimizer"])
        return [Epoch(**epoch) for epoch in progress["history"]]
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"cannot resume: {run.last} is not a checkpoint that this run wrote as its last") from error


def _best(history: list[Epoch]) -> Epoch:
    return max(history, key=lambda epoch: (epoch.holdout_top1 or 0, epoch.epoch))


def _save(run: RunFolder, settings: Settings, trainer: Trainer, history: list[Epoch], plot: bool) -> None:
    provenance = settings.provenance() | {"epoch": len(history), "holdout_top1": history[-1].holdout_top1}
    parts = (trainer.model, settings.network, settings.preprocess, settings.class_names, provenance)
    # last.pt decides where a run resumes. Written second, a kill between the two only repeats this epoch.
    if _best(history) is history[-1]:
        Checkpoint(*parts).save(run.best)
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
