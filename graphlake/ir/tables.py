"""The tables that hold programs as their sources have them."""

import pyarrow as pa

from graphlake.lake.schema import SOURCE_PATH, Column, Table, list_of

PROGRAMS = "programs"
"""A collection that holds these has rows in `instructions` for each of its graphs."""

EDGE_KINDS = ("operand", "call")
USE_KINDS = (*EDGE_KINDS, "control")

INPUT_ROLE, OUTPUT_ROLE, ACTIVATION_ROLE = "input", "output", "activation"
"""What an array is for, where its program has no more telling word."""

GRAPH_ID = Column(
    "graph_id",
    pa.string(),
    "The graph's name, which is unique within a collection and a split. It is the source file's name "
    "without its suffix, or `<folder>/<name>` for a program.",
)
NODE_ID = Column("node_id", pa.int32(), "The node's position in the source file, from 0.", repetitive=False)
FINGERPRINT = Column("fingerprint", pa.string(), "The XXH3-128 hash of the source file's content.")

GRAPHS = Table(
    "graphs",
    "One row for each `.npz` file and each program.",
    key=("graph_id",),
    columns=(
        GRAPH_ID,
        Column("num_nodes", pa.int32(), "The number of the graph's nodes, before pruning."),
        Column("num_edges", pa.int32(), "The number of the graph's edges, before pruning."),
        Column("num_configs", pa.int32(), "The number of the graph's configs, duplicates included."),
        Column(
            "node_splits",
            list_of(pa.int32()),
            "The file's `node_splits` as a flat list; null if it has none. These positions mark where some of the "
            "computations start, but not all.",
            nullable=True,
        ),
        SOURCE_PATH,
        FINGERPRINT,
    ),
)

EDGES = Table(
    "edges",
    "One row for each edge. An edge runs from consumer to producer, against the flow of data. As in the "
    "dataset, `add(x, x)` has only one edge. For the order of a program's operands and its control edges, "
    "see `operands`.",
    key=("graph_id", "edge_id"),
    columns=(
        GRAPH_ID,
        Column("edge_id", pa.int32(), "The edge's position in the source file, from 0.", repetitive=False),
        Column("consumer", pa.int32(), "The `node_id` of the node that takes the value.", repetitive=False),
        Column("producer", pa.int32(), "The `node_id` of the node that gives the value.", repetitive=False),
        Column(
            "kind",
            pa.string(),
            "`call` if the edge leads from an op to the root of a computation that it calls, and otherwise `operand`.",
        ),
    ),
)

INSTRUCTIONS = Table(
    "instructions",
    "One row for each node of a program, with its name, its shape and the line that it comes from.",
    key=("graph_id", "node_id"),
    columns=(
        GRAPH_ID,
        NODE_ID,
        Column("name", pa.string(), "The instruction's name. It need not match its operation.", repetitive=False),
        Column("computation", pa.string(), "The name of the computation that holds the instruction."),
        Column(
            "operation",
            pa.string(),
            "The operation, as the source format names it, such as `dot` or `aten.relu.default`.",
        ),
        Column("shape", pa.string(), "The result's shape, and layout if it has one, as XLA prints them."),
        Column("op_name", pa.string(), "The framework's name for the op; null if it gives none.", nullable=True),
        Column(
            "source_file",
            pa.string(),
            "The file of code that made the instruction. Your own code is preferred to that of installed "
            "packages. Null if the program does not say.",
            nullable=True,
        ),
        Column("source_line", pa.int32(), "The line in that file; null if the program does not say.", nullable=True),
        Column(
            "has_side_effect",
            pa.bool_(),
            "Whether the instruction has a side effect, or calls a computation that has one.",
        ),
        Column(
            "module",
            pa.string(),
            "The part of the model that the instruction belongs to, such as `blocks/mlp/up`; null if the source "
            "gives none.",
            nullable=True,
        ),
        Column(
            "argument",
            pa.string(),
            "The name of a program's input, such as `state.params['head']`. An input without a name has its "
            "position, such as `#2`. Null for other nodes.",
            nullable=True,
            repetitive=False,
        ),
        Column(
            "role",
            pa.string(),
            "What a program's input is for, such as `state.params`. It is `input` if the source does not say, and "
            "null for other nodes.",
            nullable=True,
        ),
    ),
)

OPERANDS = Table(
    "operands",
    "One row for each time that one node of a program uses another. Unlike `edges`, this table keeps the "
    "order of operands, repeated operands and control edges.",
    key=("graph_id", "node_id", "kind", "position"),
    columns=(
        GRAPH_ID,
        NODE_ID,
        Column("kind", pa.string(), "`operand`, `call` or `control`."),
        Column(
            "position",
            pa.int32(),
            "The position of this use among the node's uses of the same `kind`, from 0. A `while` lists its body "
            "before its condition.",
        ),
        Column(
            "producer",
            pa.int32(),
            "The `node_id` of the operand, of the called computation's root, or of the control predecessor.",
            repetitive=False,
        ),
        Column(
            "result",
            pa.int32(),
            "Which of the producer's results is taken, as a `position` in `tensors`. Null if the whole result is "
            "taken, as it always is in XLA, and for a call or a control edge.",
            nullable=True,
        ),
    ),
)

TENSORS = Table(
    "tensors",
    "One row for each array in the result of a program's node. Nested tuples are flattened.",
    key=("graph_id", "node_id", "position"),
    columns=(
        GRAPH_ID,
        NODE_ID,
        Column("position", pa.int32(), "The tensor's position among the node's results, from 0."),
        Column(
            "dtype", pa.string(), "The type of the tensor's elements, such as `f32`; null if unknown.", nullable=True
        ),
        Column(
            "dims",
            pa.list_(pa.field("element", pa.int64())),
            "The size of each axis. A dynamic axis has its upper bound, and an unknown size is null. The whole "
            "list is null if the rank is unknown.",
            nullable=True,
        ),
        Column("bytes", pa.int64(), "The size in bytes without padding; null if unknown.", nullable=True),
        Column("is_output", pa.bool_(), "Whether the program returns the tensor."),
        Column(
            "base_node_id",
            pa.int32(),
            "If the tensor is a view of another, the `node_id` of that other tensor. Null for a tensor with "
            "storage of its own, and in XLA modules.",
            nullable=True,
            repetitive=False,
        ),
        Column(
            "base_position",
            pa.int32(),
            "If the tensor is a view of another, the `position` of that other tensor.",
            nullable=True,
        ),
    ),
)

NODE_ROLES = Table(
    "node_roles",
    "What a program says outright of its nodes, where the dataset's arrays leave it to be guessed.",
    key=("graph_id", "node_id", "role"),
    columns=(
        GRAPH_ID,
        NODE_ID,
        Column("role", pa.string(), "One of `ROLES`."),
        Column("root", pa.int32(), "The role counts only if this node is needed. With −1, it always counts."),
    ),
    internal=True,
)

PROGRAM_TABLES = (INSTRUCTIONS, OPERANDS, TENSORS, NODE_ROLES)
"""The tables that a program has rows in, beside `graphs` and `edges`."""
