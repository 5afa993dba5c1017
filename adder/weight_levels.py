"""Chooses four levels for an adder layer's weights, and rounds to them. `quantize` and fine-tuning both use it.

All values are in steps of the input's grid, on which the inputs become whole codes from 0 to `top`. Since
`|x - w| = x + w - 2 min(x, w)`, a weight matters only through `min(x, w)`. That is nearly `slope * x`, so weights are
first rounded by their slopes, with error feedback. Then each in turn takes the level that is best on the real terms.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from adder.ops import adder_conv2d
from adder.rounding import round_with_feedback
from adder_runtime.levels import WEIGHT_LEVELS

PATCHES = 16384  # windows of the input that are looked at
PATCH_VALUES = 1 << 24  # the most that they may hold
CANDIDATES = 16  # codes that are tried as levels
FEEDBACK_INPUTS = 2304  # that share one covariance
BLOCK = 64  # inputs between two matrix products
PASSES = 2
CAUTION = 0.02  # the least share of the cost that is each weight's own error


def sample_patches(padded: Tensor, kernel: Sequence[int], stride: Sequence[int], dilation: Sequence[int]) -> Tensor:
    """Random windows of a padded [batch, channels, height, width] tensor, as [windows, channels * rows * columns]."""
    for axis, (size, step, gap) in enumerate(zip(kernel, stride, dilation, strict=True), 2):
        padded = padded.unfold(axis, (size - 1) * gap + 1, step)[..., ::gap]
    windows = padded.permute(0, 2, 3, 1, 4, 5)
    count = min(PATCHES, max(PATCH_VALUES // math.prod(windows.shape[3:]), 1))
    chosen = np.random.default_rng(0).permutation(math.prod(windows.shape[:3]))[:count]
    return windows[torch.unravel_index(torch.from_numpy(chosen), windows.shape[:3])].flatten(1).float().cpu()


def round_to_levels(patches: Tensor, weights: Tensor, top: int) -> tuple[tuple[int, ...], Tensor]:
    """The levels, and each weight's own, for `weights` [outputs, inputs of a group] that read `patches`."""
    weights = weights.detach().float().cpu().clamp(0, top)
    used = [int(code) for code in torch.unique(weights.round())]
    if len(inner := [code for code in used if 0 < code < top]) <= WEIGHT_LEVELS - 2:  # as in a converted layer
        return (0, *(inner * 2 or [0, top])[:2], top), weights.round()

    groups = patches.shape[1] // weights.shape[1]
    codes = patches.round().clamp(0, top)
    shares = torch.zeros(top + 1, codes.shape[1]).scatter_add_(0, codes.long(), torch.ones_like(codes)).T / len(codes)
    # From here each input has a row, which holds the weights of all outputs that read it.
    by_input = torch.unflatten(weights, 0, (groups, -1)).transpose(1, 2).flatten(0, 1)
    levels = _best_levels(shares, by_input, top)
    parts = zip(patches.chunk(groups, 1), shares.chunk(groups), by_input.chunk(groups), strict=True)
    indices = torch.cat([_round_group(*part, levels).T for part in parts])
    return tuple(int(level) for level in levels), levels[indices]


