"""Seeing inside a classifier: its last feature map, and the input of its head."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from adder.modes import in_eval_mode
from adder.training.batches import Batch, arguments

HEAD_DECAY = 0.05


@torch.no_grad()
def last_feature_map(model: nn.Module, example: list[Tensor]) -> nn.Module | None:
    """The last module whose output has several places, as a picture has pixels."""
    found: list[nn.Module] = []

    def note(module: nn.Module, _: Any, output: Any) -> None:
        if isinstance(output, Tensor) and output.shape[2:].numel() > 1:
            found.append(module)

    with ExitStack() as hooks, in_eval_mode(model):
        for module in model.modules():
            hooks.enter_context(module.register_forward_hook(note))
        model(*example)
    return found[-1] if found else None


@torch.no_grad()
def freeze_before(model: nn.Module, kind: type[nn.Module], example: list[Tensor]) -> None:
    """Stop training the layers that run before the first one of this kind, which spares their backward pass."""
    order: list[nn.Module] = []
    with ExitStack() as hooks, in_eval_mode(model):
        for module in model.modules():
            hooks.enter_context(module.register_forward_pre_hook(lambda called, _: order.append(called)))
        model(*example)
    for module in takewhile(lambda called: not isinstance(called, kind), order):
        if not any(isinstance(part, kind) for part in module.modules()):
            module.requires_grad_(False)


@contextmanager
def outputs_of(module: nn.Module | None) -> Iterator[list[Tensor | None]]:
    """A list that ends with the module's latest output, or with None."""
    outputs: list[Tensor | None] = [None]
    with ExitStack() as hooks:
        if module is not None:
            hooks.enter_context(module.register_forward_hook(lambda _, __, output: outputs.append(output)))
        yield outputs


def fit_head(model: nn.Module, batches: Iterable[Batch]) -> None:
    """Fit the last layer alone, by logistic regression. A random head's first gradients would spoil the features."""
    head: Any = [module for module in model.modules() if isinstance(module, nn.Linear | nn.Conv2d)][-1]
    seen: list[tuple[Tensor, Tensor]] = []
    inputs, labels = [], []
    with torch.no_grad(), in_eval_mode(model), head.register_forward_hook(lambda _, x, y: seen.append((x[0], y))):
        for batch, answers in batches:
            logits = model(*arguments(batch, head.weight.device))
            if len(seen) != 1 or seen[0][1].numel() != logits.numel() or not seen[0][1].flatten(1).equal(logits):
                return  # the scores come from more than one layer, and are left to fine-tuning
            inputs.append(seen.pop()[0].flatten(1).float())
            labels.append(answers.to(logits.device))
    x, y = torch.cat(inputs), torch.cat(labels)
    if x.shape[1] != head.weight[0].numel():
        return
    mean = x.mean(0) * (head.bias is not None)
    spread = (x - mean).square().mean().sqrt() + 1e-12
    x = (x - mean) / spread
    weight, bias = (x.new_zeros(len(head.weight), width).requires_grad_() for width in (x.shape[1], 1))
    optimizer = torch.optim.LBFGS([weight, bias], max_iter=50, line_search_fn="strong_wolfe")

    def closure() -> Any:
        optimizer.zero_grad()
        decay = HEAD_DECAY * 5 / len(weight) * (weight.square().sum() + bias.square().mean())
        loss = cross_entropy(x @ weight.T + bias.T, y) + decay
        loss.backward()  # type: ignore[no-untyped-call]
        return loss

    optimizer.step(closure)  # type: ignore[no-untyped-call]
    with torch.no_grad():
        head.weight.copy_((weight / spread).reshape(head.weight.shape))
        if head.bias is not None:
            head.bias.copy_(bias[:, 0] - weight / spread @ mean)
