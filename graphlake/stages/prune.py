"""Pruning: graphs without their unreachable nodes and unused inputs."""

from collections.abc import Iterator

import numpy as np

from graphlake.arrays import Mask, mask_of, offsets_of
from graphlake.lake.checks import Check
from graphlake.lake.columns import labels, numbers
from graphlake.lake.parquet import ShardReader, columns_of
from graphlake.lake.stage import Job, Stage
from graphlake.stages.shard_graphs import ShardGraphs, first_faults
from graphlake.tables.ingest import EDGES, GRAPHS, LAYOUT_CHOICES, NODES
from graphlake.tables.pruning import PRUNED_EDGES, PRUNED_NODES, REMOVAL_REASONS, REMOVED_NODES
from graphlake.tpugraphs.opcodes import PARAMETER
from graphlake.tpugraphs.pruning import kept_nodes


def _execute(job: Job) -> None:
    graphs = ShardGraphs(job.inputs).hlo()
    kept = kept_nodes(graphs, keep_unused_inputs=job.options.keep_unused_inputs)
    kept_before = offsets_of(kept)
    pruned_id = kept_before[:-1] - kept_before[graphs.offsets[graphs.graph_of_node]]

    start = 0
    for nodes in job.inputs.batches(NODES):
        part = slice(start, start := start + nodes.num_rows)
        keep = kept[part]
        staying = nodes if keep.all() else nodes.filter(keep)
        job.output.write(PRUNED_NODES, columns_of(staying) | {"pruned_id": pruned_id[part][keep]})
        removed = nodes.select(["graph_id", "node_id", "opcode_name"]).filter(~keep)
        reasons = labels(REMOVAL_REASONS, PARAMETER.among(graphs.opcode[part][~keep]))
        job.output.write(REMOVED_NODES, columns_of(removed) | {"reason": reasons})

    keep = kept[graphs.consumer]
    ends = {"pruned_consumer": pruned_id[graphs.consumer[keep]], "pruned_producer": pruned_id[graphs.producer[keep]]}
    job.output.write(PRUNED_EDGES, columns_of(job.inputs.read(EDGES).filter(keep)) | ends)


def _is_kept(shard: ShardReader, graphs: ShardGraphs) -> Mask:
    return mask_of(graphs.node_of(shard.read(PRUNED_NODES, NODES.key)), int(graphs.num_nodes.sum()))


def _lost_operands(shard: ShardReader) -> Iterator[str]:
    graphs, edges = ShardGraphs(shard), shard.read(EDGES)
    kept, pruned = _is_kept(shard, graphs), shard.read(PRUNED_EDGES, EDGES.key)
    first_edge = offsets_of(numbers(graphs.rows, "num_edges"))
    has_edge = mask_of(first_edge[graphs.graph_of(pruned)] + numbers(pruned, "edge_id"), edges.num_rows)
    is_lost = kept[graphs.node_of(edges, "consumer")] & ~(kept[graphs.node_of(edges, "producer")] & has_edge)
    for row in first_faults(edges, is_lost):
        yield f"{row['graph_id']}: kept node {row['consumer']} lost its operand {row['producer']}"


def _lost_configurable_nodes(shard: ShardReader) -> Iterator[str]:
    graphs, slots = ShardGraphs(shard), shard.read(LAYOUT_CHOICES, ["graph_id", "node_id"])
    for row in first_faults(slots, ~_is_kept(shard, graphs)[graphs.node_of(slots)]):
        yield f"{row['graph_id']}: configurable node {row['node_id']} was removed"


def _misnumbered_edges(shard: ShardReader) -> Iterator[str]:
    graphs, edges = ShardGraphs(shard), shard.read(PRUNED_EDGES)
    nodes = shard.read(PRUNED_NODES, [*NODES.key, "pruned_id"])
    pruned_id = np.full(graphs.num_nodes.sum(), -1)
    pruned_id[graphs.node_of(nodes)] = numbers(nodes, "pruned_id")
    for end in ("consumer", "producer"):
        for row in first_faults(edges, pruned_id[graphs.node_of(edges, end)] != numbers(edges, f"pruned_{end}")):
            yield f"{row['graph_id']}: pruned_{end} of edge {row['edge_id']} is not the pruned_id of node {row[end]}"


def _unaccounted_nodes(shard: ShardReader) -> Iterator[str]:
    graphs = ShardGraphs(shard)
    listed = np.concatenate([graphs.node_of(shard.read(table, NODES.key)) for table in (PRUNED_NODES, REMOVED_NODES)])
    nodes = shard.read(NODES, NODES.key)
    for row in first_faults(nodes, np.bincount(listed, minlength=nodes.num_rows)[: nodes.num_rows] != 1):
        yield f"{row['graph_id']}: node {row['node_id']} is not either kept or removed"


PRUNE = Stage(
    name="prune",
    version=1,
    reads=(GRAPHS, NODES, EDGES, LAYOUT_CHOICES),
    writes=(PRUNED_NODES, PRUNED_EDGES, REMOVED_NODES),
    execute=_execute,
    options=("keep_unused_inputs",),
    checks=(
        Check(PRUNED_NODES, "operands_kept", "No kept node lost an operand.", _lost_operands),
        Check(PRUNED_NODES, "configurable_kept", "Every configurable node is kept.", _lost_configurable_nodes),
        Check(PRUNED_EDGES, "point_at_nodes", "Both ends are kept nodes, under both ids.", _misnumbered_edges),
        Check(REMOVED_NODES, "counts_agree", "Every node is either kept or removed.", _unaccounted_nodes),
    ),
)
