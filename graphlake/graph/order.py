"""Putting nodes after what they depend on."""

import numpy as np

from graphlake.graph.adjacency import Adjacency
from graphlake.util.arrays import Ints
from graphlake.util.kernel import graph_kernel

_NEW, _OPEN, _DONE = 0, 1, 2


class CycleError(ValueError):
    def __init__(self, cycle: list[int]) -> None:
        super().__init__(cycle)
        self.cycle = cycle
        """Each node depends on the next, and the last on the first."""


def topological_order(dependencies: Adjacency) -> Ints:
    """All nodes, each after its dependencies, in linear time.

    The order is stable: a node moves forward only when an earlier one needs it.
    """
    order, path = np.empty((2, dependencies.num_nodes), np.int64)
    state = np.full(dependencies.num_nodes, _NEW, np.int8)
    next_edge = dependencies.offsets[:-1].copy()
    depth, repeated = _walk(dependencies.offsets, dependencies.targets, next_edge, state, path, order)
    if depth:
        nodes = path[:depth].tolist()
        raise CycleError(nodes[nodes.index(repeated) :])
    ordered: Ints = order
    return ordered


@graph_kernel
def _walk(offsets: Ints, targets: Ints, next_edge: Ints, state: Ints, path: Ints, order: Ints) -> tuple[int, int]:
    """Depth-first search. On meeting a node that is still on the path, returns the path's length and that node."""
    placed = 0
    for start in range(len(state)):
        if state[start] != _NEW:
            continue
        path[0], state[start], depth = start, _OPEN, 1
        while depth:
            node = path[depth - 1]
            if next_edge[node] == offsets[node + 1]:
                order[placed], state[node] = node, _DONE
                placed += 1
                depth -= 1
                continue
            target = targets[next_edge[node]]
            next_edge[node] += 1
            if state[target] == _OPEN:
                return depth, target
            if state[target] == _NEW:
                path[depth], state[target] = target, _OPEN
                depth += 1
    return 0, 0
