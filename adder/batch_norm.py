"""Re-estimating batch-norm statistics, which go stale quickly behind adder layers."""

from collections.abc import Iterable, Sequence
from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm


@torch.no_grad()
def refresh_batch_norm(model: nn.Module, batches: Iterable[Tensor | Sequence[Tensor]]) -> None:
    """Replace the model's running statistics with those of `batches`. Call it before evaluating or saving.

    Pass about 2,000 training images, augmented as in training. A batch is a tensor, or a sequence that starts with
    one, as a DataLoader yields. An adder layer's output is a large constant plus a small signal, and the constant
    moves with every update, so running averages that lag by a few steps can be many deviations off.
    """
    norms = [module for module in model.modules() if isinstance(module, _BatchNorm) and module.track_running_stats]
    if not norms:
        return
    device = next(norms[0].buffers()).device
    modes = [(module, module.training) for module in model.modules()]
    before = [(norm, norm.momentum, deepcopy(norm.state_dict())) for norm in norms]
    model.eval()
    seen = 0
    try:
        for batch in batches:
            images = batch if isinstance(batch, Tensor) else batch[0]
            seen += len(images)
            for norm in norms:
                norm.training = True
                norm.momentum = len(images) / seen  # a mean over all images so far
            model(images.to(device))
        if not seen:
            raise ValueError("refresh_batch_norm got no batches")
    except BaseException:
        for norm, _, state in before:
            norm.load_state_dict(state)
        raise
    finally:
        for norm, momentum, _ in before:
            norm.momentum = momentum
        for module, training in modes:
            module.training = training
