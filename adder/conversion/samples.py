"""The inputs that a conversion is fitted on: a fair sample of the data, of bounded size, varied where it is small."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from adder.errors import ArgumentError
from adder.inputs import model_inputs

MOST_SAMPLES = 2048
MOST_VALUES = 2**27  # half a gigabyte
MOST_READ = 2**16  # an endless loader ends here
FEWEST_SAMPLES = 2
BATCH_VALUES = 32 * 3 * 128 * 128
SMALLEST_ZOOM = 0.5


class Samples:
    """Numbered batches without end. Each sample comes once as it is, and from then on with random changes."""

    def __init__(self, data: Iterable[Any], model: nn.Module) -> None:
        by_shape = defaultdict(list)
        for sample in _fair_share([data] if isinstance(data, Tensor | np.ndarray | Mapping) else data, model):
            by_shape[sample.shape].append(sample)
        self._groups = list(by_shape.values())
        self.device = next(model.parameters()).device
        self.count = sum(map(len, self._groups))
        if self.count < FEWEST_SAMPLES:
            raise ArgumentError(f"convert needs data to fit to, and got {self.count} samples: give a few hundred")
        if all(torch.equal(sample, group[0]) for group in self._groups for sample in group):
            raise ArgumentError("convert needs real data to fit to, and these samples are all alike")
        values = max(math.prod(shape) for shape in by_shape)
        self.batch_size = min(max(BATCH_VALUES // values, 8), 32)
        self.batches = math.ceil(max(self.count, min(MOST_SAMPLES, 2 * MOST_VALUES // values)) / self.batch_size)
        self._places = [(group, start) for group in self._groups for start in range(0, len(group), self.batch_size)]

    def __getitem__(self, number: int) -> Tensor:
        if number < len(self._places):
            group, start = self._places[number]
            chosen = [group[index % len(group)] for index in range(start, start + self.batch_size)]
            return torch.stack(chosen).to(self.device)
        random = np.random.default_rng(number)
        group, _ = self._places[random.integers(len(self._places))]
        chosen = [group[index] for index in random.choice(len(group), self.batch_size, len(group) < self.batch_size)]
        return _varied(torch.stack(chosen), random).to(self.device)


def _fair_share(batches: Iterable[Any], model: nn.Module) -> list[Tensor]:
    """Reservoir sampling, since data often comes sorted by class."""
    random = np.random.default_rng(0)
    kept: list[Tensor] = []
    seen, room = 0, MOST_SAMPLES
    for batch in batches:
        inputs = _input_of(batch, model)
        if inputs.dim() < 2 or not inputs.is_floating_point():
            raise ArgumentError(
                f"a batch must be what the model takes, as floats, and this is {inputs.dtype} {list(inputs.shape)}"
            )
        if not inputs.isfinite().all():
            raise ArgumentError("the data holds NaN or infinity")
        for sample in inputs.detach():
            room = min(room, max(MOST_VALUES // sample.numel(), FEWEST_SAMPLES))
            place = seen if seen < room else random.integers(seen + 1)
            if place < room:
                kept[place : place + 1] = [sample.to("cpu", torch.float32, copy=True)]
            seen += 1
        if seen >= MOST_READ:
            break
    return [kept[index] for index in random.permutation(len(kept))[:room]]


def _input_of(batch: Any, model: nn.Module) -> Tensor:
    arguments, named = model_inputs(model, batch, torch.device("cpu"))
    if len(arguments) + len(named) != 1:
        raise ArgumentError("convert with data takes a model of one input")
    return (arguments or list(named.values()))[0]


def _varied(batch: Tensor, random: np.random.Generator) -> Tensor:
    """The CNN supplies the answers, so a change need not keep the label. It only has to look like the data."""
    if batch.dim() == 4 and batch.shape[1] in (1, 3) and min(batch.shape[2:]) >= 8:
        zoom = random.uniform(SMALLEST_ZOOM, 1, (len(batch), 1)) * random.uniform(0.85, 1, (len(batch), 2))
        frames = np.zeros((len(batch), 2, 3), np.float32)
        frames[:, 0, 0], frames[:, 1, 1] = zoom.T
        frames[:, :, 2] = (1 - zoom) * random.uniform(-1, 1, zoom.shape)
        frames[:, 0, 0] *= random.choice([-1, 1], len(batch))
        grid = functional.affine_grid(torch.from_numpy(frames), list(batch.shape), align_corners=False)
        return functional.grid_sample(batch, grid, padding_mode="border", align_corners=False)
    if batch.dim() > 2:
        reach = batch.shape[-1] // 8
        return torch.stack([sample.roll(int(random.integers(-reach, reach + 1)), -1) for sample in batch])
    return batch
