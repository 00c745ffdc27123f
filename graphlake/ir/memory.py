"""An estimate of the memory that pruned programs need, before fusion and padding.

Each node is one command. A tensor has a buffer from the command that computes it until the last use of it or of any
view of it. A called computation runs once, before its caller.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from graphlake.graph.adjacency import Adjacency
from graphlake.graph.dataflow import Dataflow, programs_of
from graphlake.graph.depth import depths
from graphlake.graph.lifetimes import Events, analyze_memory
from graphlake.graph.order import topological_order
from graphlake.ir.buffers import MemoryRows
from graphlake.ir.graphs import ProgramGraphs
from graphlake.util.arrays import Ints, Mask, mask_of


@dataclass(frozen=True)
class Tensors:
    """The results of some programs' nodes. Unless it says otherwise, a field has an entry for each tensor."""

    node: Ints
    bytes: Ints
    """UNKNOWN_BYTES where the size is unknown."""
    shape: pa.Array
    uses: tuple[Ints, Ints]
    """Pairs of a node and a tensor that it reads."""
    is_view: Mask
    """Whether it lies in the storage of other tensors, and needs none of its own."""
    bases: tuple[Ints, Ints]
    """Pairs of a view and a tensor that it lies in."""
    is_input: Mask
    is_output: Mask
    is_held: Mask
    """Whether the program's caller holds it from the start to the end."""
    role: pa.Array | None = None
    """What an input is for, and null for the other tensors."""


def estimated_memory(graph_ids: Sequence[str], pruned: ProgramGraphs, node_ids: Ints, tensors: Tensors) -> MemoryRows:
    """Estimate the memory of pruned programs. `node_ids` has the id that each of their nodes has in its source."""
    dependencies = pruned.dependencies
    order = topological_order(dependencies)
    depth = depths(dependencies, order)
    is_computed = ~mask_of(tensors.node[tensors.is_held], pruned.num_nodes)
    order = order[np.lexsort((is_computed[order], pruned.graph_of_node[order]))]
    command_of = _inverse(order)

    written = np.argsort(command_of[tensors.node], kind="stable")
    value_of = _inverse(written)
    (readers, read), (views, bases) = tensors.uses, tensors.bases
    flow = Dataflow(
        command_offsets=pruned.offsets,
        written_by=command_of[tensors.node[written]],
        reads=Events(command_of[readers], value_of[read]),
        bases=Adjacency.of(len(written), value_of[views], value_of[bases]),
        bytes=tensors.bytes[written],
        is_view=tensors.is_view[written],
        is_input=tensors.is_input[written],
        is_output=tensors.is_output[written],
        is_held=tensors.is_held[written],
    )
    owners = written[~flow.is_view]
    return MemoryRows(
        graph_ids,
        "estimate",
        analyze_memory(programs_of(flow)),
        node_id=pa.array(node_ids[order]),
        operation=pruned.operations(order),
        component=pa.nulls(len(order), pa.string()),
        depth=depth[order],
        holder=pa.array(node_ids[tensors.node[owners]]),
        shape=tensors.shape.take(owners),
        role=None if tensors.role is None else tensors.role.take(owners),
    )


def _inverse(permutation: Ints) -> Ints:
    inverse = np.empty_like(permutation)
    inverse[permutation] = np.arange(len(permutation))
    return inverse
