"""Commands, buffers and memory, for pruned TPU graphs and for Kaldi's compiled computations."""

import dataclasses

import pyarrow as pa

from graphlake.lake.schema import Column, Table
from graphlake.tables.common import GRAPH_ID

ACCESSES = ("read", "write", "read_write")

_COMMAND_ID = Column("command_id", pa.int32(), "The command's position in its graph's order, from 0.", repetitive=False)
_BUFFER_ID = Column(
    "buffer_id",
    pa.int32(),
    "TPU: 0, 1, 2… in order of allocation. Kaldi: the matrix's number, from 1.",
    repetitive=False,
)
_NODE_ID = Column(
    "node_id", pa.int32(), "TPU: the node that it computes or holds. Kaldi: null.", nullable=True, repetitive=False
)

COMMANDS = Table(
    "commands",
    "One row for each step. A pruned TPU graph has one for each node, in a stable topological order.",
    key=("graph_id", "command_id"),
    columns=(
        GRAPH_ID,
        _COMMAND_ID,
        _NODE_ID,
        Column("operation", pa.string(), "The `opcode_name`, or Kaldi's command type, such as `kPropagate`."),
        Column("component", pa.string(), "The Kaldi component that it runs, else null.", nullable=True),
        Column(
            "allocated_bytes",
            pa.int64(),
            "The size of the buffer that it allocates: 0 without one, null if that is unknown.",
            nullable=True,
        ),
        Column(
            "lifetime",
            pa.int32(),
            "How many commands later that buffer is freed, or the graph has ended; 0 without one.",
        ),
        Column("live_bytes", pa.int64(), "The known bytes in use while it runs.", repetitive=False),
        Column("depth", pa.int32(), "The edges on the longest chain of dependencies that leads to it."),
    ),
)

BUFFERS = Table(
    "buffers",
    "One row for each Kaldi matrix, and for each pruned TPU node that does not just alias its operands.",
    key=("graph_id", "buffer_id"),
    columns=(
        GRAPH_ID,
        _BUFFER_ID,
        _NODE_ID,
        Column("bytes", pa.int64(), "Its size without padding; null if unknown, as for a tuple.", nullable=True),
        Column(
            "allocate_command",
            pa.int32(),
            "The `command_id` that first allocates it; null for a Kaldi matrix that is never used.",
            nullable=True,
            repetitive=False,
        ),
        Column(
            "deallocate_command",
            pa.int32(),
            "The `command_id` that last frees it; null if it is still there at the end.",
            nullable=True,
            repetitive=False,
        ),
        Column("is_input", pa.bool_(), "Whether its value is supplied from outside."),
        Column("is_output", pa.bool_(), "Whether its value is handed out."),
    ),
)

BUFFER_ACCESSES = Table(
    "buffer_accesses",
    "One row for each buffer and each command that touches it.",
    key=("graph_id", "buffer_id", "command_id"),
    columns=(GRAPH_ID, _BUFFER_ID, _COMMAND_ID, Column("access", pa.string(), "`read`, `write` or `read_write`.")),
)

GRAPH_MEMORY = Table(
    "graph_memory",
    "One row for each TPU graph and Kaldi computation. For TPU graphs it is an estimate before fusion and padding.",
    key=("graph_id",),
    columns=(
        GRAPH_ID,
        Column("num_commands", pa.int32(), "Its rows in `commands`."),
        Column("num_buffers", pa.int32(), "Its rows in `buffers`."),
        Column("num_unsized_buffers", pa.int32(), "How many of those have null bytes, and are missing from the peak."),
        Column("peak_bytes", pa.int64(), "The highest `live_bytes` of its commands.", repetitive=False),
        Column("peak_command", pa.int32(), "The first `command_id` with that many; null without any.", nullable=True),
        Column("peak_node_id", pa.int32(), "That command's `node_id`.", nullable=True),
    ),
)

MEMORY_TABLES = (COMMANDS, BUFFERS, BUFFER_ACCESSES, GRAPH_MEMORY)

# A cache is analysed while it is open, by the stage that reads it. These tables carry the rows from there.
NNET3_MEMORY_TABLES = tuple(
    dataclasses.replace(table, name=f"nnet3_{table.name}", internal=True) for table in MEMORY_TABLES
)
