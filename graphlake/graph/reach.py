"""Which nodes can be reached from a set of seeds, and by which shortest way."""

from dataclasses import dataclass

import numpy as np

from graphlake.graph.adjacency import Adjacency
from graphlake.util.arrays import Ints, Mask
from graphlake.util.kernel import graph_kernel

UNREACHED = -1


@dataclass(frozen=True)
class Reach:
    hops: Ints
    """Edges from the nearest seed; UNREACHED where there is no way."""
    previous: Ints
    """The node before each on a shortest way; UNREACHED for seeds and where there is no way."""

    @property
    def reached(self) -> Mask:
        return self.hops >= 0

    def way_to(self, node: int) -> list[int]:
        """A shortest chain from a seed to a reached node, both included."""
        way = [node]
        while self.hops[way[-1]] > 0:
            way.append(int(self.previous[way[-1]]))
        return way[::-1]


def reach(edges: Adjacency, seeds: Mask) -> Reach:
    """Breadth-first search, in time linear in nodes and edges."""
    hops = np.where(seeds, 0, UNREACHED)
    previous = np.full(edges.num_nodes, UNREACHED)
    _search(edges.offsets, edges.targets, hops, previous, np.empty(edges.num_nodes, np.int64))
    return Reach(hops, previous)


@graph_kernel
def _search(offsets: Ints, targets: Ints, hops: Ints, previous: Ints, queue: Ints) -> None:
    head = tail = 0
    for node in range(len(hops)):
        if hops[node] == 0:
            queue[tail] = node
            tail += 1
    while head < tail:
        node = queue[head]
        head += 1
        for edge in range(offsets[node], offsets[node + 1]):
            target = targets[edge]
            if hops[target] == UNREACHED:
                hops[target] = hops[node] + 1
                previous[target] = node
                queue[tail] = target
                tail += 1
