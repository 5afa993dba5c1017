"""How a model's layers are wired, as far as torch.fx can tell without running it."""

import inspect
from collections import Counter
from copy import deepcopy
from dataclasses import dataclass, field

from torch import fx, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.conv import _ConvNd

from adder.adaptive_rate import AdderLayer

WEIGHTED = (_ConvNd, nn.Linear, AdderLayer)


@dataclass
class Dataflow:
    """Layers by name. Without `complete`, some forward could not be traced, and the ends follow definition order."""

    complete: bool = True
    first: set[str] = field(default_factory=set)
    last: set[str] = field(default_factory=set)
    calls: Counter[str] = field(default_factory=Counter)
    normalised_calls: Counter[str] = field(default_factory=Counter)  # whose output goes to batch norm alone
    read_directly: set[str] = field(default_factory=set)  # whose parameters are used outside their own forward

    def is_normalised(self, name: str) -> bool:
        return 0 < self.normalised_calls[name] == self.calls[name]


def trace_dataflow(model: nn.Module) -> Dataflow:
    # Tracing leaves proxies and constants in a module, so it gets a copy, which shares the parameters.
    model = deepcopy(model, {id(parameter): parameter for parameter in model.parameters()}).train()
    flow = Dataflow()
    graph = _record(model, "", flow)
    if graph is None:
        weighted = [name for name, module in model.named_modules() if isinstance(module, WEIGHTED)]
        flow.complete, flow.first, flow.last = False, set(weighted[:1]), set(weighted[-1:])
    else:
        flow.first = _ends(model, list(graph.nodes), "all_input_nodes")
        flow.last = _ends(model, list(reversed(graph.nodes)), "users")
    return flow


class LayerTracer(fx.Tracer):
    def __init__(self, shallow: bool) -> None:
        super().__init__()
        self.shallow = shallow

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return self.shallow or isinstance(m, (*WEIGHTED, _BatchNorm)) or super().is_leaf_module(m, "")


def _record(module: nn.Module, prefix: str, flow: Dataflow) -> fx.Graph | None:
    """Trace the whole module and return its graph. Failing that, learn what its own forward and its parts show."""
    whole = _trace(module, shallow=False)
    graph = whole or _trace(module, shallow=True)
    for node in graph.nodes if graph else ():
        if node.op == "get_attr":
            flow.read_directly.add(prefix + node.target.rpartition(".")[0])
        elif node.op == "call_module":
            flow.calls[prefix + node.target] += 1
            if node.users and all(_calls(module, user, (_BatchNorm,)) for user in node.users):
                flow.normalised_calls[prefix + node.target] += 1
    if whole is None:
        for name, child in module.named_children():
            if list(child.children()):
                _record(child, f"{prefix}{name}.", flow)
    return whole


def _trace(module: nn.Module, shallow: bool) -> fx.Graph | None:
    parameters = inspect.signature(module.forward).parameters.values()
    defaults = {
        parameter.name: parameter.default for parameter in parameters if parameter.default is not parameter.empty
    }
    try:
        return LayerTracer(shallow).trace(module, defaults)
    except Exception:  # control flow on a tensor's value, and whatever else a forward does to a proxy
        return None


def _ends(model: nn.Module, nodes: list[fx.Node], neighbours: str) -> set[str]:
    """The weighted layers that have no other before them, walking `nodes` in order."""
    behind_a_layer: set[fx.Node] = set()
    ends = set()
    for node in nodes:
        if behind_a_layer.intersection(getattr(node, neighbours)):
            behind_a_layer.add(node)
        elif _calls(model, node, WEIGHTED):
            behind_a_layer.add(node)
            ends.add(str(node.target))
    return ends


def _calls(model: nn.Module, node: fx.Node, kinds: tuple[type, ...]) -> bool:
    return node.op == "call_module" and isinstance(model.get_submodule(str(node.target)), kinds)
