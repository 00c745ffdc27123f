"""The memory tables of pruned graphs whose format does not write them itself: an estimate before fusion and padding."""

from graphlake.engine.plots import histogram_of
from graphlake.engine.stage import Stage, Task
from graphlake.hlo.collections import FEATURES
from graphlake.hlo.memory import SIZE_FEATURES, tensors_of
from graphlake.hlo.stored import pruned_hlo
from graphlake.hlo.tables import PRUNED_NODES
from graphlake.ir.buffers import GRAPH_MEMORY, MEMORY_CHECKS, MEMORY_TABLES
from graphlake.ir.memory import estimated_memory
from graphlake.ir.pruned_tables import PRUNED_EDGES, REMOVED_NODES, stored_kept
from graphlake.ir.shard_graphs import ShardGraphs
from graphlake.ir.stored import stored_programs, stored_tensors
from graphlake.ir.tables import EDGES, GRAPHS, PROGRAM_TABLES
from graphlake.util.arrays import positions_within
from graphlake.util.columns import numbers
from graphlake.util.text import byte_size


def _execute(task: Task) -> None:
    shard, graphs = task.inputs, ShardGraphs(task.inputs)
    if FEATURES in task.holds:
        pruned, nodes = pruned_hlo(shard, graphs), shard.read(PRUNED_NODES, ["node_id", *SIZE_FEATURES])
        node_ids, tensors = numbers(nodes, "node_id"), tensors_of(pruned, nodes)
    else:
        programs, kept = stored_programs(shard, graphs), stored_kept(shard, graphs)
        pruned, node_ids = programs.keeping(kept), positions_within(graphs.num_nodes)[kept]
        tensors = stored_tensors(shard, graphs, programs, kept)
    estimated_memory(graphs.ids, pruned, node_ids, tensors).write(task.output)


MEMORY = Stage(
    name="memory",
    version=2,
    description="When each buffer is allocated, touched and freed, and each graph's peak memory.",
    group="analysis",
    reads=(GRAPHS, EDGES, PRUNED_NODES, PRUNED_EDGES, REMOVED_NODES),
    also_reads=PROGRAM_TABLES,
    writes=MEMORY_TABLES,
    execute=_execute,
    checks=MEMORY_CHECKS,
    plots=tuple(
        histogram_of(
            GRAPH_MEMORY, "peak_bytes", f"{word}_peaks", f"Graphs by {word} peak memory", byte_size, ("kind", kind)
        )
        for kind, word in (("scheduled", "scheduled"), ("estimate", "estimated"))
    ),
)
