"""How long the longest chain of dependencies below each node is."""

import numpy as np

from graphlake.graph.adjacency import Adjacency
from graphlake.graph.lifetimes import Access, Memory
from graphlake.util.arrays import Ints
from graphlake.util.kernel import graph_kernel


def depths(dependencies: Adjacency, order: Ints) -> Ints:
    """0 for a node without dependencies, else 1 more than its deepest one. `order` must be topological."""
    depth = np.zeros(dependencies.num_nodes, np.int64)
    _deepen(dependencies.offsets, dependencies.targets, order, depth)
    return depth


def command_depths(memory: Memory) -> Ints:
    """Where a command depends on the last earlier one to write each buffer that it reads."""
    command, buffer = memory.accesses
    is_read, is_write = (memory.access_kinds & kind.value != 0 for kind in (Access.READ, Access.WRITE))
    last_write = np.maximum.accumulate(np.where(is_write, np.arange(len(command)), -1))
    earlier = np.concatenate([[-1], last_write])[:-1]
    depends = is_read & (earlier >= 0) & (buffer[earlier] == buffer)
    num_commands = memory.programs.num_commands
    return depths(Adjacency.of(num_commands, command[depends], command[earlier[depends]]), np.arange(num_commands))


@graph_kernel
def _deepen(offsets: Ints, targets: Ints, order: Ints, depth: Ints) -> None:
    for node in order:
        for edge in range(offsets[node], offsets[node + 1]):
            depth[node] = max(depth[node], depth[targets[edge]] + 1)
