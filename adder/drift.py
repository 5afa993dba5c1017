"""Keeping batch norm's running mean in step with the adder layer before it.

An adder layer's output is a large constant plus a small signal. Each update moves the constant, so a running average
that lags by ten steps is several deviations off. The move is measured, on a few pixels of the last input, and added
to the running mean at once. The layer's output, the gradients and the state dict's keys stay as they are.
"""

import weakref
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from adder.followers import Search, norms_by_wiring
from adder.ops import adder_conv2d

PIXELS = 16  # one vector of the widest kernel


class Drift:
    """What one layer knows of its last input, and of the batch norms that take its output."""

    def __init__(self) -> None:
        self._pixels: Tensor | None = None
        self._norms: weakref.WeakSet[_BatchNorm] = weakref.WeakSet()
        self._searches: weakref.WeakSet[Search] = weakref.WeakSet()
        self._norm_count: int | None = None  # None while they are looked for, which is until the first update
        self._first_mean: Tensor | None = None
        self._mean: Tensor | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Drift, ()  # a copy of the layer feeds other batch norms

    def observe(self, layer: nn.Module, x: Tensor, y: Tensor) -> None:
        """Called on each training pass, with the operator's NCHW input and output."""
        if torch.compiler.is_exporting() or not y.requires_grad or x.numel() == 0:
            return
        batch, _, height, width = x.shape
        index = torch.arange(PIXELS, device=x.device)
        rows, columns = index * 7 % PIXELS * height // PIXELS, (index * 11 + 5) % PIXELS * width // PIXELS
        self._pixels = x.detach()[index * batch // PIXELS, :, rows, columns]
        if torch.compiler.is_compiling() or getattr(layer, "_is_replica", False):
            return
        if self._norm_count != len(self._norms):  # fewer, if one was replaced, as by convert_sync_batchnorm
            self._norm_count, self._first_mean = None, y.detach().mean((0, 2, 3))
            self._searches.add(Search(y, self._norms))

    def before_update(self, layer: Any) -> None:
        if self._pixels is None:
            return
        if first := self._norm_count is None:
            for search in list(self._searches):
                search.stop()
            if self._first_mean is None:
                self._norms.update(norms_by_wiring(layer, len(layer.weight)))
            self._norm_count = len(self._norms)
        self._mean = _mean_output(layer, self._pixels) if self._running_means() else None
        if first and self._mean is not None:
            # A new batch norm starts from 0, hundreds of deviations away, and would take long to get here.
            mean = self._mean if self._first_mean is None else self._first_mean
            for running_mean in self._running_means():
                if (running_mean - mean).norm() > mean.norm() / 2:
                    running_mean.copy_(mean)

    def after_update(self, layer: Any) -> None:
        if self._mean is not None and self._pixels is not None:
            before, self._mean = self._mean, _mean_output(layer, self._pixels)
            for running_mean in self._running_means():
                running_mean.add_(self._mean - before)

    def _running_means(self) -> list[Tensor]:
        """Frozen statistics stay frozen."""
        return [norm.running_mean for norm in self._norms if norm.training and norm.running_mean is not None]


def _mean_output(layer: Any, pixels: Tensor) -> Tensor:
    """Each channel's mean output, were every window filled with one of `pixels`."""
    weight, groups = layer.rounded_weight(layer.weight), getattr(layer, "groups", 1)
    # Distance is symmetric. With the weights as the input, the kernel streams through them and packs only the pixels.
    rows = weight.movedim(1, -1).reshape(groups, len(weight) // groups, -1)
    windows = pixels.to(weight).view(PIXELS, groups, -1).transpose(0, 1).repeat(1, 1, rows.shape[2] // weight.shape[1])
    x = rows.transpose(0, 1).reshape(1, rows.shape[1], 1, -1).permute(0, 3, 1, 2)
    y = adder_conv2d(x, windows.view(groups * PIXELS, -1, 1, 1), None, (1, 1), (0, 0), (1, 1), groups)
    mean: Tensor = y.reshape(groups, PIXELS, -1).mean(1).flatten()
    return mean if layer.bias is None else mean + layer.bias
