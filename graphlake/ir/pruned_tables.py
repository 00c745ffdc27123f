"""Writing and checking pruned graphs, whichever source they are from."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from graphlake.engine.checks import Check, first_faults
from graphlake.engine.stage import Carried, Task, carried
from graphlake.ir.shard_graphs import ShardGraphs
from graphlake.ir.tables import EDGES, GRAPH_ID, NODE_ID
from graphlake.lake.parquet import ShardReader, columns_of
from graphlake.lake.schema import Column, Table
from graphlake.util.arrays import Ints, Mask, mask_of, offsets_of
from graphlake.util.columns import labels, numbers

PRUNING_OPTIONS = {"keep_unused_inputs": False}
REMOVAL_REASONS = ("unreachable", "unused_input")


def pruned_nodes_of(nodes: Table, name: str, description: str) -> Table:
    pruned_id = Column(
        "pruned_id",
        pa.int32(),
        "The node's position among the graph's kept nodes, from 0, in source order.",
        repetitive=False,
    )
    return Table(name, description, nodes.key, (*nodes.columns[:2], pruned_id, *nodes.columns[2:]))


def pruned_edges_of(edges: Table, name: str, description: str) -> Table:
    ends = (
        Column("pruned_consumer", pa.int32(), "The consumer's `pruned_id`.", repetitive=False),
        Column("pruned_producer", pa.int32(), "The producer's `pruned_id`.", repetitive=False),
    )
    return Table(name, description, edges.key, (*edges.columns, *ends))


PRUNED_EDGES = pruned_edges_of(EDGES, "pruned_edges", "The edges between kept nodes.")

REMOVED_NODES = Table(
    "removed_nodes",
    "The nodes that pruning removed, and why.",
    key=("graph_id", "node_id"),
    columns=(
        GRAPH_ID,
        NODE_ID,
        Column("opcode_name", pa.string(), "The name of the node's operation, such as `dot` or `aten.relu.default`."),
        Column(
            "reason",
            pa.string(),
            "Why the node was removed: `unused_input` for a parameter or an input, and otherwise `unreachable`.",
        ),
    ),
)


def stored_kept(shard: ShardReader, graphs: ShardGraphs, removed_nodes: Table = REMOVED_NODES) -> Mask:
    """Mark the nodes of a shard that pruning has kept."""
    removed = graphs.node_of(graphs.read_own(removed_nodes, removed_nodes.key))
    return ~mask_of(removed, int(graphs.num_nodes.sum()))


def _pruned_ids(graphs: ShardGraphs, kept: Mask) -> Ints:
    """Number each graph's kept nodes from 0. The others get −1."""
    kept_before = offsets_of(kept)
    return np.where(kept, kept_before[:-1] - np.repeat(kept_before[graphs.node_offsets[:-1]], graphs.num_nodes), -1)


