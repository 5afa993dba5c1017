"""The stages that come before an AdderNet's training when a run starts from a pretrained CNN."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from adder.batch_norm import refresh_batch_norm
from adder.checkpoint import load_model
from adder.conversion import Conversion, convert
from adder.conversion.samples import MOST_SAMPLES
from adder.training.assembly import build_converted
from adder.training.features import fit_head
from adder.training.job import Job
from adder.training.losses import Loss
from adder.training.memory import release_freed_memory
from adder.training.progress import Clock
from adder.training.run_folder import Epoch
from adder.training.trainer import Trainer
from adder_runtime.errors import InputError

STATISTICS_SAMPLES = 256


@dataclass(frozen=True)
class CnnScores:
    holdout_top1: float | None
    test_top1: float | None


def start_head(job: Job) -> None:
    """Give the pretrained network a head that already tells the classes apart."""

    def fitted() -> dict[str, Tensor]:
        # Training will normalise by this data's statistics, so the head must be fitted under them.
        refresh_batch_norm(job.model.to(job.processes.device), job.batches.spare(STATISTICS_SAMPLES))
        fit_head(job.model, job.batches.for_head())
        return _weights(job.model)

    job.model.load_state_dict(job.processes.on_leader(fitted))


def fit_cnn(
    job: Job, file: Path, resuming: bool, loss: Loss | None, clock: Clock, on_epoch: Callable[[Epoch], None] | None
) -> CnnScores:
    """Fine-tune `job.model` as a CNN, keeping it in `file` after each epoch."""
    recipe, on_leader = job.settings.recipe.for_cnn(), job.processes.on_leader

    def read() -> tuple[dict[str, Tensor], dict[str, Any], dict[str, Any] | None] | None:
        if not (resuming and file.exists()):
            return None
        saved = load_model(file, job.settings.network.arch)
        return saved.model.state_dict(), saved.provenance, saved.progress

    if saved := on_leader(read):
        weights, provenance, progress = saved
        if provenance.get("run") != job.settings.identity:
            raise InputError(f"cannot resume: {file} is not the CNN that this run wrote")
        job.model.load_state_dict(weights)
        if progress is None:
            return CnnScores(provenance["holdout_top1"], provenance["test_top1"])
    elif job.settings.recipe.cnn_epochs:
        start_head(job)
    trainer = Trainer(job.model, job.batches, job.processes, job.teacher, recipe, loss, "cnn")
    history = trainer.restore(saved[2], file) if saved else []

    def save(progress: dict[str, Any] | None, **scores: Any) -> None:
        facts = {"recipe": asdict(recipe), "epoch": len(history), "run": job.settings.identity}
        job.checkpoint(job.model, progress, **facts, **scores).save(file)

    for number in range(len(history) + 1, job.settings.recipe.cnn_epochs + 1):
        history.append(trainer.train_epoch(number, job.holdout, clock))
        on_leader(lambda: save(trainer.progress(history)))
        if on_epoch:
            on_epoch(history[-1])

    def finish() -> CnnScores:
        holdout_top1 = history[-1].holdout_top1 if history else job.holdout and trainer.top1(job.holdout)
        scores = CnnScores(holdout_top1, job.test and trainer.top1(job.test))  # type: ignore[arg-type]
        save(None, **asdict(scores))
        return scores

    scores = on_leader(finish)
    job.model.load_state_dict(on_leader(lambda: _weights(job.model)))  # only the leader refreshed its statistics
    return scores


def converted(job: Job, clock: Clock, notify: Callable[[str], None]) -> tuple[nn.Module, dict[str, Any]]:
    """The AdderNet that `job.model` becomes, and what the conversion reported."""

    def layer_done(done: int, layers: int) -> None:
        release_freed_memory()
        clock.tick("conversion", 0, 0, done, layers, 0)

    def work() -> tuple[dict[str, Tensor], Conversion]:
        release_freed_memory()
        reports: list[Conversion] = []
        model = convert(
            deepcopy(job.model).to(job.processes.device),
            job.batches.spare(min(MOST_SAMPLES, 8 * len(job.batches.dataset))),
            remove=job.settings.recipe.remove,
            keep=job.settings.recipe.keep,
            drop=job.settings.recipe.drop,
            stem=job.settings.recipe.stem or None,
            report=reports.append,
            progress=layer_done,
        )
        if not reports[0].converted:
            raise InputError(f"{job.settings.init} has no layer that can become an adder layer:\n{reports[0]}")
        return _weights(model), reports[0]

    weights, report = job.processes.on_leader(work)
    release_freed_memory()
    notify(
        f"converted {len(report.converted)} of {len(report.converted) + len(report.left)} layers, "
        f"which removes {report.multiplications_removed:.1%} of the multiplications"
    )
    return build_converted(job.settings, weights), asdict(report)


def _weights(model: nn.Module) -> dict[str, Tensor]:
    return {key: tensor.cpu() for key, tensor in model.state_dict().items()}
