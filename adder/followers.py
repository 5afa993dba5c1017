"""Finding the batch norms that take an adder layer's output. A module knows nothing of what comes after it."""

import copy
import gc
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.module import register_module_forward_hook

# Autograd nodes through which a shift of each channel passes unchanged.
_TRANSPARENT = (
    *("Alias", "Clone", "ToCopy", "View", "UnsafeView", "Reshape", "Squeeze", "Unsqueeze", "Transpose", "Permute"),
    *("Slice", "MaxPool", "AvgPool", "AdaptiveMaxPool", "AdaptiveAvgPool", "Mean", "Upsample"),
)


@dataclass(frozen=True)
class Route:
    """How a shift of the layer's channels reaches a batch norm: times `gain`, in the channels from `first` on."""

    gain: float = 1
    first: int = 0
    joined: bool = False  # with other channels


class Search:
    """Watches all modules until the forward pass is surely over, and reports each batch norm that `output` reaches,
    with its input."""

    def __init__(self, output: Tensor, report: Callable[[_BatchNorm, list[Route], Tensor], None]) -> None:
        source: Any = output.grad_fn
        source.metadata[Search] = self  # the only strong reference
        channels, this = output.shape[1], weakref.ref(self)

        def check(module: nn.Module, arguments: tuple[Any, ...], named: dict[str, Any], _: Any) -> None:
            if torch.compiler.is_compiling() or not isinstance(module, _BatchNorm) or not (search := this()):
                return
            x, *_ = *arguments, *named.values()
            routes = [
                route
                for node, route in _sources(x.grad_fn, Route())
                if node.metadata.get(Search) is search
                and (route.first + channels <= x.shape[1] if route.joined else channels == x.shape[1])
            ]
            if routes:
                report(module, routes, x)

        handle = register_module_forward_hook(check, with_kwargs=True)
        self.stop: Any = weakref.finalize(self, _remove_hook, handle)
        source.register_prehook(lambda _, stop=self.stop: stop())


def _remove_hook(handle: torch.utils.hooks.RemovableHandle) -> None:
    handle.remove()
    nn.modules.module._global_forward_hooks_with_kwargs.pop(handle.id, None)  # which the handle leaves behind


def _sources(last: Any, whole: Route) -> Iterator[tuple[Any, Route]]:
    """The autograd nodes whose shift passes to `last`."""
    pending = [(last, whole)]
    while pending:
        node, route = pending.pop()
        if node is None:
            continue
        yield node, route
        for (earlier, _), step in zip(node.next_functions, _steps(node), strict=False):
            pending.append(
                (earlier, Route(route.gain * step.gain, route.first + step.first, route.joined | step.joined))
            )


def _steps(node: Any) -> list[Route]:
    """For the node's first operands, how a shift of each passes through it."""
    name = node.name().partition("Backward")[0]
    if name in ("Add", "Sub"):
        return [Route(), Route(getattr(node, "_saved_alpha", 1) * (1 if name == "Add" else -1))]
    if name in ("Neg", "LeakyRelu"):  # a distance is subtracted, so an output is negative
        return [Route(getattr(node, "_saved_negative_slope", -1))]
    if name in ("Mul", "Div") and all(other is None for other, _ in node.next_functions[1:]):
        factor = torch.as_tensor(node._saved_other)
        return [Route(float(factor if name == "Mul" else 1 / factor))] if factor.numel() == 1 else []
    if name == "Cat":
        shape = node._input_metadata[0].shape
        if len(shape) < 2 or node._saved_dim not in (1, 2**64 + 1 - len(shape)):  # a negative axis, unsigned
            return []
        parts = node(torch.arange(float(shape[1])).view(-1, *[1] * (len(shape) - 2)).expand(shape))
        parts = parts if isinstance(parts, tuple) else [parts]
        return [Route(1, int(part.min()) if part is not None and part.numel() else 0, True) for part in parts]
    return [Route()] if name.startswith(_TRANSPARENT) else []


class _ShallowTracer(fx.Tracer):
    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return True


def norms_by_wiring(layer: nn.Module, channels: int) -> list[_BatchNorm]:
    """For a layer that runs only compiled or as a replica, where no hook sees its output: ask the modules that hold
    it. Where a forward pass cannot be traced, the batch norm is the one defined next."""
    followers: list[nn.Module] = []
    for parent in [item for item in gc.get_objects() if issubclass(type(item), nn.Module)]:
        children = list(vars(parent).get("_modules", {}).values())
        if not any(child is layer for child in children):
            continue
        try:
            nodes = _ShallowTracer().trace(copy.copy(parent)).find_nodes(op="call_module")
        except Exception:  # control flow on a tensor's value, and whatever else a forward does to a proxy
            followers += children[children.index(layer) + 1 :][:1]
            continue
        modules = {node: parent.get_submodule(node.target) for node in nodes}
        followers += [
            modules[user] for node in nodes if modules[node] is layer for user in node.users if user in modules
        ]
    return [module for module in followers if isinstance(module, _BatchNorm) and module.num_features == channels]
