"""How often each operation occurs: counted in each shard, and merged for each split."""

from collections import Counter

import numpy as np
import pyarrow as pa

from graphlake.engine.plots import Plot, largest
from graphlake.engine.stage import Carried, Task, carried
from graphlake.hlo.collections import FEATURES
from graphlake.hlo.tables import NODES
from graphlake.ir.pruned_tables import stored_kept
from graphlake.ir.shard_graphs import ShardGraphs
from graphlake.ir.tables import INSTRUCTIONS
from graphlake.lake.parquet import ShardReader, columns_of
from graphlake.lake.schema import Column, Table

_KEY = ("opcode", "opcode_name")
_COLUMNS = (
    Column("opcode", pa.int32(), "The HLO operation's number; null for a program that is not HLO.", nullable=True),
    Column("opcode_name", pa.string(), "The name of the node's operation, such as `dot` or `aten.relu.default`."),
    Column("num_nodes", pa.int64(), "The number of nodes with this opcode."),
    Column("num_pruned_nodes", pa.int64(), "The number of nodes with this opcode that pruning keeps."),
    Column("num_graphs", pa.int64(), "The number of graphs that have this opcode."),
)
_COUNTS = [column.name for column in _COLUMNS[len(_KEY) :]]

OPCODE_COUNTS = Table("opcode_counts", "Opcodes in a shard.", _KEY, _COLUMNS, internal=True)
OPCODE_STATS = Table(
    "opcode_stats",
    "One row for each opcode that occurs in a split.",
    _KEY,
    (*_COLUMNS, Column("share", pa.float64(), "The share of the split's nodes that have this opcode.")),
)
CARRIED_OPCODES = (
    *carried(OPCODE_STATS, NODES, *_KEY),
    Carried(OPCODE_STATS, "opcode_name", INSTRUCTIONS, "operation"),
)


def count_opcodes(task: Task) -> None:
    """Write a shard's `opcode_counts`, from `graphs`, `removed_nodes`, and `nodes` or `instructions`."""
    shard, graphs = task.inputs, ShardGraphs(task.inputs)
    if FEATURES in task.holds:
        key = columns_of(shard.read(NODES, _KEY))
    else:
        operations = shard.read(INSTRUCTIONS, ["operation"])["operation"]
        key = {"opcode": pa.nulls(len(operations), pa.int32()), "opcode_name": operations}
    graph = np.repeat(np.arange(len(graphs.ids)), graphs.num_nodes)
    nodes = pa.table({**key, "graph": graph, "is_kept": stored_kept(shard, graphs)})
    task.output.write(
        OPCODE_COUNTS, _grouped(nodes, [("graph", "count"), ("is_kept", "sum"), ("graph", "count_distinct")])
    )


def merge_opcode_counts(task: Task) -> None:
    """Write a split's `opcode_stats`."""
    totals = _grouped(task.inputs.read(OPCODE_COUNTS), [(name, "sum") for name in _COUNTS])
    num_nodes = totals["num_nodes"].to_numpy()
    task.output.write(OPCODE_STATS, columns_of(totals) | {"share": num_nodes / num_nodes.sum()})


def _grouped(rows: pa.Table, aggregations: list[tuple[str, str]]) -> pa.Table:
    """Return a row of `opcode_counts` for each opcode, in order. The aggregations give its three counts."""
    groups = rows.unify_dictionaries().group_by(_KEY, use_threads=False).aggregate(aggregations)
    counts = {name: groups[f"{column}_{how}"] for name, (column, how) in zip(_COUNTS, aggregations, strict=True)}
    return OPCODE_COUNTS.rows(columns_of(groups) | counts).sort_by([(name, "ascending") for name in _KEY])


def _commonest(rows: ShardReader) -> dict[str, int]:
    nodes: Counter[str] = Counter()
    for row in rows.read(OPCODE_STATS, ["opcode_name", "num_nodes"]).to_pylist():
        nodes[row["opcode_name"]] += row["num_nodes"]
    return largest(nodes)


OPCODE_MIX = Plot(OPCODE_STATS.name, "opcode_mix", "Nodes of the commonest opcodes", _commonest)
