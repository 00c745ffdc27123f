"""Reading a shard's programs back from the tables."""

import numpy as np
import pyarrow as pa

from graphlake.graph.lifetimes import UNKNOWN_BYTES
from graphlake.ir.graphs import ALWAYS, ROLES, ProgramGraphs, Roles
from graphlake.ir.memory import Tensors
from graphlake.ir.shapes import shape_text
from graphlake.ir.shard_graphs import ShardGraphs
from graphlake.ir.tables import EDGE_KINDS, EDGES, INSTRUCTIONS, NODE_ROLES, OPERANDS, TENSORS
from graphlake.lake.parquet import ShardReader
from graphlake.util.arrays import Ints, Mask, mask_of, offsets_of, positions_within
from graphlake.util.columns import label_positions, numbers, texts


def stored_programs(shard: ShardReader, graphs: ShardGraphs) -> ProgramGraphs:
    """Read whole programs from `instructions`, `edges` and `node_roles`."""
    instructions = shard.read(INSTRUCTIONS, ["operation"])
    names = sorted(instructions["operation"].unique().to_pylist())
    consumer, producer, is_call = stored_edges(shard, graphs)
    roles = stored_roles(shard, graphs)
    is_root = mask_of(np.concatenate([roles.named("output").node, producer[is_call]]), instructions.num_rows)
    opcode = label_positions(instructions, "operation", names)
    return ProgramGraphs(graphs.node_offsets, opcode, names, is_root, consumer, producer, is_call, roles)


def stored_edges(shard: ShardReader, graphs: ShardGraphs) -> tuple[Ints, Ints, Mask]:
    """Read each edge's consumer, its producer, and whether it is a call."""
    edges = shard.read(EDGES, ["graph_id", "consumer", "producer", "kind"])
    is_call = label_positions(edges, "kind", ["call"]) == 0
    return graphs.node_of(edges, "consumer"), graphs.node_of(edges, "producer"), is_call


def stored_roles(shard: ShardReader, graphs: ShardGraphs) -> Roles:
    rows = shard.read(NODE_ROLES)
    root = np.where(numbers(rows, "root") == ALWAYS, ALWAYS, graphs.node_of(rows, "root"))
    return Roles(graphs.node_of(rows), label_positions(rows, "role", ROLES), root)


def stored_tensors(shard: ShardReader, graphs: ShardGraphs, programs: ProgramGraphs, kept: Mask) -> Tensors:
    """Read the tensors of the kept nodes from `tensors` and `operands`, numbered as in `programs.keeping(kept)`."""
    number, rows, uses = offsets_of(kept), shard.read(TENSORS), shard.read(OPERANDS)
    rows = rows.filter(kept[graphs.node_of(rows)])
    uses = uses.filter(kept[graphs.node_of(uses)])
    operands, calls = (uses.filter(label_positions(uses, "kind", [kind]) == 0) for kind in EDGE_KINDS)
    node = graphs.node_of(rows)
    first_tensor = offsets_of(np.bincount(node, minlength=len(kept)))

    def tensors_named(table: pa.Table, node_column: str, position_column: str) -> Ints:
        tensors: Ints = first_tensor[graphs.node_of(table, node_column)] + numbers(table, position_column)
        return tensors

    # A caller reads all the tensors of each root that it calls.
    called = graphs.node_of(calls, "producer")
    counts = np.diff(first_tensor)[called]
    readers = np.concatenate([graphs.node_of(operands), np.repeat(graphs.node_of(calls), counts)])
    of_calls = np.repeat(first_tensor[called], counts) + positions_within(counts)
    is_view = rows["base_node_id"].is_valid().to_numpy()
    inputs = programs.roles.named("input")
    is_input = mask_of(inputs.node[inputs.root == ALWAYS], len(kept))[node]
    return Tensors(
        node=number[node],
        bytes=rows["bytes"].fill_null(UNKNOWN_BYTES).to_numpy(),
        shape=pa.array(map(shape_text, texts(rows, "dtype"), rows["dims"].to_pylist()), pa.string()),
        uses=(number[readers], np.concatenate([tensors_named(operands, "producer", "result"), of_calls])),
        is_view=is_view,
        bases=(np.flatnonzero(is_view), tensors_named(rows.filter(is_view), "base_node_id", "base_position")),
        is_input=is_input,
        is_output=numbers(rows, "is_output"),
        is_held=is_input,
        role=shard.read(INSTRUCTIONS, ["role"])["role"].cast(pa.string()).combine_chunks().take(node),
    )
