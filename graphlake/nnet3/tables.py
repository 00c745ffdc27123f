"""The cindex graphs of Kaldi nnet3 requests."""

import pyarrow as pa

from graphlake.ir.pruned_tables import REMOVAL_REASONS, pruned_edges_of, pruned_nodes_of
from graphlake.lake.schema import Column, Table

NNET3_REMOVAL_REASONS = (*REMOVAL_REASONS, "not_computable")

_GRAPH_ID = Column("graph_id", pa.string(), "`<folder>/<file>`, with `#n` for computation n of a cache, from 0.")
_NODE_ID = Column(
    "node_id", pa.int32(), "The cindex's number, from 0, in order of network node, `n`, `t` and `x`.", repetitive=False
)
_CINDEX = (
    Column("node_name", pa.string(), "The network node that this is a row of."),
    Column("n", pa.int32(), "The sequence."),
    Column("t", pa.int32(), "The time."),
    Column("x", pa.int32(), "The extra index, which is nearly always 0."),
)

NNET3_GRAPHS = Table(
    "nnet3_graphs",
    "One row for each nnet3 request file and each compiled computation. A model with neither beside it "
    "gets a row for its default request.",
    key=("graph_id",),
    columns=(
        _GRAPH_ID,
        Column(
            "kind",
            pa.string(),
            "Where the graph comes from: `request`, `cache`, or `computation` for a computation outside a cache. "
            "The last kind has no cindexes.",
        ),
        Column("num_nodes", pa.int32(), "The number of the graph's cindexes, before pruning."),
        Column("num_edges", pa.int32(), "The number of the graph's dependencies, before pruning."),
        Column("explanation", pa.string(), "Why some outputs are not computable; null if all are.", nullable=True),
        Column(
            "source_path", pa.string(), "The path of the request or the cache. A default request has the model's path."
        ),
        Column("model_path", pa.string(), "The path of the model that the file was read with."),
    ),
)

NNET3_NODES = Table(
    "nnet3_nodes",
    "One row for each cindex that was supplied, asked for or considered: one row of a network node's value.",
    key=("graph_id", "node_id"),
    columns=(
        _GRAPH_ID,
        _NODE_ID,
        *_CINDEX,
        Column("node_kind", pa.string(), "`input`, `component-input`, `component`, `dim-range` or `output`."),
        Column(
            "component_type",
            pa.string(),
            "The type of a component node, such as `TdnnComponent`; null for other kinds of node.",
            nullable=True,
        ),
        Column("is_input", pa.bool_(), "Whether the request supplies the cindex."),
        Column("is_output", pa.bool_(), "Whether the request asks for the cindex."),
        Column("is_computable", pa.bool_(), "Whether the cindex can be computed from the supplied inputs."),
    ),
)

NNET3_EDGES = Table(
    "nnet3_edges",
    "One row for each dependency that was considered, optional ones included.",
    key=("graph_id", "edge_id"),
    columns=(
        _GRAPH_ID,
        Column(
            "edge_id",
            pa.int32(),
            "The dependency's number, from 0, in order of consumer and producer.",
            repetitive=False,
        ),
        Column("consumer", pa.int32(), "The `node_id` of the cindex that reads.", repetitive=False),
        Column("producer", pa.int32(), "The `node_id` of the cindex that is read.", repetitive=False),
        Column(
            "is_used",
            pa.bool_(),
            "Whether the dependency is used to compute an output. An optional one may be left unused.",
        ),
    ),
)

NNET3_PRUNED_NODES = pruned_nodes_of(NNET3_NODES, "nnet3_pruned_nodes", "The cindexes that the computable outputs use.")
NNET3_PRUNED_EDGES = pruned_edges_of(NNET3_EDGES, "nnet3_pruned_edges", "The dependencies that are used.")

NNET3_REMOVED_NODES = Table(
    "nnet3_removed_nodes",
    "The cindexes that pruning removed, and why.",
    key=NNET3_NODES.key,
    columns=(
        _GRAPH_ID,
        _NODE_ID,
        *_CINDEX,
        Column(
            "reason",
            pa.string(),
            "Why the cindex was removed: `unused_input` if the request supplied it, and otherwise "
            "`not_computable` or `unreachable`.",
        ),
    ),
)
