"""What must hold between the ingest tables."""

from collections.abc import Iterator

import numpy as np

from graphlake.engine.checks import Check, first_faults
from graphlake.hlo.collections import TPU_COLLECTIONS
from graphlake.hlo.tables import LAYOUT_CHOICES, LAYOUT_CONFIGS, NODES, TILE_CONFIGS
from graphlake.ir.checks import graph_checks, is_no_node
from graphlake.ir.shard_graphs import ShardGraphs
from graphlake.ir.tables import EDGES, GRAPHS
from graphlake.lake.parquet import ShardReader
from graphlake.lake.schema import Table
from graphlake.util.columns import numbers


def _broken_slots(shard: ShardReader) -> Iterator[str]:
    choices = shard.read(LAYOUT_CHOICES, ["graph_id", "slot", "node_id", "num_configs"])
    if not choices.num_rows:
        return
    for row in first_faults(choices, is_no_node(shard, NODES, choices, ["node_id"])):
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
        yield TILE_CONFIGS if TPU_COLLECTIONS[collection] == "tile" else LAYOUT_CONFIGS
    if any(shard.head(LAYOUT_CONFIGS, 1, ["choices"])["choices"].to_pylist()):
        yield LAYOUT_CHOICES


GRAPH_CHECKS = graph_checks(NODES, TILE_CONFIGS, LAYOUT_CONFIGS)
CONFIG_CHECKS = (
    Check(
        LAYOUT_CHOICES,
        "cover_configs",
        "Each slot is a node of its graph, and every config has a layout for it.",
        _broken_slots,
    ),
)
