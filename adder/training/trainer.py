"""The training loop. It knows nothing of files."""

import math
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from adder.adaptive_rate import AdderLayer
from adder.batch_norm import refresh_batch_norm
from adder.conversion.modules import Converted, as_convolutions
from adder.conversion.optimizer import RelativeAdam
from adder.low_bit import choose_levels
from adder.models.resnet import shortcut_coefficients
from adder.muon import Muon
from adder.training.batches import Inputs, TrainingBatches, arguments, evaluation_batches
from adder.training.features import freeze_before, last_feature_map, outputs_of
from adder.training.losses import Loss, Outputs, RecipeLoss
from adder.training.processes import Processes
from adder.training.progress import Clock, Stage
from adder.training.recipes import Recipe
from adder.training.run_folder import Epoch
from adder_runtime.data.samples import Samples
from adder_runtime.errors import CheckError, InputError

REFRESH_PICTURES = 2048
LEVEL_SAMPLES = 128
OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {"sgd": torch.optim.SGD, "muon": Muon}


class Trainer:
    def __init__(
        self,
        model: nn.Module,
        batches: TrainingBatches,
        processes: Processes,
        teacher: nn.Module | None = None,
        recipe: Recipe | None = None,
        loss: Loss | None = None,
        stage: Stage = "training",
    ) -> None:
        if batches.batch_size < 2 * processes.count:
            raise InputError(f"{processes.count} processes need a batch of at least {2 * processes.count} pictures")
        self.model = model.to(processes.device)
        self.teacher = None if teacher is None else teacher.to(processes.device).eval()
        self.batches = batches
        self.recipe = recipe or batches.recipe
        self.loss = loss or RecipeLoss(self.recipe)
        self.stage = stage
        self.processes = processes
        for module in model.modules():
            if isinstance(module, AdderLayer):
                module.fast_gradient = self.recipe.fast_gradient or getattr(module, "fast_gradient", False)
                module.moves_running_mean = False  # each epoch ends with a refresh
        self._in_bfloat16 = self.recipe.precision == "bfloat16"
        # A CNN runs two to three times as fast in bfloat16, and soft targets need no more bits.
        self._teacher_in_bfloat16 = processes.has_fast_bfloat16 and teacher is not None and not _has_adders(teacher)
        self._by_signs = self.recipe.optimizer == "adam" and any(isinstance(m, Converted) for m in model.modules())
        if self._by_signs:  # those layers are the CNN's own
            freeze_before(model, Converted, self._example())
        self._synchronised = processes.synchronised(model)
        self._feature_maps = self._find_feature_maps() if loss or self.recipe.feature_weight else (None, None)
        self.optimizer = self._make_optimizer()

    def _example(self) -> list[Tensor]:
        return [tensor[:2] for tensor in arguments(next(self.batches.spare(2))[0], self.processes.device)]

    def _find_feature_maps(self) -> tuple[nn.Module | None, nn.Module | None]:
        images = self._example()
        ours, theirs = (
            last_feature_map(self.model, images),
            None if self.teacher is None else last_feature_map(self.teacher, images),
        )
        if self.teacher is not None and self.recipe.feature_weight:
            with torch.no_grad():
                found = [
                    self._outputs(m.eval(), tap, images).features
                    for m, tap in ((self.model, ours), (self.teacher, theirs))
                ]
            if found[0] is not None and found[1] is not None and found[0].shape != found[1].shape:
                raise InputError("feature_weight needs a teacher whose last feature map has the shape of the student's")
        return ours, theirs

    def _make_optimizer(self) -> torch.optim.Optimizer:
        model = self.model
        if self.recipe.optimizer == "adam":
            return RelativeAdam(model, self.recipe.learning_rate, self.recipe.weight_decay)
        # Decay would pull k to 0, which is the plain network under Adams but not under LM.
        coefficients = shortcut_coefficients(model).values()
        undecayed = set(map(id, coefficients))
        groups: list[dict[str, Any]] = [
            {"params": [parameter for parameter in model.parameters() if id(parameter) not in undecayed]},
            {"params": list(coefficients), "weight_decay": 0},
        ]
        return OPTIMIZERS[self.recipe.optimizer](
            groups, self.recipe.learning_rate, momentum=self.recipe.momentum, weight_decay=self.recipe.weight_decay
        )

    def progress(self, history: list[Epoch]) -> dict[str, Any]:
        """What `restore` needs, beside the weights."""
        return {"optimizer": self.optimizer.state_dict(), "history": [asdict(epoch) for epoch in history]}

    def restore(self, progress: Any, source: Path) -> list[Epoch]:
        try:
            self.optimizer.load_state_dict(progress["optimizer"])
            return [Epoch(**epoch) for epoch in progress["history"]]
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"cannot resume: {source} is not a checkpoint that this run wrote as its last") from error

    def start_rounding(self) -> None:
        """Every process searches on the same batch, and so finds the same levels."""
        batches = [arguments(inputs, self.processes.device) for inputs, _ in self.batches.spare(LEVEL_SAMPLES)]
        if len(batches[0]) > 1:
            raise InputError("--bits and --weight-bits fine-tune a network of one input")
        weight_bits = None if self._by_signs else self.recipe.weight_bits or None  # signs need only one bit
        choose_levels(self.model, torch.cat([batch[0] for batch in batches]), self.recipe.bits, weight_bits)

    def train_epoch(self, epoch: int, holdout: Samples | None, clock: Clock) -> Epoch:
        """Train through `epoch`, counted from 1, and leave the model with fresh batch-norm statistics."""
        started = time.perf_counter()
        torch.manual_seed((self.batches.seed * 1_000_003 + epoch) * self.processes.count + self.processes.rank)
        self._synchronised.train()
        steps = self.recipe.epochs * len(self.batches)
        first = (epoch - 1) * len(self.batches)
        losses = hits = 0.0
        batches = self.batches.epoch(epoch, self.processes.rank, self.processes.count)
        for step, (images, labels) in enumerate(batches, first):
            loss, hit_rate = self.step(images, labels, self.recipe.rate_at(step / steps))
            if not math.isfinite(loss):
                raise CheckError(f"the loss became {loss} in epoch {epoch}")
            losses += loss
            hits += hit_rate
            clock.tick(self.stage, epoch, self.recipe.epochs, step + 1, steps, loss)
        holdout_top1 = self.processes.on_leader(lambda: self._settle(epoch, holdout))
        return Epoch(
            epoch=epoch,
            learning_rate=self.recipe.rate_at(first / steps),
            loss=losses / len(self.batches),
            train_top1=100 * hits / len(self.batches),
            holdout_top1=holdout_top1,
            seconds=round(time.perf_counter() - started, 2),
            k={name: k.item() for name, k in shortcut_coefficients(self.model).items()},
            stage=self.stage,
        )

    def step(self, images: Inputs, labels: Tensor, learning_rate: float) -> tuple[float, float]:
        """One update. Returns the batch's loss, and the share of it that was judged right."""
        device = self.processes.device
        inputs, labels = arguments(images, device), labels.to(device)
        with (
            torch.no_grad(),
            torch.autocast(device.type, torch.bfloat16, self._in_bfloat16 or self._teacher_in_bfloat16),
        ):
            taught = None if self.teacher is None else self._outputs(self.teacher, self._feature_maps[1], inputs)
        by_signs = as_convolutions(self.model) if self._by_signs else nullcontext()
        with torch.autocast(device.type, torch.bfloat16, self._in_bfloat16), by_signs:
            outputs = self._outputs(self._synchronised, self._feature_maps[0], inputs)
        loss = self.loss(outputs, labels, taught)
        self.optimizer.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate
        self.optimizer.step()
        hit_rate = (outputs.logits.argmax(1) == labels).float().mean()
        mean_loss, mean_hit_rate = self.processes.mean(torch.stack([loss.detach(), hit_rate])).tolist()
        return mean_loss, mean_hit_rate

    @torch.no_grad()
    def top1(self, dataset: Samples) -> float:
        self.model.eval()
        batch_size = self.batches.batch_size // self.processes.count  # what is known to fit in memory
        hits = sum(
            int((self.model(*arguments(inputs, self.processes.device)).argmax(1).cpu() == labels).sum())
            for inputs, labels in evaluation_batches(dataset, self.batches.inputs, batch_size)
        )
        return 100 * hits / len(dataset)

    @staticmethod
    def _outputs(model: nn.Module, feature_map: nn.Module | None, inputs: list[Tensor]) -> Outputs:
        with outputs_of(feature_map) as features:
            return Outputs(model(*inputs).float(), features[-1])

    def _settle(self, epoch: int, holdout: Samples | None) -> float | None:
        pictures = min(REFRESH_PICTURES, len(self.batches) * self.batches.batch_size)
        if epoch < self.recipe.epochs:  # these statistics serve only a passing score
            pictures = min(pictures, max(len(self.batches) * self.batches.batch_size // 16, 256))
        refresh_batch_norm(self.model, self.batches.spare(pictures, self.processes.count))
        if not all(tensor.isfinite().all() for tensor in self.model.state_dict().values()):
            raise CheckError(f"the weights became NaN or infinite in epoch {epoch}")
        return None if holdout is None else self.top1(holdout)


def _has_adders(model: nn.Module) -> bool:
    return any(isinstance(module, AdderLayer) for module in model.modules())
