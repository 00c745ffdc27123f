"""Graphs without their dead code."""

from collections.abc import Iterator

import numpy as np

from graphlake.engine.checks import Check, first_faults
from graphlake.engine.plots import Plot, commonest_of
from graphlake.engine.stage import Carried, Stage, Task, carried
from graphlake.hlo.tables import LAYOUT_CHOICES, NODES, PRUNED_NODES
from graphlake.ir.pruned_tables import PRUNED_EDGES, PRUNING_OPTIONS, REMOVAL_REASONS, REMOVED_NODES, PrunedTables
from graphlake.ir.pruning import kept_nodes
from graphlake.ir.shard_graphs import ShardGraphs
from graphlake.ir.tables import EDGES, GRAPHS, INSTRUCTIONS
from graphlake.lake.parquet import ShardReader
from graphlake.reader.programs import NODE_TABLES, STRUCTURE_TABLES, programs_in
from graphlake.util.columns import label_positions, labels

_TABLES = PrunedTables(GRAPHS, NODES, EDGES, PRUNED_NODES, PRUNED_EDGES, REMOVED_NODES)


def _execute(task: Task) -> None:
    graphs = ShardGraphs(task.inputs)
    programs = programs_in(task.inputs, graphs)
    kept = kept_nodes(programs, keep_unused_inputs=task.options["keep_unused_inputs"])
    reasons = labels(REMOVAL_REASONS, programs.nodes_with("input")[~kept])
    _TABLES.write(task, graphs, kept, {"opcode_name": programs.operations(~kept), "reason": reasons})


def _lost_configurable_nodes(shard: ShardReader) -> Iterator[str]:
    graphs, slots = ShardGraphs(shard), shard.read(LAYOUT_CHOICES, ["graph_id", "node_id"])
    for row in first_faults(slots, _TABLES.stored_pruned_ids(shard, graphs)[graphs.node_of(slots)] < 0):
        yield f"{row['graph_id']}: configurable node {row['node_id']} was removed"


def _removals(rows: ShardReader) -> dict[str, int]:
    reasons = label_positions(rows.read(REMOVED_NODES, ["reason"]), "reason", REMOVAL_REASONS)
    return dict(zip(REMOVAL_REASONS, np.bincount(reasons, minlength=len(REMOVAL_REASONS)).tolist(), strict=True))


PRUNE = Stage(
    name="prune",
    description="Graphs without their unreachable nodes and unused inputs.",
    group="pruning",
    plots=(
        Plot(REMOVED_NODES.name, "removed_by_reason", "Nodes removed, by reason", _removals),
        commonest_of(REMOVED_NODES, "opcode_name", "removed_by_opcode", "Nodes removed, by opcode"),
    ),
    carries=(
        *_TABLES.carries,
        *carried(REMOVED_NODES, INSTRUCTIONS),
        Carried(REMOVED_NODES, "opcode_name", INSTRUCTIONS, "operation"),
    ),
    version=2,
    reads=STRUCTURE_TABLES,
    also_reads=NODE_TABLES,
    writes=(PRUNED_NODES, PRUNED_EDGES, REMOVED_NODES),
    execute=_execute,
    options=PRUNING_OPTIONS,
    checks=(
        *_TABLES.checks,
        Check(PRUNED_NODES, "configurable_kept", "Every configurable node is kept.", _lost_configurable_nodes),
    ),
)
