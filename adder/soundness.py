"""Telling weights that fit an AdderNet's keys and shapes, and still cannot work in it."""

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from adder.adaptive_rate import AdderLayer
from adder_runtime.errors import InputError

LEAST_WEIGHTS = 32  # fewer can be small by chance


@torch.no_grad()
def check_weights(model: nn.Module, source: str = "the model") -> None:
    """Raise InputError if adder layers hold a convolution's weights, or 16 bits have rounded their statistics away."""
    layers = {name: layer for name, layer in model.named_modules() if isinstance(layer, AdderLayer)}
    norms = {name: m for name, m in model.named_modules() if isinstance(m, _BatchNorm) and m.running_mean is not None}
    if name := _first_multiplying(layers, list(norms.values())):
        raise InputError(
            f"{source} holds a convolution's weights in adder layers, such as {name}, where they mean nothing. "
            "Load them into the CNN, then call adder.convert(cnn, data=batches), or use adderctl train --from"
        )
    for name, norm in norms.items() if layers else ():
        if _rounded_to_16_bits(norm):
            raise InputError(
                f"{source} has been held in 16 bits, which are too coarse for the mean of {name}: "
                "use the float32 weights, or measure the statistics again with adder.refresh_batch_norm"
            )


def _first_multiplying(layers: dict[str, AdderLayer], norms: list[_BatchNorm]) -> str | None:
    """A convolution's weights shrink with the root of their number, and an adder's are as large as its inputs. Small
    weights are still sound if a batch norm shows the mean distance that such weights have from inputs of their size."""
    drowned = []
    for name, layer in layers.items():
        weight, bias = layer.weight, layer.bias
        assert isinstance(weight, Tensor)
        depth, size = weight[0].numel(), float(weight.float().square().mean().sqrt())
        means = [
            norm.running_mean for norm in norms if norm.running_mean is not None and norm.num_features == len(weight)
        ]
        if not means or weight.numel() < LEAST_WEIGHTS or not 0 < size < min(0.5, 3 / depth**0.5):
            continue
        distances = [((bias if isinstance(bias, Tensor) else 0) - mean.to(weight.device)) / depth for mean in means]
        possible = [float(found.mean()) for found in distances if found.quantile(0.05) > size / 10]
        if not possible:
            return name
        if min(possible) > 4 * size:  # statistics measured afresh, on outputs in which the weights hardly count
            drowned.append(name)
    return drowned[0] if 2 * len(drowned) > len(layers) else None


def _rounded_to_16_bits(norm: _BatchNorm) -> bool:
    mean, variance = norm.running_mean, norm.running_var
    if mean is None or variance is None or len(set(mean.tolist())) < 3:
        return False
    return any(
        torch.equal(mean.to(dtype).to(mean.dtype), mean)
        and bool((mean.abs() * torch.finfo(dtype).eps / (variance + norm.eps).sqrt()).median() > 1)
        for dtype in (torch.bfloat16, torch.float16)
    )
