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
    "The source file's stem; for a program, after its folder. Unique within a collection and a split.",
)
NODE_ID = Column("node_id", pa.int32(), "The node's position in the source file, from 0.", repetitive=False)
FINGERPRINT = Column("fingerprint", pa.string(), "The XXH3-128 hash of the source file's content.")

GRAPHS = Table(
    "graphs",
    "One row for each `.npz` file and each program.",
    key=("graph_id",),
    columns=(
        GRAPH_ID,
        Column("num_nodes", pa.int32(), "Its rows in `nodes` or `instructions`."),
        Column("num_edges", pa.int32(), "Its rows in `edges`."),
        Column("num_configs", pa.int32(), "Its rows in `tile_configs` or `layout_configs`."),
        Column(
            "node_splits",
            list_of(pa.int32()),
            "The file's `node_splits`, flattened; null if it has none. It marks only some computations.",
            nullable=True,
        ),
        SOURCE_PATH,
        FINGERPRINT,
    ),
)

EDGES = Table(
    "edges",
    "One row for each edge. It runs from consumer to producer, against the flow of data. "
    "The dataset merges repeated operands, so `add(x, x)` has one edge, and has no operand order or control edges.",
    key=("graph_id", "edge_id"),
    columns=(
        GRAPH_ID,
        Column("edge_id", pa.int32(), "The edge's position in the source file, from 0.", repetitive=False),
        Column("consumer", pa.int32(), "The `node_id` that needs the other.", repetitive=False),
        Column("producer", pa.int32(), "The `node_id` that is needed.", repetitive=False),
        Column("kind", pa.string(), "`call` from a calling op to a root, else `operand`."),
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
        Column("computation", pa.string(), "The name of the computation that holds it."),
        Column("operation", pa.string(), "What it does, in its format's words."),
        Column("shape", pa.string(), "The result's shape, and layout if it has one, as XLA prints them."),
        Column("op_name", pa.string(), "The framework's name for the op; null if it gives none.", nullable=True),
        Column(
            "source_file",
            pa.string(),
            "The file that made it: that of the innermost frame outside installed packages, if there is one. "
            "Null if the program does not say.",
            nullable=True,
        ),
        Column("source_line", pa.int32(), "The line in that file; null if the program does not say.", nullable=True),
        Column("has_side_effect", pa.bool_(), "Whether it has one, or calls a computation that does."),
        Column(
            "module",
            pa.string(),
            "The part of the model that it belongs to, such as `blocks/mlp/up`; null if its format gives none.",
            nullable=True,
        ),
        Column(
            "argument",
            pa.string(),
            "For an input of the program, its caller's name for it, such as `state.params['head']`, or else `#` and "
            "its position. Null for other nodes.",
            nullable=True,
            repetitive=False,
        ),
        Column(
            "role",
            pa.string(),
            "For an input of the program, what it is for, such as `state.params`, or else `input`. "
            "Null for other nodes.",
            nullable=True,
        ),
    ),
)

OPERANDS = Table(
    "operands",
    "One row for each use of a node of a program. Unlike `edges`, it has order, repeats and control edges.",
    key=("graph_id", "node_id", "kind", "position"),
    columns=(
        GRAPH_ID,
        NODE_ID,
        Column("kind", pa.string(), "`operand`, `call` or `control`."),
        Column("position", pa.int32(), "Among the node's uses of that kind, from 0. A `while` calls its body first."),
        Column(
            "producer",
            pa.int32(),
            "The `node_id` of the operand, of the called computation's root, or of the control predecessor.",
            repetitive=False,
        ),
        Column(
            "result",
            pa.int32(),
            "The `position` in `tensors` of the producer's result that it takes. Null for a call or a control edge, "
            "and where it takes the whole result, as XLA's instructions do.",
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
        Column("position", pa.int32(), "Among the node's arrays, from 0."),
        Column("dtype", pa.string(), "The type of its elements, such as `f32`; null if unknown.", nullable=True),
        Column(
            "dims",
            pa.list_(pa.field("element", pa.int64())),
            "The size of each axis, or its bound. An unknown size is null, as is the list if the rank is unknown.",
            nullable=True,
        ),
        Column("bytes", pa.int64(), "Its size without padding; null if unknown.", nullable=True),
        Column("is_output", pa.bool_(), "Whether the program returns it."),
        Column(
            "base_node_id",
            pa.int32(),
            "For a view, the node of the tensor whose storage it shares. Null for other tensors, and in XLA modules.",
            nullable=True,
            repetitive=False,
        ),
        Column("base_position", pa.int32(), "That tensor's `position`.", nullable=True),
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
