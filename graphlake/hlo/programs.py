"""HLO graphs as programs. A module states its nodes' roles, but for the dataset's arrays they must be guessed."""

from dataclasses import replace

import numpy as np

from graphlake.graph.adjacency import Adjacency
from graphlake.graph.reach import reach
from graphlake.hlo.names import OPCODES
from graphlake.hlo.opcodes import PARAMETER, SIDE_EFFECTS
from graphlake.hlo.soundness import doubts_about
from graphlake.ir.computations import memberships
from graphlake.ir.graphs import ProgramGraphs, Roles
from graphlake.util.arrays import Floats, Ints, Mask, mask_of


def hlo_programs(
    offsets: Ints,
    opcode: Ints,
    root_feature: Floats,
    edges: tuple[Ints, Ints, Mask],
    *,
    configurable: Ints | None = None,
    stated: Roles | None = None,
) -> ProgramGraphs:
    """Make programs of HLO graphs whose nodes are numbered through.

    Args:
        offsets: Where each graph's nodes start, and then where the last one's end.
        opcode: Each node's number in the dataset's list of operations.
        root_feature: Each node's `is_root`, as its file has it.
        edges: Each edge's consumer, its producer, and whether it is a call.
        configurable: The nodes whose layouts are tuned.
        stated: The roles of the graphs that come from modules. Nothing is guessed or doubted about those.
    """
    graphs = ProgramGraphs(offsets, opcode, OPCODES, np.equal(root_feature, 1), *edges)
    stated = stated or Roles()
    is_stated = mask_of(graphs.graph_of_node[stated.node], graphs.num_graphs)
    is_guessed = ~is_stated[graphs.graph_of_node]
    side_effect = SIDE_EFFECTS.among(opcode) & is_guessed
    guessed = {
        "output": _outputs_of(graphs) & is_guessed,
        "side_effect": side_effect,
        "calls_side_effect": _calls_any(graphs, side_effect),
        "input": PARAMETER.among(opcode) & is_guessed,
    }
    if configurable is not None:
        guessed["configurable"] = mask_of(configurable, graphs.num_nodes)
    doubts = {graph: doubt for graph, doubt in doubts_about(graphs, root_feature).items() if not is_stated[graph]}
    return replace(graphs, roles=stated.joined_with(Roles.of(guessed)), doubts=doubts)


def _outputs_of(graphs: ProgramGraphs) -> Mask:
    """Mark each graph's last root, and the roots that nothing calls."""
    roots = np.flatnonzero(graphs.is_root)
    is_last = np.diff(graphs.graph_of_node[roots], append=-1) != 0
    is_called = mask_of(graphs.producer[graphs.is_call], graphs.num_nodes)
    return mask_of(roots[is_last], graphs.num_nodes) | (graphs.is_root & ~is_called)


def _calls_any(graphs: ProgramGraphs, targets: Mask) -> Mask:
    """Mark the callers of a computation that holds a target, at any depth."""
    if not targets.any():
        return targets
    size = graphs.num_nodes
    members, roots = memberships(graphs)
    callers, called = graphs.consumer[graphs.is_call], graphs.producer[graphs.is_call]
    # Vertex `size + root` stands for that root's computation. Edges lead outwards: member, computation, caller.
    outwards = Adjacency.of(2 * size, np.concatenate([members, size + called]), np.concatenate([size + roots, callers]))
    holds_target = reach(outwards, np.concatenate([targets, np.zeros(size, bool)])).reached[size:]
    return mask_of(callers[holds_target[called]], size)