def _covariances(shares: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """Of `min(x, left[i])` and `min(x, right[j])`, as [inputs, i, j]. `shares` is each input's histogram."""
    x = torch.arange(shares.shape[1])[:, None]
    a, b = torch.minimum(x, left), torch.minimum(x, right)
    products = (shares @ (a[:, :, None] * b[:, None]).flatten(1)).view(-1, len(left), len(right))
    return products - (shares @ a)[:, :, None] * (shares @ b)[:, None]


def _best_levels(shares: Tensor, weights: Tensor, top: int) -> Tensor:
    """The ends, and the two between them that leave the least variance when each weight is rounded alone."""
    candidates = torch.linspace(0, top, CANDIDATES).round()
    nearest = (weights * (CANDIDATES - 1) / top).round().long()
    counts = torch.zeros(len(weights), CANDIDATES).scatter_add_(1, nearest, torch.ones_like(weights))
    covariances = _covariances(shares, candidates, candidates)
    variances = covariances.diagonal(dim1=1, dim2=2)
    costs = (counts[:, :, None] * (variances[:, :, None] + variances[:, None] - 2 * covariances)).flatten(0, 1).T
    choices = ([0, *pair, CANDIDATES - 1] for pair in itertools.combinations(range(1, CANDIDATES - 1), 2))
    return candidates[min(choices, key=lambda choice: float(costs[choice].amin(0).sum()))]


def _round_group(patches: Tensor, shares: Tensor, weights: Tensor, levels: Tensor) -> Tensor:
    """The index of each weight's level, as [inputs, outputs]."""
    top = int(levels[-1])
    codes, every_code = patches.round().clamp(0, top), torch.arange(top + 1.0)
    # With few windows, chance correlations would be fitted. So each weight's own error counts too, by this share.
    caution = min(CAUTION + len(weights) / (len(weights) + len(patches)), 1)

    below = weights.floor().clamp(max=top - 1).long()
    covariances = _covariances(shares, every_code, levels)  # the top level leaves x as it is
    lower, upper = (covariances.gather(1, (below + side)[:, :, None].expand(-1, -1, WEIGHT_LEVELS)) for side in (0, 1))
    with_levels = torch.lerp(lower, upper, (weights - below)[:, :, None])
    among_levels = covariances[:, levels.long()]
    variance = among_levels[:, -1, -1:].clamp(min=1e-9)
    # An input that never varied tells nothing, so there the weight's value decides.
    wanted = with_levels[:, :, -1] / variance + 1e-3 * weights / top
    slopes = (among_levels[:, :, -1] / variance).cummax(1).values + 1e-3 * levels / top

    indices = []
    for part in torch.split(torch.arange(len(weights)), FEEDBACK_INPUTS):
        centred = codes[:, part] - codes[:, part].mean(0)
        covariance = centred.T @ centred / len(codes)
        covariance = torch.lerp(covariance, covariance.diagonal().diag(), caution)
        indices.append(round_with_feedback(wanted[part].T, covariance, slopes[part])[0].T)
    own_costs = among_levels.diagonal(dim1=1, dim2=2)[:, None] - 2 * with_levels
    tie_breaks = 1e-6 * (weights[:, :, None] - levels).abs()
    return _descend(
        patches, weights, levels, torch.cat(indices), caution / (1 - caution + 1e-6) * own_costs + tie_breaks
    )


def _descend(patches: Tensor, weights: Tensor, levels: Tensor, indices: Tensor, own_costs: Tensor) -> Tensor:
    """Lowers the variance of what the outputs miss, plus the `own_costs` [inputs, outputs, levels] of each choice."""
    codes = patches.round().clamp(0, int(levels[-1]))
    # Half of each distance, so that a term is `min(x, w)` up to what no choice changes.
    missed = (_distances(codes, levels[indices]) - _distances(patches, weights)) / 2
    missed -= missed.mean(0)
    one_hot = np.eye(WEIGHT_LEVELS, dtype=np.float32)[:, 1:]  # level 0 has no term
    for _, block in itertools.product(range(PASSES), torch.split(torch.arange(len(weights)), BLOCK)):
        terms = torch.minimum(codes[:, block, None], levels[1:]).flatten(1)
        terms -= terms.mean(0)
        gram, pull = (terms.T @ terms / len(terms)).numpy(), (terms.T @ missed / len(terms)).numpy()
        moves = np.zeros_like(pull)
        for position, row in enumerate(block.tolist()):
            own = slice((WEIGHT_LEVELS - 1) * position, (WEIGHT_LEVELS - 1) * (position + 1))
            before = one_hot[indices[row].numpy()]
            without = (pull[own] - gram[own] @ moves).T + before @ gram[own, own]
            costs = (gram[own, own].diagonal() - 2 * without) @ one_hot.T + own_costs[row].numpy()
            indices[row] = torch.from_numpy(best := costs.argmin(1))
            moves[own] = (one_hot[best] - before).T
        missed -= terms @ torch.from_numpy(moves)
    return indices


def _distances(patches: Tensor, weights: Tensor) -> Tensor:
    """[windows, outputs], for `weights` [inputs, outputs]."""
    sums: Tensor = adder_conv2d(patches[:, :, None, None], weights.T[:, :, None, None], None, (1, 1), (0, 0), (1, 1), 1)
    return -sums.flatten(1)
