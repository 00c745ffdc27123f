"""Walking a graph's nodes, and putting them in order."""

from collections.abc import Iterable, Iterator

import numpy as np
from onnx import GraphProto, NodeProto

from graphlake.errors import BadFileError
from graphlake.graph.adjacency import Adjacency
from graphlake.graph.order import CycleError, topological_order


def subgraphs_of(node: NodeProto) -> dict[str, GraphProto]:
    """Return a node's subgraphs, by the names of their attributes."""
    single = {each.name: each.g for each in node.attribute if each.HasField("g")}
    return single | {f"{each.name}[{n}]": graph for each in node.attribute for n, graph in enumerate(each.graphs)}


def all_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """Yield nodes, and those of their subgraphs."""
    for node in nodes:
        yield node
        for graph in subgraphs_of(node).values():
            yield from all_nodes(graph.node)


def nodes_in_order(graph: GraphProto) -> list[NodeProto]:
    """Return a graph's nodes, each after those that it uses. ONNX Runtime accepts any order, so files have any."""
    nodes, producers = list(graph.node), dict[str, int]()
    for number, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in producers:
                raise BadFileError(f"it is damaged: the value {name!r} is computed twice")
            producers[name] = number
    edges = [(user, producers[name]) for user, node in enumerate(nodes) for name in _uses(node) if name in producers]
    if all(producer < user for user, producer in edges):
        return nodes
    try:
        return [nodes[number] for number in topological_order(Adjacency.of(len(nodes), *np.array(edges).T))]
    except CycleError as error:
        name = next(filter(None, nodes[error.cycle[0]].output))
        raise BadFileError(f"it is damaged: the value {name!r} depends on itself") from None


def _uses(node: NodeProto) -> Iterator[str]:
    """Name a node's inputs, and the values that its subgraphs capture."""
    yield from node.input
    for graph in subgraphs_of(node).values():
        own = {each.name for each in (*graph.input, *graph.initializer)}.union(*(each.output for each in graph.node))
        used = *(name for inner in graph.node for name in _uses(inner)), *(each.name for each in graph.output)
        yield from (name for name in used if name not in own)
