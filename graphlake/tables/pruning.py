"""Graphs without their dead code."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from graphlake.engine.checks import Check, first_faults
from graphlake.engine.plots import Plot, commonest_of
from graphlake.engine.stage import Stage, Task
from graphlake.hlo.graphs import HloGraphs
from graphlake.hlo.opcodes import PARAMETER
from graphlake.hlo.pruning import kept_nodes
from graphlake.hlo.shard_graphs import ShardGraphs
from graphlake.hlo.soundness import doubts_about
from graphlake.hlo.tables import EDGES, GRAPH_ID, GRAPHS, LAYOUT_CHOICES, NODE_ID, NODE_ROLES, NODES, OPCODE_NAME
from graphlake.lake.parquet import ShardReader
from graphlake.lake.schema import Column, Table
from graphlake.tables.pruned_tables import (
    PRUNING_OPTIONS,
    REMOVAL_REASONS,
    PrunedTables,
    pruned_edges_of,
    pruned_nodes_of,
)
from graphlake.util.arrays import offsets_of
from graphlake.util.columns import label_positions, labels, numbers

PRUNED_NODES = pruned_nodes_of(
    NODES,
    "pruned_nodes",
    "The nodes that an output, a side effect or a configurable node needs; all, if a graph's structure is unsound.",
)
PRUNED_EDGES = pruned_edges_of(EDGES, "pruned_edges", "The edges between kept nodes.")

REMOVED_NODES = Table(
    "removed_nodes",
    "The nodes that pruning removed, and why.",
    key=NODES.key,
    columns=(
        GRAPH_ID,
        NODE_ID,
        OPCODE_NAME,
        Column("reason", pa.string(), "`unused_input` for a parameter, else `unreachable`."),
    ),
)


def pruned_hlo(shard: ShardReader, graphs: ShardGraphs) -> tuple[HloGraphs, dict[int, str]]:
    """With the doubts that pruning had. It leaves such graphs whole, so the pruned tables are enough to tell."""
    nodes = shard.read(PRUNED_NODES, ["graph_id", "opcode", "is_root"])
    edges = shard.read(PRUNED_EDGES, ["graph_id", "pruned_consumer", "pruned_producer", "kind"])
    offsets = offsets_of(graphs.rows_per_graph(nodes))
    first_node = offsets[graphs.graph_of(edges)]
    hlo = HloGraphs(
        offsets,
        opcode=numbers(nodes, "opcode"),
        root_feature=numbers(nodes, "is_root"),
        is_configurable=np.zeros(nodes.num_rows, bool),  # It matters only to pruning.
        consumer=first_node + numbers(edges, "pruned_consumer"),
        producer=first_node + numbers(edges, "pruned_producer"),
        is_call=label_positions(edges, "kind", ["call"]) == 0,
    )
    is_whole = np.diff(offsets) == graphs.num_nodes
    return hlo, {graph: doubt for graph, doubt in doubts_about(hlo).items() if is_whole[graph]}


_TABLES = PrunedTables(GRAPHS, NODES, EDGES, PRUNED_NODES, PRUNED_EDGES, REMOVED_NODES)


def _execute(task: Task) -> None:
    graphs = ShardGraphs(task.inputs)
    hlo = graphs.hlo()
    kept = kept_nodes(hlo, keep_unused_inputs=task.options["keep_unused_inputs"])
    _TABLES.write(task, graphs, kept, labels(REMOVAL_REASONS, PARAMETER.among(hlo.opcode[~kept])))


def _lost_configurable_nodes(shard: ShardReader) -> Iterator[str]:
    graphs, slots = ShardGraphs(shard), shard.read(LAYOUT_CHOICES, ["graph_id", "node_id"])
    for row in first_faults(slots, ~_TABLES.is_kept(shard, graphs)[graphs.node_of(slots)]):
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
    version=2,
    reads=(GRAPHS, NODES, EDGES),
    also_reads=(LAYOUT_CHOICES, NODE_ROLES),
    writes=(PRUNED_NODES, PRUNED_EDGES, REMOVED_NODES),
    execute=_execute,
    options=PRUNING_OPTIONS,
    checks=(
        *_TABLES.checks,
        Check(PRUNED_NODES, "configurable_kept", "Every configurable node is kept.", _lost_configurable_nodes),
    ),
)
