"""Reading and checking every input of a run, before anything is written."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

from adder.checkpoint import Checkpoint
from adder.training.assembly import build_model, build_teacher, split_holdout
from adder.training.batches import TrainingBatches
from adder.training.defaults import resolve
from adder.training.processes import Processes
from adder.training.recipes import Recipe
from adder.training.settings import Request, Settings, fingerprint, seen_by
from adder.training.sizes import DEFAULT_SIZE, named_size
from adder.training.sources import load_pretrained, load_start, load_teacher, weights_fingerprint
from adder.training.tensor_shapes import NARROWEST_PICTURE, default_arch, takes_tensors
from adder_runtime.data import ArrayDataset, seen
from adder_runtime.data.samples import Samples
from adder_runtime.data.seen import Seen
from adder_runtime.data.shares import open_for_training
from adder_runtime.data.summary import announce
from adder_runtime.data.tensors import TensorDataset
from adder_runtime.errors import InputError


@dataclass(frozen=True)
class Job:
    """In a run that converts, `model` is the CNN, and `teacher` is the CNN's teacher."""

    settings: Settings
    model: nn.Module
    teacher: nn.Module | None
    batches: TrainingBatches
    holdout: Samples | None
    test: Samples | None
    seen: Seen
    processes: Processes

    def checkpoint(self, model: nn.Module, progress: dict[str, Any] | None = None, **facts: Any) -> Checkpoint:
        settings = self.settings.describing(model)
        provenance = settings.provenance() | facts | {seen.KEY: self.seen.to_json()}
        return Checkpoint(model, settings.network, settings.preprocess, settings.class_names, provenance, progress)


def prepare(
    request: Request, settings: Settings | None, started: bool, processes: Processes, notify: Callable[[str], None]
) -> Job:
    """`settings` are those of a run that resumes, which has `started` if it has a checkpoint to go on from."""
    data = (settings or request).data
    if data is None:
        raise InputError("name the training data with --data")
    init, teacher = _load_sources(request, settings, started)
    if settings is None:
        test_share = Recipe().override(request.overrides).test_share
        divide = partial(open_for_training, data, seen_by(init, teacher), test_share, notify)
        division = divide(raw=takes_tensors(request.arch, init))
        if request.is_pretrained and request.pretrained is None:
            if isinstance(division.train, ArrayDataset) and min(division.train.pixels.shape[1:3]) < NARROWEST_PICTURE:
                division = divide(raw=True)  # a few channels of positive readings
            if isinstance(division.train, TensorDataset):
                request = replace(request, arch=default_arch(division.train))
            else:
                request = replace(request, pretrained=DEFAULT_SIZE)
        if init is None and request.pretrained:  # last, since it may be a download
            init = load_pretrained(request.pretrained, request.arch, request.shortcut)
        settings = resolve(request, division, init, teacher, processes)
        if init and settings.preprocess and not (init.preprocess or request.preprocess):
            notify(f"{settings.init} does not say how its pictures were prepared; using {settings.preprocess}")
    else:
        seen_before, raw = Seen.from_json(settings.seen_before), settings.preprocess is None
        division = open_for_training(data, seen_before, settings.recipe.test_share, notify, raw=raw)
        if fingerprint(division) != settings.data_fingerprint:
            raise InputError(
                f"cannot resume: {settings.data} does not hold the {division.train.noun} that the run began with. "
                "To go on with these, start a new run with --init and this run's last.pt"
            )
    model = build_model(settings, init, division.train)
    if not settings.pretrained:
        settings = settings.describing(model)
    if teacher and settings.teacher_fingerprint == settings.init_fingerprint:  # bare weights, as for --init
        teacher = replace(teacher, preprocess=teacher.preprocess or settings.preprocess)
    training, holdout = split_holdout(division, settings)
    announce(
        notify,
        {"training": training, "test": division.test},
        settings.preprocess,
        holdout=holdout and f"{len(holdout):,} further training {holdout.noun}, which score each epoch",
        augmentation=settings.recipe.augmentation,
        network=_describe_start(settings),
        device=processes.device,
    )
    batches = TrainingBatches(training, settings.inputs, settings.recipe, settings.seed)
    teacher_model = build_teacher(settings, teacher, batches) if teacher else None
    return Job(settings, model, teacher_model, batches, holdout, division.test, division.seen, processes)


def _load_sources(
    request: Request, stored: Settings | None, started: bool
) -> tuple[Checkpoint | None, Checkpoint | None]:
    """The starting weights and the teacher. Once a run has `started`, the first is read only to check a named one."""
    sources, network = stored or request, stored.network if stored else request
    if request.init and request.pretrained:
        raise InputError("--from converts a CNN and --init continues a model as it is: give one of them")
    init = teacher = None
    if stored and stored.pretrained:
        if stored.init and (request.pretrained or not started):
            init = load_pretrained(stored.init, request.arch, request.shortcut)
    elif request.pretrained:
        if Path(request.pretrained).exists() and not named_size(request.pretrained):
            init = load_pretrained(request.pretrained, request.arch, request.shortcut)
    elif sources.init and (request.init or not started):
        init = load_start(sources.init, network.arch, network.shortcut)
    if sources.teacher and sources.init and Path(sources.teacher).resolve() == Path(sources.init).resolve():
        teacher = load_start(sources.teacher, network.arch, network.shortcut)  # --arch describes it too
    elif sources.teacher:
        teacher = load_teacher(sources.teacher, request.teacher_arch, network.arch)
    for name, model in (("init", init), ("teacher", teacher)):
        if stored and model and weights_fingerprint(model) != getattr(stored, f"{name}_fingerprint"):
            option = "from" if name == "init" and stored.pretrained else name
            raise InputError(f"cannot resume: {getattr(stored, name)} is not the --{option} that the run began with")
    return init, teacher


def _describe_start(settings: Settings) -> str:
    if settings.pretrained:
        return f"{settings.init}, pretrained" + (": fitted to the classes, then converted" * settings.converts)
    if settings.init:
        return f"{settings.network.arch}, from {settings.init}"
    advice = ". Photos score far higher from a pretrained network: leave out --arch, or name one with --from"
    return f"{settings.network.arch}, from scratch{advice if settings.preprocess else ''}"
