"""The training loop. It knows nothing of files."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from adder.batch_norm import refresh_batch_norm
from adder.low_bit import choose_levels
from adder.models.resnet import shortcut_coefficients
from adder.muon import Muon
from adder.training.batches import TrainingBatches, evaluation_batches
from adder.training.distillation import distillation_loss
from adder.training.processes import Processes
from adder.training.run_folder import Epoch
from adder_runtime.data import Dataset
from adder_runtime.errors import CheckError, InputError

REFRESH_PICTURES = 2048
OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {"sgd": torch.optim.SGD, "muon": Muon}


@dataclass(frozen=True)
class Progress:
    """Reported after each step. `step` and `steps` count over the whole run, and `loss` is this step's."""

    epoch: int
    epochs: int
    step: int
    steps: int
    loss: float


class Trainer:
    def __init__(
        self, model: nn.Module, batches: TrainingBatches, processes: Processes, teacher: nn.Module | None = None
    ) -> None:
        if batches.batch_size < 2 * processes.count:
            raise InputError(f"{processes.count} processes need a batch of at least {2 * processes.count} pictures")
        self.model = model.to(processes.device)
        self.teacher = None if teacher is None else teacher.to(processes.device).eval()
        self.batches = batches
        self.recipe = batches.recipe
        self.processes = processes
        self._synchronised = processes.synchronised(model)
        # Decay would pull k to 0, which is the plain network under Adams but not under LM.
        coefficients = shortcut_coefficients(model).values()
        undecayed = set(map(id, coefficients))
        groups: list[dict[str, Any]] = [
            {"params": [parameter for parameter in model.parameters() if id(parameter) not in undecayed]},
            {"params": list(coefficients), "weight_decay": 0},
        ]
        self.optimizer = OPTIMIZERS[self.recipe.optimizer](
            groups, self.recipe.learning_rate, momentum=self.recipe.momentum, weight_decay=self.recipe.weight_decay
        )

    def start_rounding(self) -> None:
        """Every process searches on the same batch, and so finds the same levels."""
        ((images, _),) = self.batches.epoch(0, 0, self.processes.count, 1)
        choose_levels(self.model, images.to(self.processes.device), self.recipe.bits)

    def train_epoch(self, epoch: int, holdout: Dataset | None, report: Callable[[Progress], None] | None) -> Epoch:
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
            if report:
                report(Progress(epoch, self.recipe.epochs, step + 1, steps, loss))
        holdout_top1 = self.processes.on_leader(lambda: self._settle(epoch, holdout))
        return Epoch(
            epoch=epoch,
            learning_rate=self.recipe.rate_at(first / steps),
            loss=losses / len(self.batches),
            train_top1=100 * hits / len(self.batches),
            holdout_top1=holdout_top1,
            seconds=round(time.perf_counter() - started, 2),
            k={name: k.item() for name, k in shortcut_coefficients(self.model).items()},
        )

    def step(self, images: Tensor, labels: Tensor, learning_rate: float) -> tuple[float, float]:
        """One update. Returns the batch's loss, and the share of it that was judged right."""
        device = self.processes.device
        images, labels = images.to(device), labels.to(device)
        with torch.autocast(device.type, torch.bfloat16, enabled=self.recipe.precision == "bfloat16"):
            with torch.no_grad():
                teacher_logits = None if self.teacher is None else self.teacher(images)
            logits = self._synchronised(images).float()
        if teacher_logits is None:
            loss = cross_entropy(logits, labels)
        else:
            loss = distillation_loss(logits, teacher_logits, labels, self.recipe)
        self.optimizer.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate
        self.optimizer.step()
        hit_rate = (logits.argmax(1) == labels).float().mean()
        mean_loss, mean_hit_rate = self.processes.mean(torch.stack([loss.detach(), hit_rate])).tolist()
        return mean_loss, mean_hit_rate

    @torch.no_grad()
    def top1(self, dataset: Dataset) -> float:
        self.model.eval()
        batch_size = self.batches.batch_size // self.processes.count  # what is known to fit in memory
        hits = sum(
            int((self.model(images.to(self.processes.device)).argmax(1).cpu() == labels).sum())
            for images, labels in evaluation_batches(dataset, self.batches.preprocess, batch_size)
        )
        return 100 * hits / len(dataset)

    def _settle(self, epoch: int, holdout: Dataset | None) -> float | None:
        # Epoch 0 is never trained on, and its share of a batch is what one process has the memory for.
        steps = math.ceil(REFRESH_PICTURES * self.processes.count / self.batches.batch_size)
        refresh_batch_norm(self.model, self.batches.epoch(0, 0, self.processes.count, steps))
        if not all(tensor.isfinite().all() for tensor in self.model.state_dict().values()):
            raise CheckError(f"the weights became NaN or infinite in epoch {epoch}")
        return None if holdout is None else self.top1(holdout)
