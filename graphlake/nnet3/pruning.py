"""Pruning of cindex graphs: what the computable outputs use."""

import numpy as np

from graphlake.engine.plots import commonest_of
from graphlake.engine.stage import Stage, Task
from graphlake.graph.adjacency import Adjacency
from graphlake.graph.reach import reach
from graphlake.ir.pruned_tables import PRUNING_OPTIONS, PrunedTables
from graphlake.ir.shard_graphs import ShardGraphs
from graphlake.lake.parquet import columns_of
from graphlake.nnet3 import tables
from graphlake.util.columns import labels, numbers

_READS = (tables.NNET3_GRAPHS, tables.NNET3_NODES, tables.NNET3_EDGES)
_WRITES = (tables.NNET3_PRUNED_NODES, tables.NNET3_PRUNED_EDGES, tables.NNET3_REMOVED_NODES)
_TABLES = PrunedTables(*_READS, *_WRITES, used_column="is_used")


def _execute(task: Task) -> None:
    graphs = ShardGraphs(task.inputs, tables.NNET3_GRAPHS)
    nodes = task.inputs.read(tables.NNET3_NODES, ["is_input", "is_output", "is_computable"])
    is_input, is_output, is_computable = (numbers(nodes, column) for column in nodes.column_names)
    kept = reach(_used_edges(task, graphs), is_output & is_computable).reached
    if task.options["keep_unused_inputs"]:
        kept |= is_input
    position = tables.NNET3_REMOVAL_REASONS.index
    reasons = np.select(
        [is_input[~kept], is_computable[~kept]],
        [position("unused_input"), position("unreachable")],
        position("not_computable"),
    )
    removed = task.inputs.read(tables.NNET3_NODES, tables.NNET3_REMOVED_NODES.schema.names[2:-1]).filter(~kept)
    _TABLES.write(task, graphs, kept, columns_of(removed) | {"reason": labels(tables.NNET3_REMOVAL_REASONS, reasons)})


def _used_edges(task: Task, graphs: ShardGraphs) -> Adjacency:
    edges = task.inputs.read(tables.NNET3_EDGES, ["graph_id", "consumer", "producer", "is_used"])
    used = edges.filter(edges["is_used"])
    return Adjacency.of(int(graphs.num_nodes.sum()), graphs.node_of(used, "consumer"), graphs.node_of(used, "producer"))


NNET3_PRUNE = Stage(
    name="nnet3_prune",
    description="Cindex graphs without what their computable outputs do not use.",
    group="nnet3",
    plots=(commonest_of(tables.NNET3_REMOVED_NODES, "reason", "removed_by_reason", "Nodes removed, by reason"),),
    reads=_READS,
    writes=_WRITES,
    execute=_execute,
    options=PRUNING_OPTIONS,
    checks=_TABLES.checks,
    carries=_TABLES.carries,
)
