"""What must hold between the ingest tables."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from graphlake.engine.checks import Check, first_faults
from graphlake.hlo.collections import kind_of
from graphlake.hlo.shard_graphs import ShardGraphs
from graphlake.hlo.tables import EDGES, GRAPHS, LAYOUT_CHOICES, LAYOUT_CONFIGS, NODES, TILE_CONFIGS
from graphlake.lake.parquet import ShardReader
from graphlake.lake.schema import Table
from graphlake.util.arrays import Mask
from graphlake.util.columns import numbers

_COUNTED_IN = {"num_nodes": [NODES], "num_edges": [EDGES], "num_configs": [TILE_CONFIGS, LAYOUT_CONFIGS]}


def _counts_disagree(shard: ShardReader) -> Iterator[str]:
    graphs = ShardGraphs(shard)
    for column, tables in _COUNTED_IN.items():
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


def _is_no_node(shard: ShardReader, rows: pa.Table, columns: list[str]) -> Mask:
    graphs = ShardGraphs(shard)

    def keys(table: pa.Table, column: str) -> pa.Array:
        return (graphs.graph_of(table).astype(np.int64) << 32) + numbers(table, column)

    nodes = keys(shard.read(NODES, NODES.key), "node_id")
    is_missing: Mask = np.any([~np.isin(keys(rows, column), nodes) for column in columns], axis=0)
    return is_missing


def _dangling_edges(shard: ShardReader) -> Iterator[str]:
    edges = shard.read(EDGES)
    for row in first_faults(edges, _is_no_node(shard, edges, ["consumer", "producer"])):
        yield f"{row['graph_id']}: edge {row['edge_id']} joins {row['consumer']} and {row['producer']}; one is no node"


def _broken_slots(shard: ShardReader) -> Iterator[str]:
    choices = shard.read(LAYOUT_CHOICES, ["graph_id", "slot", "node_id", "num_configs"])
    if not choices.num_rows:
        return
    for row in first_faults(choices, _is_no_node(shard, choices, ["node_id"])):
        yield f"{row['graph_id']}: slot {row['slot']} configures node {row['node_id']}, which does not exist"
    graphs = ShardGraphs(shard)
    for (graph_id, rows), expected in zip(graphs.slices(choices), numbers(graphs.rows, "num_configs"), strict=True):
        taken = np.bincount(numbers(choices, "slot")[rows], numbers(choices, "num_configs")[rows])
        for slot in np.flatnonzero(taken != expected)[:1]:
            yield f"{graph_id}: the choices of slot {slot} cover {taken[slot]:.0f} configs, not {expected}"


def implied_graph_tables(collection: str, shard: ShardReader) -> Iterator[Table]:
    graphs = shard.read(GRAPHS)
    yield NODES
    if numbers(graphs, "num_edges").any():
        yield EDGES
    if numbers(graphs, "num_configs").any():
        yield TILE_CONFIGS if kind_of(collection) == "tile" else LAYOUT_CONFIGS
    if any(shard.head(LAYOUT_CONFIGS, 1, ["choices"])["choices"].to_pylist()):
        yield LAYOUT_CHOICES


GRAPH_CHECKS = (
    Check(GRAPHS, "counts_agree", "Each graph has as many nodes, edges and configs as it says.", _counts_disagree),
    Check(EDGES, "point_at_nodes", "Both ends of every edge are nodes of its graph.", _dangling_edges),
)
CONFIG_CHECKS = (
    Check(LAYOUT_CHOICES, "cover_configs", "Each slot is a node, and its choices cover every config.", _broken_slots),
)
