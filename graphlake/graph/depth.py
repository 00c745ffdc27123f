"""How long the longest chain of dependencies below each node is."""

import numpy as np

from graphlake.arrays import Ints
from graphlake.graph.adjacency import Adjacency
from graphlake.kernel import kernel


def depths(dependencies: Adjacency, order: Ints) -> Ints:
    """0 for a node without dependencies, else 1 more than its deepest one. `order` must be topological."""
    depth = np.zeros(dependencies.num_nodes, np.int64)
    _deepen(dependencies.offsets, dependencies.targets, order, depth)
    return depth


@kernel
def _deepen(offsets: Ints, targets: Ints, order: Ints, depth: Ints) -> None:
    for node in order:
        for edge in range(offsets[node], offsets[node + 1]):
            depth[node] = max(depth[node], depth[targets[edge]] + 1)
