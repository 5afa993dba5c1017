"""One adder layer and its batch norm, fitted in closed form to the values that the CNN has there."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from adder.conversion.survey import groups_of
from adder.rounding import round_with_feedback

PULL = 0.05  # toward the CNN's own weights, as a share of the inputs' mean variance
STRIPE = 512
PLACES_PER_INPUT, FEWEST_PLACES = 24, 30_000


class Moments:
    """Running sums over the windows of a layer's input, and the outputs wanted for them. Each has a row per group."""

    def __init__(self, layer: Any) -> None:
        self.layer = layer
        self.count = 0
        self.low = self.high = 0.0
        self._random = torch.Generator().manual_seed(0)

    def add(self, inputs: Tensor, targets: Tensor, most: int) -> None:
        """Take in up to `most` of the batch's places."""
        self.low, self.high = min(self.low, float(inputs.min())), max(self.high, float(inputs.max()))
        windows, targets = _windows(self.layer, inputs), targets.movedim(1 - self.layer.weight.dim(), -1)
        places = targets.shape[:-1]
        chosen = torch.unravel_index(torch.randperm(places.numel(), generator=self._random)[:most], places)
        count, groups = len(chosen[0]), groups_of(self.layer)
        x, y = (values[chosen].reshape(count, groups, -1).transpose(0, 1) for values in (windows, targets))
        if not self.count:  # sums around a first guess of the means lose no digits
            self._x0, self._y0 = x.mean(1, keepdim=True), y.mean(1, keepdim=True)
            self._x, self._y, self._yy = (torch.zeros_like(like) for like in (self._x0, self._y0, self._y0))
            self._xx, self._xy = (x.new_zeros(groups, x.shape[2], like.shape[2]) for like in (x, y))
        x, y = x - self._x0, y - self._y0
        self.count += count
        self._x += x.sum(1, keepdim=True)
        self._y += y.sum(1, keepdim=True)
        self._yy += y.square().sum(1, keepdim=True)
        self._xy.baddbmm_(x.mT, y)
        for group, start in ((group, start) for group in range(groups) for start in range(0, x.shape[2], STRIPE)):
            end = start + STRIPE  # only the lower triangle
            self._xx[group, start:end, :end].addmm_(x[group, :, start:end].T, x[group, :, :end])

    def of_group(self, group: int) -> tuple[Tensor, ...]:
        """The means of x and y, the covariances of x with x and with y, and the variance of y."""
        x, y = self._x[group, 0] / self.count, self._y[group, 0] / self.count
        xx = self._xx[group].tril_().add_(self._xx[group].tril(-1).T).addr_(x, x, beta=1 / self.count, alpha=-1)
        xy = self._xy[group].addr(x, y, beta=1 / self.count, alpha=-1)
        yy = (self._yy[group, 0] / self.count - y.square()).clamp(min=0)
        return tuple(each.cpu() for each in (self._x0[group, 0] + x, self._y0[group, 0] + y, xx, xy, yy))


def fit(adder: Any, norm: Any, moments: Moments, prior: Tensor) -> float:
    """Set both modules. `prior` is the CNN's weight with its batch norm. Returns the share of variance missed."""
    # Far enough from the inputs for rarer ones, and for the paper's input gradient to be the true one.
    ends = torch.tensor([2 * moments.low - 1, 2 * moments.high + 1])
    parts = []
    for group, own in enumerate(prior.flatten(1).cpu().chunk(groups_of(adder))):
        x_mean, y_mean, xx, xy, yy = moments.of_group(group)
        wanted, pull = _ridge(xx, xy, own, max(PULL, PULL * len(xx) / moments.count))
        indices, scales = round_with_feedback(wanted, xx, torch.tensor([-1.0, 1.0]), rescale=True)
        signs = 2.0 * indices - 1
        variance = (((signs @ xx) * signs).sum(1) - pull * len(xx)).clamp(min=0)
        covariance = (signs * xy.T).sum(1)
        missed = yy - 2 * scales * covariance + scales.square() * variance
        mean = signs.double() @ x_mean.double() - ends[indices].double().abs().sum(1)
        parts.append((ends[indices], mean, variance, scales * (variance + norm.eps).sqrt(), y_mean, missed, yy))
    weight, *statistics, missed, total = (torch.cat(column) for column in zip(*parts, strict=True))
    adder.weight.copy_(weight.reshape(adder.weight.shape))
    for tensor, value in zip((norm.running_mean, norm.running_var, norm.weight, norm.bias), statistics, strict=True):
        tensor.copy_(value)
    return max(float(missed.sum() / (total.sum() + 1e-30)), 0)


def fit_convolution(layer: Any, moments: Moments) -> None:
    """Set an ungrouped convolution's weights and bias."""
    x_mean, y_mean, xx, xy, _ = moments.of_group(0)
    weight, _ = _ridge(xx, xy, xy.new_zeros(xy.T.shape), PULL / 100)
    layer.weight.copy_(weight.reshape(layer.weight.shape))
    layer.bias.copy_(y_mean - weight @ x_mean)


def _ridge(xx: Tensor, xy: Tensor, prior: Tensor, strength: float) -> tuple[Tensor, float]:
    """The regression's weights, and the pull toward `prior`, which is added to the diagonal of `xx`."""
    pull = float(xx.diagonal().mean()) * strength + 1e-20
    xx.diagonal().add_(pull)
    return torch.cholesky_solve(xy + pull * prior.T, torch.linalg.cholesky(xx)).T, pull


def _windows(layer: Any, inputs: Tensor) -> Tensor:
    """A view as [batch, *places, channels, *taps]."""
    if layer.weight.dim() == 2:
        return inputs
    mode = "constant" if layer.padding_mode == "zeros" else layer.padding_mode
    windows = functional.pad(inputs, layer._reversed_padding_repeated_twice, mode)
    for axis, (size, stride, dilation) in enumerate(zip(layer.kernel_size, layer.stride, layer.dilation, strict=True)):
        windows = windows.unfold(2 + axis, dilation * (size - 1) + 1, stride)[..., ::dilation]
    return windows.movedim(1, 1 + len(layer.kernel_size))


def places_needed(layer: Any) -> int:
    return max(PLACES_PER_INPUT * int(layer.weight[0].numel()), FEWEST_PLACES)
