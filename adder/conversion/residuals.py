"""Residual blocks in a traced graph: a layer's batch norm, the sum that it feeds, and the shortcut that it meets."""

from collections.abc import Collection

from torch import fx
from torch.nn.modules.batchnorm import _BatchNorm

from adder.conversion.graph import Graph
from adder.conversion.levelling import changes_nothing, is_sum
from adder.errors import ArgumentError


def own_norm(graph: Graph, node: fx.Node) -> fx.Node | None:
    """The batch norm that serves this layer alone, along its channels."""
    reader = _only_reader(node)
    if reader is None or not isinstance(norm := graph.module(reader), _BatchNorm):
        return None
    along_channels = len(graph.shapes[node]) == graph.module(node).weight.dim()
    usable = norm.affine and norm.track_running_stats and len(graph.calls(str(reader.target))) == 1
    return reader if along_channels and usable else None


def sum_and_shortcut(graph: Graph, node: fx.Node) -> tuple[fx.Node, fx.Node] | None:
    """Where the layer's output is added to another, if nothing else happens to it and it ends the longer path."""
    end = own_norm(graph, node) or node
    if end is not node and not all(map(changes_nothing, graph.module(end).children())):
        return None
    while (reader := _only_reader(end)) and changes_nothing(graph.module(reader)):
        end = reader
    if reader is None or not is_sum(graph, reader) or len(reader.all_input_nodes) != 2:
        return None
    (other,) = set(reader.all_input_nodes) - {end}
    return (reader, other) if len(_ancestors(other)) < len(_ancestors(end)) else None


def shortcuts_first(graph: Graph, nodes: list[fx.Node]) -> list[fx.Node]:
    """In the order of the graph, but each layer after those on its shortcut."""
    ordered: dict[fx.Node, None] = {}

    def place(node: fx.Node) -> None:
        if found := sum_and_shortcut(graph, node):
            before = _ancestors(found[1])
            for earlier in nodes:
                if earlier in before and earlier not in ordered:
                    place(earlier)
        ordered[node] = None

    for node in nodes:
        place(node)
    return list(ordered)


def sums_taken_over(graph: Graph, dropped: Collection[str]) -> dict[fx.Node, fx.Node]:
    """For the sum just before each dropped block, that block's own sum, which it must now stand in for."""
    later = {}
    for name in dropped:
        inside = [node for node in graph.nodes if name in {path for path, _ in _callers(node)}]
        inputs = {source for node in inside for source in node.all_input_nodes if source in graph.shapes} - {*inside}
        sums = [node for node in inside if is_sum(graph, node)]
        if len(inputs) != 1 or not sums or graph.shapes[(source := inputs.pop())] != graph.shapes[sums[-1]]:
            raise ArgumentError(f"drop takes residual blocks that keep their input's shape, and {name} is none")
        while not is_sum(graph, source) and len(source.all_input_nodes) == 1 and _is_activation(graph, source):
            source = source.all_input_nodes[0]
        later[source] = sums[-1]
    return later


def _callers(node: fx.Node) -> list[tuple[str, type]]:
    return list(node.meta.get("nn_module_stack", {}).values())


def _is_activation(graph: Graph, node: fx.Node) -> bool:
    has_weights = node.op == "call_module" and any(True for _ in graph.module(node).parameters())
    return not has_weights and graph.shapes.get(node) == graph.shapes.get(node.all_input_nodes[0])


def _only_reader(node: fx.Node) -> fx.Node | None:
    readers = [user for user in node.users if user.users or user.op == "output"]
    return readers[0] if len(readers) == 1 else None


def _ancestors(node: fx.Node) -> set[fx.Node]:
    found, pending = set(), [node]
    while pending:
        if (each := pending.pop()) not in found:
            found.add(each)
            pending += each.all_input_nodes
    return found
