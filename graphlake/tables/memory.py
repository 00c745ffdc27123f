"""The memory tables of pruned HLO graphs: an estimate before fusion and padding."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from graphlake.engine.plots import histogram_of
from graphlake.engine.stage import Stage, Task
from graphlake.graph.lifetimes import UNKNOWN_BYTES
from graphlake.hlo.graphs import HloGraphs
from graphlake.hlo.memory import SIZE_FEATURES, schedule_of, value_bytes
from graphlake.hlo.opcodes import opcode_names
from graphlake.hlo.shard_graphs import ShardGraphs
from graphlake.hlo.tables import GRAPHS
from graphlake.tables.buffers import GRAPH_MEMORY, MEMORY_CHECKS, MEMORY_TABLES, MemoryRows
from graphlake.tables.pruning import PRUNED_EDGES, PRUNED_NODES, pruned_hlo
from graphlake.util.arrays import Ints
from graphlake.util.columns import numbers
from graphlake.util.text import byte_size


def _estimated_memory(graph_ids: Sequence[str], pruned: HloGraphs, node_ids: Ints, node_bytes: Ints) -> MemoryRows:
    """For each node of `pruned`, `node_ids` has its id in the source, and `node_bytes` its size or UNKNOWN_BYTES."""
    schedule = schedule_of(pruned, node_bytes)
    node_id, allocate_command = node_ids[schedule.node], schedule.memory.allocate_command
    return MemoryRows(
        graph_ids,
        "estimate",
        schedule.memory,
        node_id=pa.array(node_id),
        operation=opcode_names(pruned.opcode[schedule.node]),
        component=pa.nulls(len(node_id), pa.string()),
        depth=schedule.depth,
        holder=pa.array(node_id[allocate_command]),
        shape=pa.nulls(len(allocate_command), pa.string()),
    )


def _execute(task: Task) -> None:
    shard = task.inputs
    graphs = ShardGraphs(shard)
    (hlo, doubts), nodes = pruned_hlo(shard, graphs), shard.read(PRUNED_NODES, ["node_id", *SIZE_FEATURES])
    sizes = value_bytes({name: numbers(nodes, name) for name in SIZE_FEATURES})
    # No peak is better than one from rescaled shapes or a wrong order.
    trusted_sizes = np.where(hlo.nodes_of(doubts), UNKNOWN_BYTES, sizes)
    _estimated_memory(graphs.ids, hlo, numbers(nodes, "node_id"), trusted_sizes).write(task.output)


MEMORY = Stage(
    name="memory",
    version=2,
    description="When each buffer is allocated, touched and freed, and each graph's peak memory.",
    group="analysis",
    reads=(GRAPHS, PRUNED_NODES, PRUNED_EDGES),
    writes=MEMORY_TABLES,
    execute=_execute,
    checks=MEMORY_CHECKS,
    plots=(histogram_of(GRAPH_MEMORY.name, "peak_bytes", "peak_bytes", "Graphs by peak memory", byte_size),),
)
