"""What must hold between the tables that a format of programs writes."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from graphlake.engine.checks import Check, first_faults
from graphlake.ir.shard_graphs import ShardGraphs
from graphlake.ir.tables import EDGES, GRAPHS, INSTRUCTIONS, NODE_ROLES, OPERANDS, TENSORS
from graphlake.lake.parquet import ShardReader
from graphlake.lake.schema import Table
from graphlake.util.arrays import Ints, Mask, is_among
from graphlake.util.columns import label_positions, numbers, texts


def graph_checks(nodes: Table, *configs: Table) -> tuple[Check, ...]:
    """Return the checks of `graphs` and `edges`, for a format that has its nodes and its configs in these tables."""
    counts = partial(_counts_disagree, {"num_nodes": [nodes], "num_edges": [EDGES], "num_configs": configs})
    return (
        Check(GRAPHS, "counts_agree", "Each graph has as many nodes, edges and configs as it says.", counts),
        Check(
            EDGES, "point_at_nodes", "Both ends of every edge are nodes of its graph.", partial(_dangling_edges, nodes)
        ),
    )


def _counts_disagree(counted_in: Mapping[str, Sequence[Table]], shard: ShardReader) -> Iterator[str]:
    graphs = ShardGraphs(shard)
    for column, tables in counted_in.items():
        claimed, found = numbers(graphs.rows, column), np.zeros(len(graphs.ids), np.int64)
        for table in tables:
            rows = shard.read(table, ["graph_id"])
            counts = graphs.rows_per_graph(rows)
            found += counts
            if counts.sum() < rows.num_rows:
                for row in first_faults(rows, graphs.graph_of(rows) < 0):
                    yield f"{row['graph_id']}: has rows in {table.name}, but none in graphs"
        for graph in np.flatnonzero(claimed != found):
            yield f"{graphs.ids[graph]}: {column} is {claimed[graph]}, but there are {found[graph]} such rows"


def is_no_node(shard: ShardReader, nodes_table: Table, rows: pa.Table, columns: list[str]) -> Mask:
    """Mark the rows in which one of the columns names a node that `nodes_table` lacks."""
    graphs = ShardGraphs(shard)

    def keys(table: pa.Table, column: str) -> pa.Array:
        return (graphs.graph_of(table).astype(np.int64) << 32) + numbers(table, column)

    nodes = keys(shard.read(nodes_table, nodes_table.key), "node_id")
    is_missing: Mask = np.any([~is_among(keys(rows, column), nodes) for column in columns], axis=0)
    return is_missing


def _dangling_edges(nodes: Table, shard: ShardReader) -> Iterator[str]:
    edges = shard.read(EDGES)
    for row in first_faults(edges, is_no_node(shard, nodes, edges, ["consumer", "producer"])):
        yield f"{row['graph_id']}: edge {row['edge_id']} joins {row['consumer']} and {row['producer']}; one is no node"


def _is_program(shard: ShardReader, graphs: ShardGraphs) -> Mask:
    """Mark the graphs that state their roles. Those that came as arrays may share a shard with them."""
    return graphs.rows_per_graph(shard.read(NODE_ROLES, ["graph_id"])) > 0


def _uncovered_nodes(shard: ShardReader) -> Iterator[str]:
    if not (shard.num_rows(NODE_ROLES) or shard.num_rows(INSTRUCTIONS)):
        return
    graphs, rows = ShardGraphs(shard), shard.read(INSTRUCTIONS, INSTRUCTIONS.key)
    counts = graphs.rows_per_graph(rows)
    for graph in np.flatnonzero(counts != graphs.num_nodes * _is_program(shard, graphs)):
        yield f"{graphs.ids[graph]}: it has {graphs.num_nodes[graph]} nodes, but {counts[graph]} instructions"
    node_ids, num_nodes = numbers(rows, "node_id"), np.append(graphs.num_nodes, 0)[graphs.graph_of(rows)]
    for row in first_faults(rows, (node_ids < 0) | (node_ids >= num_nodes)):
        yield f"{row['graph_id']}: instruction {row['node_id']} is no node"


def _uses_differ_from_edges(shard: ShardReader) -> Iterator[str]:
    if not (shard.num_rows(NODE_ROLES) or shard.num_rows(OPERANDS)):
        return
    graphs, uses, edges = ShardGraphs(shard), shard.read(OPERANDS), shard.read(EDGES)
    edges = edges.filter(_is_program(shard, graphs)[graphs.graph_of(edges)])
    uses = uses.filter(label_positions(uses, "kind", ["control"]) < 0)

    def keys(rows: pa.Table, user: str) -> Ints:
        is_call = label_positions(rows, "kind", ["call"]) == 0
        packed: Ints = (graphs.node_of(rows, user) << 32) + (numbers(rows, "producer").astype(np.int64) << 1) + is_call
        return packed

    use_keys, edge_keys = keys(uses, "node_id"), keys(edges, "consumer")
    for row in first_faults(uses, ~is_among(use_keys, edge_keys)):
        yield f"{row['graph_id']}: node {row['node_id']} uses {row['producer']}, but has no such {row['kind']} edge"
    for row in first_faults(edges, ~is_among(edge_keys, use_keys)):
        yield f"{row['graph_id']}: edge {row['edge_id']} is no {row['kind']} of node {row['consumer']}"


def _stray_tensors(shard: ShardReader) -> Iterator[str]:
    if not shard.num_rows(TENSORS):
        return
    tensors = shard.read(TENSORS, ["graph_id", "node_id"])
    for row in first_faults(tensors, is_no_node(shard, INSTRUCTIONS, tensors, ["node_id"])):
        yield f"{row['graph_id']}: node {row['node_id']} has a tensor, but no instruction"


def implied_program_tables(collection: str, shard: ShardReader) -> Iterator[Table]:
    """Yield the tables in which a shard that holds only programs must have rows, going by its other rows."""
    yield from (INSTRUCTIONS, NODE_ROLES)
    if numbers(shard.read(GRAPHS), "num_edges").any():
        yield from (EDGES, OPERANDS)
    if any(shape != "()" for shape in texts(shard.read(INSTRUCTIONS, ["shape"]), "shape")):
        yield TENSORS


def implied_instruction_tables(collection: str, shard: ShardReader) -> Iterator[Table]:
    """Yield the same for a shard whose graphs need not be programs."""
    if any(shard.num_rows(table) for table in (INSTRUCTIONS, OPERANDS, NODE_ROLES)):
        yield from (INSTRUCTIONS, NODE_ROLES)
        graphs = ShardGraphs(shard)
        if numbers(graphs.rows, "num_edges")[_is_program(shard, graphs)].any():
            yield OPERANDS


INSTRUCTION_CHECKS = (
    Check(INSTRUCTIONS, "cover_nodes", "Each node has one instruction.", _uncovered_nodes),
    Check(TENSORS, "point_at_nodes", "Each tensor is a result of a node of its graph.", _stray_tensors),
    Check(
        OPERANDS,
        "match_edges",
        "The operands and calls give the same pairs of nodes as `edges`.",
        _uses_differ_from_edges,
    ),
)
