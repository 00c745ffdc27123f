"""The structure of programs as arrays, whichever format they come from.

A *role* is a reason for which a node matters in itself, such as being an output. Pruning starts from the roles.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from graphlake.graph.adjacency import Adjacency
from graphlake.util.arrays import Ints, Mask, mask_of, offsets_of
from graphlake.util.columns import labels

ANCHOR_ROLES = {
    "output": "output",
    "side_effect": "side effect",
    "calls_side_effect": "caller of a side effect",
    "configurable": "configurable node",
    "control": "node with a control edge",
    "sharding": "sharding hint",
}
"""The roles for which pruning keeps a node, each with the words that explanations use for it."""
ROLES = (*ANCHOR_ROLES, "input", "tunable")
"""An `input` is kept only on request. A `tunable` node could be configured, which is no reason to keep it."""
ALWAYS = -1
"""The `root` of a role that counts whatever else is needed."""


class Roles(NamedTuple):
    """An entry for each node and each of its roles."""

    node: Ints = np.empty(0, np.int64)
    role: Ints = np.empty(0, np.int64)
    """A position in ROLES."""
    root: Ints = np.empty(0, np.int64)
    """The root of the node's computation, or ALWAYS. The role counts only if that root is needed."""

    @classmethod
    def of(cls, masks: Mapping[str, Mask], root_of_node: Ints | None = None) -> "Roles":
        """Make the entries from a mask of nodes for each role. Without roots, every role counts."""
        node, column = np.nonzero(np.column_stack(list(masks.values())))
        role = np.array(list(map(ROLES.index, masks)))[column]
        return cls(node, role, np.full(len(node), ALWAYS) if root_of_node is None else root_of_node[node])

    def where(self, is_wanted: Mask) -> "Roles":
        return Roles(*(values[is_wanted] for values in self))

    def named(self, *names: str) -> "Roles":
        return self.where(np.isin(self.role, [ROLES.index(name) for name in names]))

    def joined_with(self, other: "Roles") -> "Roles":
        return Roles(*map(np.concatenate, zip(self, other, strict=True)))


@dataclass(frozen=True)
class ProgramGraphs:
    """Several programs as one graph, so that thousands of tiny ones cost no more than a large one.

    Nodes are numbered through. An edge leads from a consumer to a producer, against the flow of data.
    """

    offsets: Ints
    """Graph g has the nodes from `offsets[g]` up to `offsets[g + 1]`."""
    opcode: Ints
    """Of each node, a position in `opcode_names`. One past their end stands for the first."""
    opcode_names: Sequence[str]
    is_root: Mask
    """Whether a node is a result of its computation."""
    consumer: Ints
    producer: Ints
    is_call: Mask
    """Whether an edge leads to a root of a computation that its consumer calls."""
    roles: Roles = field(default_factory=Roles)
    doubts: Mapping[int, str] = field(default_factory=dict)
    """Why a graph's structure cannot be trusted, by its number. Such a graph is not pruned."""

    @property
    def num_graphs(self) -> int:
        return len(self.offsets) - 1

    @property
    def num_nodes(self) -> int:
        return len(self.opcode)

    @cached_property
    def graph_of_node(self) -> Ints:
        return np.repeat(np.arange(self.num_graphs), np.diff(self.offsets))

    @property
    def dependencies(self) -> Adjacency:
        return Adjacency.of(self.num_nodes, self.consumer, self.producer)

    def operations(self, nodes: Ints | Mask | slice = slice(None)) -> pa.Array:
        """Return the names of what some nodes do."""
        opcodes = self.opcode[nodes]
        return labels(self.opcode_names, np.where(opcodes < len(self.opcode_names), opcodes, 0))

    def nodes_of(self, graphs: Iterable[int]) -> Mask:
        return np.isin(self.graph_of_node, list(graphs))

    def nodes_with(self, *roles: str) -> Mask:
        """Mark the nodes that have any of the roles, whether it counts or not."""
        return mask_of(self.roles.named(*roles).node, self.num_nodes)

    def only(self, graph: int) -> "ProgramGraphs":
        """Return one of the graphs, with its nodes numbered from 0."""
        doubts = {0: self.doubts[graph]} if graph in self.doubts else {}
        return self._part(self.graph_of_node == graph, self.offsets[graph : graph + 2], doubts)

    def keeping(self, kept: Mask) -> "ProgramGraphs":
        """Return some of the nodes, numbered anew. They must include all that they need."""
        return self._part(kept, self.offsets, self.doubts)

    def _part(self, kept: Mask, offsets: Ints, doubts: Mapping[int, str]) -> "ProgramGraphs":
        number, edges = offsets_of(kept), kept[self.consumer]
        node, role, root = self.roles.where(
            kept[self.roles.node] & (kept[self.roles.root] | (self.roles.root == ALWAYS))
        )
        return ProgramGraphs(
            number[offsets],
            self.opcode[kept],
            self.opcode_names,
            self.is_root[kept],
            number[self.consumer[edges]],
            number[self.producer[edges]],
            self.is_call[edges],
            Roles(number[node], role, np.where(root == ALWAYS, ALWAYS, number[root])),
            doubts,
        )
