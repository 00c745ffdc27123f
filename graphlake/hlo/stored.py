"""Reading a shard's HLO graphs and their configs back from the tables."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from graphlake.hlo.costs import costs_of
from graphlake.hlo.programs import hlo_programs
from graphlake.hlo.tables import LAYOUT_CHOICES, LAYOUT_CONFIGS, NODES, PRUNED_NODES, TILE_CONFIGS
from graphlake.ir.graphs import ProgramGraphs
from graphlake.ir.pruned_tables import PRUNED_EDGES
from graphlake.ir.shard_graphs import ShardGraphs
from graphlake.ir.stored import stored_edges, stored_roles
from graphlake.lake.parquet import ShardReader
from graphlake.util.arrays import Floats, offsets_of
from graphlake.util.columns import label_positions, numbers


def stored_hlo(shard: ShardReader, graphs: ShardGraphs) -> ProgramGraphs:
    """Read whole graphs from `nodes`, `edges`, `layout_choices` and `node_roles`."""
    nodes = shard.read(NODES, ["opcode", "is_root"])
    return hlo_programs(
        graphs.node_offsets,
        numbers(nodes, "opcode"),
        numbers(nodes, "is_root"),
        stored_edges(shard, graphs),
        configurable=graphs.node_of(shard.read(LAYOUT_CHOICES, ["graph_id", "node_id"])),
        stated=stored_roles(shard, graphs),
    )


def pruned_hlo(shard: ShardReader, graphs: ShardGraphs) -> ProgramGraphs:
    """Read pruned graphs from `pruned_nodes` and `pruned_edges`, with the doubts that pruning had."""
    nodes = shard.read(PRUNED_NODES, ["graph_id", "opcode", "is_root"])
    edges = shard.read(PRUNED_EDGES, ["graph_id", "pruned_consumer", "pruned_producer", "kind"])
    offsets = offsets_of(graphs.rows_per_graph(nodes))
    first_node = offsets[graphs.graph_of(edges)]
    consumer, producer = (first_node + numbers(edges, end) for end in ("pruned_consumer", "pruned_producer"))
    is_call = label_positions(edges, "kind", ["call"]) == 0
    pruned = hlo_programs(offsets, numbers(nodes, "opcode"), numbers(nodes, "is_root"), (consumer, producer, is_call))
    # Pruning leaves a doubted graph whole, so it had no doubt about one that it made smaller.
    is_whole = np.diff(offsets) == graphs.num_nodes
    return replace(pruned, doubts={graph: doubt for graph, doubt in pruned.doubts.items() if is_whole[graph]})


def config_slices(graphs: ShardGraphs) -> Iterator[slice]:
    """Yield each graph's rows in its table of configs."""
    offsets = offsets_of(numbers(graphs.rows, "num_configs")).tolist()
    return map(slice, offsets, offsets[1:])


def config_costs(shard: ShardReader) -> Floats:
    """Return what each of a shard's configs is ranked by. A shard has tile configs or layout configs, never both."""
    if shard.num_rows(TILE_CONFIGS):
        rows = shard.read(TILE_CONFIGS, ["runtime_ns", "normalizer_ns"])
        return costs_of(rows["runtime_ns"].fill_null(0).to_numpy(), numbers(rows, "normalizer_ns"))
    return costs_of(shard.read(LAYOUT_CONFIGS, ["runtime_ns"])["runtime_ns"].fill_null(0).to_numpy(), None)
