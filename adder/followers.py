"""Finding the batch norms that take an adder layer's output. A module knows nothing of what comes after it."""

import copy
import gc
import weakref
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.module import register_module_forward_pre_hook

# Autograd nodes through which a shift of each channel passes unchanged.
_TRANSPARENT = (
    *("Alias", "Clone", "ToCopy", "View", "UnsafeView", "Reshape", "Squeeze", "Unsqueeze", "Transpose", "Permute"),
    *("Slice", "MaxPool", "AvgPool", "AdaptiveMaxPool", "AdaptiveAvgPool", "Mean", "Upsample"),
)


class Search:
    """Watches the inputs of all modules until `output` reaches a batch norm, or the forward pass is surely over."""

    def __init__(self, output: Tensor, found: "weakref.WeakSet[_BatchNorm]") -> None:
        source: Any = output.grad_fn
        source.metadata[Search] = self  # the only strong reference
        channels, this = output.shape[1], weakref.ref(self)

        def check(module: nn.Module, inputs: tuple[Any, ...]) -> None:
            if torch.compiler.is_compiling() or not isinstance(module, _BatchNorm) or module.num_features != channels:
                return
            node = inputs[0].grad_fn if inputs else None
            while node is not None and node.name().startswith(_TRANSPARENT):
                node = node.next_functions[0][0]
            if node is not None and (search := this()) and node.metadata.get(Search) is search:
                found.add(module)
                search.stop()

        self.stop: Any = weakref.finalize(self, register_module_forward_pre_hook(check).remove)
        source.register_prehook(lambda _, stop=self.stop: stop())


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
