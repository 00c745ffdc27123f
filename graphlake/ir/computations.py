"""Which computation a node belongs to, where its source does not say."""

import numpy as np

from graphlake.ir.graphs import ProgramGraphs
from graphlake.util.arrays import Ints


def memberships(graphs: ProgramGraphs) -> tuple[Ints, Ints]:
    """Return pairs of a node and the root of a computation that it may belong to.

    A computation is a run of nodes with one root, which need not come last. So a node belongs with the root before it
    or the one after it, and an operand edge, which never leaves its computation, can settle which.
    """
    size, nodes, graph = graphs.num_nodes, np.arange(graphs.num_nodes), graphs.graph_of_node
    consumer, producer = graphs.consumer[~graphs.is_call], graphs.producer[~graphs.is_call]
    opened = np.bincount(np.minimum(consumer, producer), minlength=size)
    closed = np.bincount(np.maximum(consumer, producer), minlength=size)
    can_end_here = np.cumsum(opened - closed) == 0
    run = np.cumsum(can_end_here) - can_end_here  # Nodes of one run are tied into one computation.

    before = np.maximum.accumulate(np.where(graphs.is_root, nodes, -1))
    after = np.minimum.accumulate(np.where(graphs.is_root, nodes, size)[::-1])[::-1]
    has_before, has_after = before >= graphs.offsets[graph], after < graphs.offsets[graph + 1]
    tied_before = has_before & (run[np.maximum(before, 0)] == run)
    tied_after = has_after & (run[np.minimum(after, size - 1)] == run)
    with_before, with_after = has_before & (tied_before | ~tied_after), has_after & (tied_after | ~tied_before)
    return np.concatenate([nodes[with_before], nodes[with_after]]), np.concatenate(
        [before[with_before], after[with_after]]
    )
