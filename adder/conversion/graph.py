"""A model's forward pass as a graph that can be run a few steps at a time."""

import inspect
import operator
from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.utils._pytree import tree_leaves

from adder.conversion.dataflow import LayerTracer
from adder.errors import ArgumentError


class Graph:
    """The forward pass in eval mode. `shapes` has the shape of each tensor for the example."""

    def __init__(self, model: nn.Module, example: Tensor) -> None:
        # Tracing leaves constants in a module, so it gets a copy, which shares the parameters.
        self.root = deepcopy(model, {id(parameter): parameter for parameter in model.parameters()})
        parameters = list(inspect.signature(model.forward).parameters.values())
        defaults = {each.name: each.default for each in parameters[1:] if each.default is not each.empty}
        try:
            expected = tensors_in(model(example.clone()))
        except Exception as error:
            raise ArgumentError(f"the model cannot take a batch of shape {list(example.shape)}: {error}") from error
        tracer = _ExampleTracer(self.root, example.clone())
        try:
            self.graph = tracer.trace(self.root, defaults)
        except Exception as error:  # whatever a forward does to a proxy
            raise ArgumentError(f"convert needs a model that torch.fx can trace, and it cannot: {error}") from error
        self.nodes = list(self.graph.nodes)
        self.shapes = {node: value.shape for node, value in tracer.runner.env.items() if isinstance(value, Tensor)}
        self._follow_changes_in_place()
        found = tensors_in(Evaluation(self, model, example.clone)[self.nodes[-1]])
        if not expected or not all(tensor.isfinite().all() for tensor in expected):
            raise ArgumentError("the model's output is NaN or infinite, or holds no tensor")
        if len(found) != len(expected) or not all(map(_alike, found, expected, strict=True)):
            raise ArgumentError(
                "convert needs a model that torch.fx can trace, and this one's trace gives other outputs"
            )

    def module(self, node: fx.Node) -> Any:
        return self.root.get_submodule(str(node.target)) if node.op == "call_module" else None

    def calls(self, name: str) -> list[fx.Node]:
        return [node for node in self.nodes if node.op == "call_module" and node.target == name]

    def _follow_changes_in_place(self) -> None:
        """After `x.relu_()` as a statement, readers of `x` depend on that call, which fx does not record."""
        places = {node: place for place, node in enumerate(self.nodes)}
        for node in self.nodes:
            name = getattr(node.target, "__name__", str(node.target))
            in_place = node.op in ("call_method", "call_function") and name.endswith("_") and node in self.shapes
            in_place = in_place or node.kwargs.get("inplace") or getattr(self.module(node), "inplace", False)
            if in_place and node.args and isinstance(changed := node.args[0], fx.Node):
                for later in [user for user in changed.users if places[user] > places[node]]:
                    later.replace_input_with(changed, node)


class Evaluation:
    """One batch on its way through a model with the graph's structure. A value is kept until its readers have run.

    `batch` gives a new copy of the input, which is larger than what the deep layers need and so is not kept either.
    """

    def __init__(self, graph: Graph, model: nn.Module, batch: Callable[[], Tensor]) -> None:
        self._graph, self._batch = graph, batch
        self._runner = _Runner(graph, model)
        self._values = self._runner.env
        self._done: set[fx.Node] = set()

    def __getitem__(self, wanted: fx.Node) -> Any:
        needed, pending, first = set(), [wanted], self._graph.nodes[0]
        while pending:
            if (node := pending.pop()) not in needed and node not in self._values:
                needed.add(node)
                pending += node.all_input_nodes
        for node in self._graph.nodes:
            if node in needed:
                self._values[node] = self._batch() if node is first else self._runner.run_node(node)
                self._done.add(node)
                for source in node.all_input_nodes:
                    readers = {user for user in source.users if user.users or user.op == "output"}
                    is_setting = source.op == "placeholder" and source is not first
                    if not is_setting and readers <= self._done and needed.isdisjoint(readers - {node}):
                        del self._values[source]
                needed.remove(node)
        return self._values[wanted]

    @property
    def bytes(self) -> int:
        return sum(tensor.nbytes for tensor in tensors_in(list(self._values.values())))


class _Runner(fx.Interpreter):
    def __init__(self, graph: Graph, model: nn.Module) -> None:
        super().__init__(model, garbage_collect_values=False, graph=graph.graph)
        self.traced = graph.root

    def get_attr(self, target: Any, args: Any, kwargs: Any) -> Any:
        return operator.attrgetter(target)(self.traced)


class _ExampleTracer(LayerTracer):
    """Runs each step on an example as it is recorded, and so can follow a branch on a shape."""

    def __init__(self, root: nn.Module, example: Tensor) -> None:
        super().__init__(shallow=False)
        self.runner = fx.Interpreter(root, garbage_collect_values=False, graph=fx.Graph())
        self.runner.args_iter = iter([example])
        self._running = False

    def create_node(self, *args: Any, **kwargs: Any) -> fx.Node:
        node = super().create_node(*args, **kwargs)
        self._running = True
        try:
            self.runner.env[node] = self.runner.run_node(node)
        finally:
            self._running = False
        return node

    def call_module(self, m: nn.Module, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        return forward(*args, **kwargs) if self._running else super().call_module(m, forward, args, kwargs)

    def getattr(self, attr: str, attr_val: Any, parameter_proxy_cache: dict[str, Any]) -> Any:
        return attr_val if self._running else super().getattr(attr, attr_val, parameter_proxy_cache)

    def iter(self, obj: fx.Proxy) -> Iterator[Any]:
        """The sides of a shape stay in the graph; how many there are is fixed."""
        return (obj[index] for index in range(len(self.runner.env[obj.node])))  # type: ignore[index]

    def to_bool(self, obj: fx.Proxy) -> bool:
        value = self.runner.env[obj.node]
        if isinstance(value, Tensor):
            raise ValueError("its forward pass branches on the values in a tensor")
        return bool(value)


def tensors_in(value: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]


def _alike(found: Tensor, expected: Tensor) -> bool:
    tolerance = 1e-2 * float(expected.abs().max())
    return found.shape == expected.shape and torch.allclose(found, expected, atol=tolerance)