@dataclass(frozen=True)
class PrunedTables:
    """The tables that a pruning stage reads and writes. A shard without rows in `nodes` gets none in `pruned_nodes`."""

    graphs: Table
    nodes: Table
    edges: Table
    pruned_nodes: Table
    pruned_edges: Table
    removed_nodes: Table
    used_column: str | None = None
    """Where a node does not need all its edges, the column that marks those it does."""

    def write(self, task: Task, graphs: ShardGraphs, kept: Mask, removed: Mapping[str, Any]) -> None:
        """Write a shard's pruned graphs.

        Args:
            task: The shard.
            graphs: Its graphs.
            kept: An entry for each of its nodes.
            removed: The columns of `removed_nodes` after its key, for the nodes that are not kept.
        """
        pruned_id, start = _pruned_ids(graphs, kept), 0
        for nodes in task.inputs.batches(self.nodes):
            part = slice(start, start + nodes.num_rows)
            keep, start = kept[part], part.stop
            staying = nodes if keep.all() else nodes.filter(keep)
            task.output.write(self.pruned_nodes, columns_of(staying) | {"pruned_id": pruned_id[part][keep]})

        graph = np.repeat(np.arange(len(graphs.ids)), graphs.num_nodes)[~kept]
        key = {"graph_id": labels(graphs.ids, graph), "node_id": np.flatnonzero(~kept) - graphs.node_offsets[graph]}
        task.output.write(self.removed_nodes, {**key, **removed})

        edges = task.inputs.read(self.edges)
        edges = edges.filter(self._needed(edges, graphs, kept))
        ends = {f"pruned_{end}": pruned_id[graphs.node_of(edges, end)] for end in ("consumer", "producer")}
        task.output.write(self.pruned_edges, columns_of(edges) | ends)

    @property
    def checks(self) -> tuple[Check, ...]:
        return (
            Check(self.pruned_nodes, "operands_kept", "No kept node lost an operand.", self._lost_operands),
            Check(
                self.pruned_edges,
                "point_at_nodes",
                "Both ends of every edge are kept nodes, by `node_id` and by `pruned_id`.",
                self._misnumbered,
            ),
            Check(self.removed_nodes, "counts_agree", "Every node is either kept or removed.", self._unaccounted),
        )

    @property
    def carries(self) -> tuple[Carried, ...]:
        return (
            *carried(self.pruned_nodes, self.nodes),
            *carried(self.pruned_edges, self.edges),
            *carried(self.removed_nodes, self.nodes),
        )

    def stored_pruned_ids(self, shard: ShardReader, graphs: ShardGraphs) -> Ints:
        """Return each node's `pruned_id` as the tables have it, or −1 if they have none for it."""
        if not shard.num_rows(self.nodes):
            return _pruned_ids(graphs, stored_kept(shard, graphs, self.removed_nodes))
        nodes = shard.read(self.pruned_nodes, [*self.nodes.key, "pruned_id"])
        pruned_id = np.full(graphs.num_nodes.sum(), -1)
        pruned_id[graphs.node_of(nodes)] = numbers(nodes, "pruned_id")
        return pruned_id

    def _needed(self, edges: pa.Table, graphs: ShardGraphs, kept: Mask) -> Mask:
        needed = kept[graphs.node_of(edges, "consumer")]
        if self.used_column:
            needed &= numbers(edges, self.used_column)
        return needed

    def _lost_operands(self, shard: ShardReader) -> Iterator[str]:
        graphs, edges = ShardGraphs(shard, self.graphs), shard.read(self.edges)
        kept, pruned = self.stored_pruned_ids(shard, graphs) >= 0, shard.read(self.pruned_edges, self.edges.key)
        first_edge = offsets_of(numbers(graphs.rows, "num_edges"))
        has_edge = mask_of(first_edge[graphs.graph_of(pruned)] + numbers(pruned, "edge_id"), edges.num_rows)
        is_lost = self._needed(edges, graphs, kept) & ~(kept[graphs.node_of(edges, "producer")] & has_edge)
        for row in first_faults(edges, is_lost):
            yield f"{row['graph_id']}: kept node {row['consumer']} lost its operand {row['producer']}"

    def _misnumbered(self, shard: ShardReader) -> Iterator[str]:
        graphs, edges = ShardGraphs(shard, self.graphs), shard.read(self.pruned_edges)
        pruned_id = self.stored_pruned_ids(shard, graphs)
        for end in ("consumer", "producer"):
            for row in first_faults(edges, pruned_id[graphs.node_of(edges, end)] != numbers(edges, f"pruned_{end}")):
                yield (
                    f"{row['graph_id']}: pruned_{end} of edge {row['edge_id']} is not the pruned_id of node {row[end]}"
                )

    def _unaccounted(self, shard: ShardReader) -> Iterator[str]:
        graphs, key = ShardGraphs(shard, self.graphs), self.nodes.key
        listed = np.concatenate([graphs.node_of(shard.read(t, key)) for t in (self.pruned_nodes, self.removed_nodes)])
        nodes = shard.read(self.nodes, key)
        for row in first_faults(nodes, np.bincount(listed, minlength=nodes.num_rows)[: nodes.num_rows] != 1):
            yield f"{row['graph_id']}: node {row['node_id']} is not either kept or removed"
