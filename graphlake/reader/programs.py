"""The programs of a shard, from whichever tables hold them, and what pruning made of them."""

from graphlake.hlo.stored import stored_hlo
from graphlake.hlo.tables import LAYOUT_CHOICES, NODES
from graphlake.ir.explanation import NodeLabel, PrunedGraph
from graphlake.ir.graphs import ProgramGraphs
from graphlake.ir.pruned_tables import REMOVED_NODES, stored_kept
from graphlake.ir.shard_graphs import ShardGraphs, rows_of
from graphlake.ir.stored import stored_programs
from graphlake.ir.tables import EDGES, GRAPHS, INSTRUCTIONS, NODE_ROLES
from graphlake.lake.parquet import ShardReader
from graphlake.reader.found import Question

STRUCTURE_TABLES = (GRAPHS, EDGES)
"""Every collection of programs has these."""
NODE_TABLES = (NODES, LAYOUT_CHOICES, INSTRUCTIONS, NODE_ROLES)
"""A shard's nodes are in some of these."""
PRUNED_GRAPH_TABLES = (*STRUCTURE_TABLES, *NODE_TABLES, REMOVED_NODES)
"""All that `pruned_graph` reads."""
PRUNING_QUESTION = Question("TPU graph or program", [GRAPHS], PRUNED_GRAPH_TABLES)


def programs_in(shard: ShardReader, graphs: ShardGraphs) -> ProgramGraphs:
    """Read a shard's programs from STRUCTURE_TABLES and NODE_TABLES. The dataset's graphs have only `nodes`."""
    return stored_hlo(shard, graphs) if shard.num_rows(NODES) else stored_programs(shard, graphs)


def pruned_graph(shard: ShardReader, graph_id: str) -> PrunedGraph:
    """Read one graph of a shard, with which of its nodes were kept."""
    graphs = ShardGraphs(shard)
    number, programs = graphs.ids.index(graph_id), programs_in(shard, graphs)
    kept = stored_kept(shard, graphs)[programs.graph_of_node == number]
    return PrunedGraph(programs.only(number), kept, labels_of(shard, graph_id))


def labels_of(shard: ShardReader, graph_id: str) -> list[NodeLabel]:
    """Read the label of each of a graph's nodes. A graph that came as the dataset's arrays has none."""
    rows = rows_of(shard, INSTRUCTIONS, graph_id, NodeLabel._fields)
    return list(map(NodeLabel, *(rows[name].to_pylist() for name in NodeLabel._fields)))
