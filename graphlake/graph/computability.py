"""Which nodes can be computed when some inputs are missing, and which of those inputs are at fault."""

from dataclasses import dataclass

import numpy as np

from graphlake.graph.adjacency import Adjacency
from graphlake.graph.reach import Reach, reach
from graphlake.util.arrays import Ints, Mask
from graphlake.util.kernel import graph_kernel


@dataclass(frozen=True)
class Computability:
    computable: Mask
    """False also for nodes that wait for each other in a cycle."""
    missing: Mask
    """The nodes that were declared absent."""
    blockers: Adjacency
    """From each node that is not computable to the dependencies that it still lacks. Missing nodes have none."""

    def blame(self, outputs: Mask) -> Reach:
        """Everything that keeps these outputs from being computed, with a shortest chain from them to each."""
        return reach(self.blockers, outputs & ~self.computable)

    def at_fault(self, outputs: Mask) -> Ints:
        """The missing nodes that these outputs lack, nearest first. There is none if only a cycle blocks them."""
        blame = self.blame(outputs)
        faults = np.flatnonzero(blame.reached & self.missing)
        return faults[np.argsort(blame.hops[faults], kind="stable")]

    def check(self) -> None:
        """Raise AssertionError if the record contradicts itself."""
        blocked = self.blockers.degrees > 0
        assert not (self.computable & self.missing).any(), "a missing node is computable"
        assert not self.computable[self.blockers.targets].any(), "a computable node is blamed"
        assert (blocked == ~(self.computable | self.missing)).all(), "just the nodes that wait must have blockers"


def computability(dependencies: Adjacency, missing: Mask, needed: Ints | None = None) -> Computability:
    """Decide every node, in time linear in nodes and edges.

    A node is computable if it is not missing and `needed` of its dependencies are computable: by default all of them,
    with 1 for alternatives and 0 for optional ones. Among alternatives that all fail, the last is blamed.
    """
    sources, targets = dependencies.sources, dependencies.targets
    lacking = (dependencies.degrees if needed is None else needed).astype(np.int64)
    computable = (lacking == 0) & ~missing
    dependants = Adjacency.of(dependencies.num_nodes, targets, sources)
    _spread(dependants.offsets, dependants.targets, missing, lacking, computable, np.empty_like(lacking))

    failed = dependencies.select(~(computable | missing)[sources] & ~computable[targets])
    from_last = failed.offsets[failed.sources + 1] - np.arange(len(failed.targets))
    return Computability(computable, missing, failed.select(from_last <= lacking[failed.sources]))


@graph_kernel
def _spread(offsets: Ints, dependants: Ints, missing: Mask, lacking: Ints, computable: Mask, stack: Ints) -> None:
    height = 0
    for node in range(len(computable)):
        if computable[node]:
            stack[height] = node
            height += 1
    while height:
        height -= 1
        node = stack[height]
        for edge in range(offsets[node], offsets[node + 1]):
            dependant = dependants[edge]
            lacking[dependant] -= 1
            if lacking[dependant] == 0 and not missing[dependant]:
                computable[dependant] = True
                stack[height] = dependant
                height += 1
