"""Rounding a layer's weights to a few values so that its outputs, and not its weights, change little.

For inputs of covariance H, a row of errors e costs `e H e`. Each weight's error is first passed on to the weights that
are still to be rounded (Frantar et al., GPTQ, 2022). Then each weight in turn takes its best value, given the others.
"""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

BLOCK = 64  # inputs between two matrix products
DAMPING = 0.01  # of the mean variance: keeps a covariance from few samples invertible

Floats = NDArray[np.float32]


def round_with_feedback(
    wanted: Tensor, covariance: Tensor, values: Tensor, *, passes: int = 3, rescale: bool = False
) -> tuple[Tensor, Tensor]:
    """For `wanted` [outputs, inputs], the index of each weight's value, and a scale for each output.

    `values` ascend, and are [choices] or [inputs, choices]. The scales are 1 unless `rescale` lets them be fitted.
    """
    wanted, covariance, values = (tensor.detach().float().cpu() for tensor in (wanted, covariance, values))
    order = covariance.diagonal().argsort(stable=True)  # the sweep runs backwards, so strong inputs are rounded first
    covariance = covariance[order][:, order]
    covariance.diagonal().add_(DAMPING * covariance.diagonal().mean() + 1e-20)
    values = values.expand(len(order), -1)[order]
    wanted = wanted.T[order]
    choices, borders = values.numpy(), ((values[:, 1:] + values[:, :-1]) / 2).numpy()
    indices = np.zeros(wanted.shape, np.int64)

    def nearest(row: int, ideal: Floats) -> Floats:
        indices[row] = borders[row].searchsorted(ideal)
        return choices[row][indices[row]]  # type: ignore[no-any-return]

    scales = torch.ones(wanted.shape[1])
    if rescale:
        scales = (wanted.square().mean(0) / values.square().mean()).sqrt().clamp(min=1e-20)
    factor = torch.linalg.cholesky(covariance)
    rounded = _sweep(wanted / scales, wanted / scales, factor.div_(factor.diagonal().clone()).T, nearest)
    del factor
    pull = covariance @ wanted
    variances = covariance.diagonal()[:, None].clone()
    coupling = covariance.div_(variances)
    for remaining in reversed(range(passes + 1)):
        coupled = coupling @ rounded
        if rescale:
            fitted = (pull * rounded).sum(0) / (coupled * variances * rounded).sum(0)
            scales = torch.where(fitted > 1e-20, fitted, scales)
        if remaining:
            rounded = _sweep(rounded + pull / (variances * scales) - coupled, rounded, coupling, nearest)
    return torch.from_numpy(indices)[order.argsort()].T.contiguous(), scales


def _sweep(ideal: Tensor, start: Tensor, coupling: Tensor, nearest: Callable[[int, Floats], Floats]) -> Tensor:
    """Round the rows from last to first. A row that leaves its `start` moves the `ideal` of those before it."""
    rounded, moved = torch.empty_like(start), torch.zeros_like(start)
    starts, results, moves = start.numpy(), rounded.numpy(), moved.numpy()
    for end in range(len(start), 0, -BLOCK):
        first = max(end - BLOCK, 0)
        block = torch.addmm(ideal[first:end], coupling[first:end, end:], moved[end:]).numpy()
        within = coupling[first:end, first:end].contiguous().numpy()
        for row in reversed(range(first, end)):
            results[row] = nearest(
                row, block[row - first] + within[row - first, row - first + 1 :] @ moves[row + 1 : end]
            )
            moves[row] = starts[row] - results[row]
    return rounded
