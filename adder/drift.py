"""Keeping batch norm's running mean in step with the adder layer before it.

An adder layer's output is a large constant plus a small signal. Each update moves the constant, so a running average
that lags by ten steps is several deviations off. The move is measured, on a few pixels of the last input, and added
to the running mean: at once after an optimizer's step, and before the layer is next used if anything else moved the
weights. The layer's output, the gradients and the state dict's keys stay as they are.
"""

import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from adder.followers import Route, Search, norms_by_wiring
from adder.ops import adder_conv2d

PIXELS = 16  # one vector of the widest kernel

# Each running mean as we last left it. One that differs has been loaded or measured since, along with the weights.
_left: weakref.WeakKeyDictionary[_BatchNorm, Tensor] = weakref.WeakKeyDictionary()


@dataclass
class _Follower:
    routes: list[Route]
    first_mean: Tensor  # of its input, when it was found
    frozen: bool  # in the last training pass

    def shift(self, running_mean: Tensor, move: Tensor) -> None:
        for route in self.routes:  # through `data`, since a backward pass that is still to come has saved the tensor
            running_mean.data[route.first : route.first + len(move)] += move * route.gain


@dataclass(frozen=True)
class _Baseline:
    """The layer as the running means know it."""

    pixels: Tensor
    mean: Tensor
    weight_form: tuple[object, ...]
    weight_norm: Tensor
    weight_version: int


class Drift:
    """What one layer knows of its last input, and of the batch norms that take its output."""

    def __init__(self) -> None:
        self.has_optimizer = False
        self._pixels: Tensor | None = None
        self._followers: weakref.WeakKeyDictionary[_BatchNorm, _Follower] = weakref.WeakKeyDictionary()
        self._searches: weakref.WeakSet[Search] = weakref.WeakSet()
        self._searched = False
        self._follower_count: int | None = None  # None while they are looked for, which is until the first update
        self._baseline: _Baseline | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Drift, ()  # a copy of the layer feeds other batch norms

    def observe(self, layer: Any, x: Tensor, y: Tensor) -> None:
        """Called on each pass, with the operator's NCHW input and output."""
        if torch.compiler.is_exporting():
            return
        eager = not (torch.compiler.is_compiling() or getattr(layer, "_is_replica", False))
        if eager:
            self.catch_up(layer)
        if not (layer.training and y.requires_grad and x.numel()):
            return
        batch, _, height, width = x.shape
        index = torch.arange(PIXELS, device=x.device)
        rows, columns = index * 7 % PIXELS * height // PIXELS, (index * 11 + 5) % PIXELS * width // PIXELS
        self._pixels = x.detach()[index * batch // PIXELS, :, rows, columns]
        if not eager:
            return
        self._baseline = None
        self._note_frozen()
        if self._follower_count != len(self._followers):  # fewer, if one was replaced, as by convert_sync_batchnorm
            self._follower_count, self._searched = None, True
            self._searches.add(Search(y, self._found))
        if not self.has_optimizer and y.grad_fn is not None:  # the update may be written by hand
            y.grad_fn.register_prehook(lambda _: self.before_update(layer))

    @torch.no_grad()
    def before_update(self, layer: Any) -> None:
        if self._pixels is None:
            return
        if self._follower_count is None:
            self._end_search(layer, self._pixels)
        elif self._baseline is not None or not self._searched:  # the pass was compiled, and ran none of this
            self._note_frozen()
        if moving := self.running_means():
            self._baseline = _measure(layer, self._pixels)
            _left.update({norm: running_mean.clone() for norm, running_mean in moving.items()})

    def catch_up(self, layer: Any) -> None:
        """Add to the running means what the weights have moved since they were last measured."""
        if (before := self._baseline) is None:
            return
        with torch.no_grad():
            weight = layer.weight
            if _form(weight) != before.weight_form:
                self._baseline = None
                return
            if weight.is_cpu and torch.equal(weight.norm(), before.weight_norm):
                return
            # A GPU would have to be waited for. Its evaluation goes by the version, which misses writes to `data`.
            if not (weight.is_cpu or layer.training) and _version(weight) == before.weight_version:
                return
            self._baseline = _measure(layer, before.pixels)
            move = self._baseline.mean - before.mean
            for norm, running_mean in self.running_means().items():
                left = _left.get(norm)
                if left is None or _form(left) != _form(running_mean):
                    continue
                wanted = move.where((running_mean == left).all(), 0)
                self._followers[norm].shift(running_mean, wanted)
                self._followers[norm].shift(left, wanted)

    @torch.no_grad()
    def move_copies(self, layer: Any, copies: Mapping[nn.Module, Any]) -> None:
        """In a copy of the model that has these running means and other weights, add the difference of the weights."""
        if self._baseline is None or layer not in copies:
            return
        mean = _mean_output(copies[layer], self._baseline.pixels)
        for norm in self.running_means().keys() & copies.keys():
            self._followers[norm].shift(copies[norm].running_mean, mean - self._baseline.mean.to(mean))

    def _found(self, norm: _BatchNorm, routes: list[Route], x: Tensor) -> None:
        self._followers[norm] = _Follower(routes, x.detach().mean([0, *range(2, x.dim())]), _is_frozen(norm))

    def _end_search(self, layer: Any, pixels: Tensor) -> None:
        for search in list(self._searches):
            search.stop()
        for norm in () if self._searched else norms_by_wiring(layer, len(layer.weight)):
            self._followers[norm] = _Follower([Route()], _mean_output(layer, pixels), _is_frozen(norm))
        self._follower_count = len(self._followers)
        # A new batch norm starts from 0, hundreds of deviations away, and would take long to get here.
        for norm, running_mean in self.running_means().items():
            mean = self._followers[norm].first_mean.to(running_mean)
            if (running_mean - mean).norm() > mean.norm() / 2:
                running_mean.data.copy_(mean)

    def _note_frozen(self) -> None:
        for norm, follower in self._followers.items():
            follower.frozen = _is_frozen(norm)

    def running_means(self) -> dict[_BatchNorm, Tensor]:
        """Those that follow the layer."""
        norms = [norm for norm, follower in self._followers.items() if not follower.frozen]
        return {norm: norm.running_mean for norm in norms if norm.running_mean is not None}


def _form(tensor: Tensor) -> tuple[object, ...]:
    return tensor.shape, tensor.dtype, tensor.device


def _version(weight: Tensor) -> int:
    return 0 if weight.is_inference() else weight._version  # as a parametrization gives under inference_mode


def _is_frozen(norm: _BatchNorm) -> bool:
    return not (norm.training and norm.track_running_stats) or norm.momentum == 0


def _measure(layer: Any, pixels: Tensor) -> _Baseline:
    weight = layer.weight
    return _Baseline(pixels, _mean_output(layer, pixels), _form(weight), weight.norm(), _version(weight))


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
