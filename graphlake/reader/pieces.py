"""Which nodes, edges and slots each segment of a graph has."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from graphlake.graph.adjacency import Adjacency
from graphlake.hlo.stored import stored_hlo
from graphlake.hlo.tables import LAYOUT_CHOICES, NODES
from graphlake.ir.computations import memberships
from graphlake.ir.shard_graphs import ShardGraphs
from graphlake.ir.tables import EDGES, GRAPHS
from graphlake.reader.recent import RECENT
from graphlake.reader.shards import ShardLoader
from graphlake.util.arrays import Ints, positions_within


class Piece(NamedTuple):
    """A piece lists some of a graph's nodes, and the edges and slots that lie among them."""

    nodes: Ints
    """Their rows in the whole graph, ascending."""
    edges: Ints
    """(edges, 2), as rows of the piece."""
    slots: Ints
    """Their positions in the whole graph, ascending."""
    slot_nodes: Ints
    """Each slot's node, as a row of the piece."""

    def split(self, part: Ints) -> Iterator["Piece"]:
        """Yield a smaller piece for each part. `part` has each node's, and numbers them from 0."""
        sizes, row = np.bincount(part), np.empty_like(part)
        row[np.argsort(part, kind="stable")] = positions_within(sizes)
        uncut = self.edges[part[self.edges[:, 0]] == part[self.edges[:, 1]]]
        groups = (_grouped(labels, len(sizes)) for labels in (part, part[uncut[:, 0]], part[self.slot_nodes]))
        for nodes, edges, slots in zip(*groups, strict=True):
            yield Piece(self.nodes[nodes], row[uncut[edges]], self.slots[slots], row[self.slot_nodes[slots]])


def _grouped(labels: Ints, count: int) -> list[Ints]:
    """List the positions that have each label, ascending."""
    positions = Adjacency.of(count, labels, np.arange(len(labels)))
    return np.split(positions.targets, positions.offsets[1:])[:-1]


class _Computations(NamedTuple):
    """A number for the computation of each node of a shard, and where each graph's nodes start."""

    of_node: Ints
    node_offsets: Ints

    @property
    def nbytes(self) -> int:
        return self.of_node.nbytes + self.node_offsets.nbytes


def guessed_computations(shard: ShardLoader, position: int) -> Ints:
    """Return a number for the computation of each source node of a TpuGraphs file, which does not state them."""
    found = RECENT.get((shard.key, "computations"), partial(_guess, shard))
    return found.of_node[found.node_offsets[position] : found.node_offsets[position + 1]]


def _guess(shard: ShardLoader) -> _Computations:
    with shard.stored.open(GRAPHS, NODES, EDGES, LAYOUT_CHOICES) as reader:
        programs = stored_hlo(reader, ShardGraphs(reader))
    # A node that could belong with either of two roots goes with the later one, since most roots come last.
    root = np.full(programs.num_nodes, -1)
    np.maximum.at(root, *memberships(programs))
    return _Computations(root, programs.offsets)
