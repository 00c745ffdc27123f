"""Which nodes of a program are needed. docs/pruning.md gives the rule and its reasons.

An *anchor* is a node that is kept for its own sake. Pruning keeps the anchors and all that they depend on.
"""

import numpy as np

from graphlake.graph.adjacency import Adjacency
from graphlake.graph.reach import reach
from graphlake.ir.graphs import ALWAYS, ANCHOR_ROLES, ProgramGraphs, Roles
from graphlake.util.arrays import Mask, mask_of


def kept_nodes(graphs: ProgramGraphs, *, keep_unused_inputs: bool = False) -> Mask:
    """Mark the nodes that pruning keeps. A graph whose structure is in doubt keeps all."""
    roles = [*ANCHOR_ROLES, "input"] if keep_unused_inputs else [*ANCHOR_ROLES]
    anchors = mask_of(roles_that_count(graphs).named(*roles).node, graphs.num_nodes)
    return reach(graphs.dependencies, anchors | graphs.nodes_of(graphs.doubts)).reached


def roles_that_count(graphs: ProgramGraphs) -> Roles:
    """Return the roles in the computations that run. An anchor in one computation may in turn call another."""
    roles = graphs.roles
    if np.all(roles.root == ALWAYS):
        return roles
    anchors = roles.named(*ANCHOR_ROLES)
    conditional = anchors.where(anchors.root != ALWAYS)
    needs = Adjacency.of(
        graphs.num_nodes,
        np.concatenate([graphs.consumer, conditional.root]),
        np.concatenate([graphs.producer, conditional.node]),
    )
    seeds = graphs.nodes_with("output") | mask_of(anchors.node[anchors.root == ALWAYS], graphs.num_nodes)
    return roles.where((roles.root == ALWAYS) | reach(needs, seeds).reached[roles.root])
