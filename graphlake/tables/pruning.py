"""Graphs without their dead code."""

import pyarrow as pa

from graphlake.lake.schema import Column, Table
from graphlake.tables.common import GRAPH_ID, NODE_ID, OPCODE_NAME
from graphlake.tables.ingest import EDGES, NODES

REMOVAL_REASONS = ("unreachable", "unused_input")

PRUNED_NODES = Table(
    "pruned_nodes",
    "The nodes that an output, a side effect or a configurable node needs.",
    key=NODES.key,
    columns=(
        *NODES.columns[:2],
        Column("pruned_id", pa.int32(), "0, 1, 2… over a graph's kept nodes, in source order.", repetitive=False),
        *NODES.columns[2:],
    ),
)

PRUNED_EDGES = Table(
    "pruned_edges",
    "The edges between kept nodes.",
    key=EDGES.key,
    columns=(
        *EDGES.columns,
        Column("pruned_consumer", pa.int32(), "The consumer's `pruned_id`.", repetitive=False),
        Column("pruned_producer", pa.int32(), "The producer's `pruned_id`.", repetitive=False),
    ),
)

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
