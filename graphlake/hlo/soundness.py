"""Signs that a graph's roots or edges do not mean what they do in the dataset, so that pruning would ruin it."""

import numpy as np

from graphlake.hlo.opcodes import LEAVES
from graphlake.ir.graphs import ProgramGraphs
from graphlake.util.arrays import Floats, Ints, Mask, mask_of

_RESCALED = "is_root (column 0 of node_feat) is not 0 or 1, as if it was rescaled; save the features unscaled"
_NO_ROOT = "no node is a root, so it has no output; set is_root (column 0 of node_feat) to 1 for the output"
_REVERSED = (
    "an input consumes other nodes, as if edges were saved as [producer, consumer]; swap the columns of edge_index"
)
_NO_EDGES = "it has ops that take operands, but no edges; list [consumer, producer] pairs in edge_index"


def is_plainly_sound(opcode: Ints, root_feature: Floats, consumer: Ints, producer: Ints) -> bool:
    """A quick test of one graph, which those of the dataset pass. If it does, `doubts_about` would find nothing."""
    return bool(
        0 < np.count_nonzero(root_feature == 1) == np.count_nonzero(root_feature)
        and np.count_nonzero(consumer > producer)
        and not np.count_nonzero(LEAVES.among(opcode[consumer]))
    )


def doubts_about(graphs: ProgramGraphs, root_feature: Floats) -> dict[int, str]:
    """Return the causes and their remedies, by the number of each graph whose structure cannot be trusted."""

    def graphs_with(nodes: Ints | Mask) -> Mask:
        return mask_of(graphs.graph_of_node[nodes], graphs.num_graphs)

    is_leaf = LEAVES.among(graphs.opcode)
    consumes, is_consumed = (mask_of(ends, graphs.num_nodes) for ends in (graphs.consumer, graphs.producer))
    is_rescaled = graphs_with(~graphs.is_root & (root_feature != 0))
    # Home-made opcodes may mark no input. Then the sign is that all edges lead onwards, to a root that takes nothing.
    leads_back = graphs_with(graphs.consumer[graphs.consumer > graphs.producer])
    ends_in_root = graphs_with(graphs.is_root & ~is_leaf & is_consumed & ~consumes)
    signs = {
        _RESCALED: is_rescaled,
        _NO_ROOT: ~is_rescaled & ~graphs_with(graphs.is_root),
        _REVERSED: graphs_with(is_leaf & consumes) | (ends_in_root & ~leads_back),
        _NO_EDGES: graphs_with(~is_leaf) & ~graphs_with(consumes) & (np.diff(graphs.offsets) > 1),
    }
    doubted = np.flatnonzero(np.any(list(signs.values()), axis=0)).tolist()
    return {graph: ". Also, ".join(cause for cause, shows in signs.items() if shows[graph]) for graph in doubted}
