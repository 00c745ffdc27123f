"""A network's nodes and components, and putting them together from config lines."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from graphlake.errors import BadFileError
from graphlake.graph.adjacency import Adjacency
from graphlake.graph.reach import reach
from graphlake.nnet3.components import Component
from graphlake.nnet3.config import Line, parse_settings
from graphlake.nnet3.descriptors import Descriptor, parse_descriptor
from graphlake.nnet3.stream import naming

NodeKind = Literal["input", "component-input", "component", "dim-range", "output"]

NODE_KEYS = {
    "input-node": ("name", "dim"),
    "component-node": ("name", "component", "input"),
    "dim-range-node": ("name", "input-node", "dim-offset", "dim"),
    "output-node": ("name", "input", "objective"),
}


@dataclass(frozen=True)
class Node:
    name: str
    kind: NodeKind
    reads: Descriptor | None = None
    """None for an input. A component node reads its `NAME_input` node, through its component's window."""
    component: Component | None = None
    """Only for a component node."""
    dim: int | None = None
    """None for nodes that hold a descriptor, and where the component's is unknown."""
    dim_offset: int = 0
    """Only for a dim-range node."""


@dataclass(frozen=True)
class Network:
    """Nodes and components are in Kaldi's numbering."""

    nodes: tuple[Node, ...]
    components: tuple[Component, ...]

    @cached_property
    def node_names(self) -> list[str]:
        return [node.name for node in self.nodes]

    @cached_property
    def node_numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.node_names)}

    def names_of(self, *kinds: NodeKind) -> list[str]:
        return [node.name for node in self.nodes if node.kind in kinds]

    @property
    def modulus(self) -> int:
        """The period in time after which the descriptors repeat themselves."""
        return math.lcm(*(node.reads.modulus for node in self.nodes if node.reads))

    def orphan_nodes(self) -> list[str]:
        """The nodes that no output refers to, however indirectly."""
        references = [
            (number, self.node_numbers[name])
            for number, node in enumerate(self.nodes)
            if node.reads
            for name in node.reads.node_names()
        ]
        edges = Adjacency.of(len(self.nodes), *np.array(references, np.int64).reshape(-1, 2).T)
        reached = reach(edges, np.array([node.kind == "output" for node in self.nodes])).reached
        return [self.node_names[number] for number in np.flatnonzero(~reached)]

    def orphan_components(self) -> list[str]:
        """The components that no node names."""
        named = {node.component.name for node in self.nodes if node.component}
        return [component.name for component in self.components if component.name not in named]


def network_of(node_lines: Iterable[Line], components: Sequence[Component]) -> Network:
    """Refuses what Kaldi refuses, including what only its assertions catch."""
    components_by_name: dict[str, Component] = {}
    for component in components:
        if components_by_name.setdefault(component.name, component) is not component:
            raise BadFileError(f"the component '{component.name}' is defined twice")
    nodes: dict[str, Node] = {}
    places = {}
    for line in node_lines:
        with naming(line.place):
            for node in _nodes_of(line, components_by_name):
                if nodes.setdefault(node.name, node) is not node:
                    raise BadFileError(f"the node '{node.name}' is defined twice")
                places[node.name] = line.place
    dims = {name: node.dim for name, node in nodes.items()}
    for node in nodes.values():
        with naming(places[node.name]):
            _check_references(node, nodes)
    for node in nodes.values():
        with naming(places[node.name]):
            _check_dims(node, dims)
    network = Network(tuple(nodes.values()), tuple(components))
    if not network.names_of("input") or not network.names_of("output"):
        raise BadFileError("a network needs at least one input-node and one output-node")
    return network


def _nodes_of(line: Line, components: dict[str, Component]) -> Iterator[Node]:
    if line.keyword not in NODE_KEYS:
        raise BadFileError(f"expected {', '.join(NODE_KEYS)} or component, found '{line.keyword[:40]}'")
    settings = parse_settings(line.items)
    if unknown := [key for key in settings if key not in NODE_KEYS[line.keyword]]:
        raise BadFileError(f"unknown key '{unknown[0]}'; {line.keyword} takes {', '.join(NODE_KEYS[line.keyword])}")
    name = settings.name("name")
    match line.keyword:
        case "input-node":
            yield Node(name, "input", dim=settings.integer("dim", least=1))
        case "output-node":
            if settings.get("objective", "linear") not in ("linear", "quadratic"):
                raise BadFileError(f"objective must be linear or quadratic, not '{settings['objective']}'")
            yield Node(name, "output", parse_descriptor(settings.text("input")))
        case "dim-range-node":
            source = Descriptor("Node", name=settings.name("input-node"))
            dim, offset = settings.integer("dim", least=1), settings.integer("dim-offset", least=0)
            yield Node(name, "dim-range", source, dim=dim, dim_offset=offset)
        case "component-node":
            if not (component := components.get(settings.text("component"))):
                raise BadFileError(f"there is no component '{settings['component']}'")
            yield Node(f"{name}_input", "component-input", parse_descriptor(settings.text("input")))
            yield Node(name, "component", Descriptor("Node", name=f"{name}_input"), component, component.output_dim)


def _check_references(node: Node, nodes: dict[str, Node]) -> None:
    if not node.reads or node.component:
        return
    allowed = ("input", "component") if node.kind == "dim-range" else ("input", "component", "dim-range")
    for name in node.reads.node_names():
        if name not in nodes:
            raise BadFileError(f"there is no node '{name}'")
        if nodes[name].kind not in allowed:
            raise BadFileError(f"'{name}' is of kind {nodes[name].kind}; only {', '.join(allowed)} can be read here")


def _check_dims(node: Node, dims: dict[str, int | None]) -> None:
    """Check the dimensions that are known, and note that of a descriptor for the component node after it."""
    if not node.reads or (dim := node.reads.dim(dims)) is None:
        return
    if node.kind == "component-input":
        dims[node.name] = dim
    elif node.component and node.component.input_dim not in (None, dim):
        raise BadFileError(f"'{node.component.name}' takes dimension {node.component.input_dim}, but is given {dim}")
    elif node.kind == "dim-range" and node.dim and node.dim_offset + node.dim > dim:
        raise BadFileError(f"the range ends at {node.dim_offset + node.dim}, beyond its source's dimension {dim}")
