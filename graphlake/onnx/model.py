"""Parsing a model, inlining its local functions, and putting its nodes in order."""

import math
from collections.abc import Iterable, Iterator
from graphlib import CycleError as CallCycleError
from graphlib import TopologicalSorter

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, NodeProto

from graphlake.errors import BadFileError
from graphlake.graph.adjacency import Adjacency
from graphlake.graph.order import CycleError, topological_order
from graphlake.ir.nesting import MAX_NESTING
from graphlake.onnx.facts import MAX_FOLDED_ELEMENTS

MAX_NODES = 500_000
"""This counts the nodes of subgraphs, and those of a local function once for each call."""
_FIRST_VERSION_WITH_OPSETS = 3


def model_in(content: bytes) -> ModelProto:
    """Parse a model, and inline its local functions. Raises BadFileError."""
    try:
        model = ModelProto.FromString(content)
    except DecodeError:
        raise BadFileError(
            "it cannot be parsed as an ONNX model: it is cut short, damaged or another kind of file, "
            f"or its graphs are nested deeper than the limit of {MAX_NESTING}"
        ) from None
    if not model.graph.output:
        raise BadFileError("it is no ONNX model, or is damaged: it has no graph with an output")
    if not model.opset_import:
        if model.ir_version >= _FIRST_VERSION_WITH_OPSETS:
            raise BadFileError("it is cut short or damaged: it imports no operator set")
        model.opset_import.add(version=1)
    if (size := _num_nodes(model)) > MAX_NODES:
        raise BadFileError(f"it has {size:,} nodes, which is over the limit of {MAX_NODES:,}")
    return _inlined(model) if model.functions else model


def subgraphs_of(node: NodeProto) -> dict[str, GraphProto]:
    """Return a node's subgraphs, by the names of their attributes."""
    single = {each.name: each.g for each in node.attribute if each.HasField("g")}
    return single | {f"{each.name}[{n}]": graph for each in node.attribute for n, graph in enumerate(each.graphs)}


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


def _walk(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """Yield nodes, and those of their subgraphs."""
    for node in nodes:
        yield node
        for graph in subgraphs_of(node).values():
            yield from _walk(graph.node)


def _num_nodes(model: ModelProto) -> int:
    """Count the nodes as they will be after inlining, which a small file can make astronomically many."""

    def operators_of(nodes: Iterable[NodeProto]) -> list[tuple[str, str, str]]:
        return [(node.domain, node.op_type, node.overload) for node in _walk(nodes)]

    bodies = {(each.domain, each.name, each.overload): operators_of(each.node) for each in model.functions}
    sizes: dict[tuple[str, str, str], int] = {}
    try:
        for function in filter(bodies.__contains__, TopologicalSorter(bodies).static_order()):
            sizes[function] = min(sum(sizes.get(each, 1) for each in bodies[function]), 1 << 62)
    except CallCycleError as error:
        raise BadFileError(f"it is damaged: the local function {error.args[1][0][1]!r} calls itself") from None
    return sum(sizes.get(each, 1) for each in operators_of(model.graph.node))


def _inlined(model: ModelProto) -> ModelProto:
    """The inliner copies the whole model twice, so the weights go first."""
    for tensor in model.graph.initializer:
        if math.prod(tensor.dims) > MAX_FOLDED_ELEMENTS:
            tensor.ClearField("raw_data")
    return onnx.inliner.inline_local_functions(model)
