"""Commands, buffers, their accesses and peak memory, under one schema whichever format writes them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from graphlake.engine.checks import Check, first_faults
from graphlake.graph.lifetimes import NEVER, UNKNOWN_BYTES, Access, Memory
from graphlake.ir.tables import ACTIVATION_ROLE, GRAPH_ID, INPUT_ROLE, OUTPUT_ROLE
from graphlake.lake.parquet import ShardReader, ShardWriter
from graphlake.lake.schema import Column, Table
from graphlake.util.arrays import Ints, Mask, offsets_of
from graphlake.util.columns import label_positions, labels, numbers, repeated, texts

ACCESSES = ("read", "write", "read_write")

MemoryKind = Literal["estimate", "scheduled"]

_COMMAND_ID = Column("command_id", pa.int32(), "The command's position in its graph's order, from 0.", repetitive=False)
_BUFFER_ID = Column(
    "buffer_id",
    pa.int32(),
    "HLO: 0, 1, 2… in order of allocation. Kaldi: the matrix's number, from 1.",
    repetitive=False,
)
_node_id = partial(Column, "node_id", pa.int32(), nullable=True, repetitive=False)

COMMANDS = Table(
    "commands",
    "One row for each step. A TPU graph has one for each pruned node, in a stable topological order. "
    "A program has one each time that an instruction runs, and none inside a fusion or a reducer.",
    key=("graph_id", "command_id"),
    columns=(
        GRAPH_ID,
        _COMMAND_ID,
        _node_id("HLO: the node that it computes. Kaldi: null."),
        Column("operation", pa.string(), "The HLO operation's name, or Kaldi's command type, such as `kPropagate`."),
        Column("component", pa.string(), "The Kaldi component that it runs, else null.", nullable=True),
        Column(
            "allocated_bytes",
            pa.int64(),
            "The size of the buffers that it allocates in main memory: 0 without any, null if that is unknown.",
            nullable=True,
        ),
        Column(
            "lifetime",
            pa.int32(),
            "How many commands later the last of those is freed, or the graph has ended; 0 without any.",
        ),
        Column("live_bytes", pa.int64(), "The known bytes of main memory in use while it runs.", repetitive=False),
        Column("depth", pa.int32(), "The edges on the longest chain of dependencies that leads to it."),
    ),
)

BUFFERS = Table(
    "buffers",
    "One row for each Kaldi matrix, and in a TPU graph for each pruned node that does not just alias its operands. "
    "In a program, a buffer holds one array at a time, and may pass from one instruction to another.",
    key=("graph_id", "buffer_id"),
    columns=(
        GRAPH_ID,
        _BUFFER_ID,
        _node_id("In a TPU graph, the node whose value it holds. In a program, the one to blame for it. Kaldi: null."),
        Column("bytes", pa.int64(), "Its size, with the padding of a program's tiles; null if unknown.", nullable=True),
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
        Column("shape", pa.string(), "Of its array, as XLA would print it. Null in a TPU graph.", nullable=True),
        Column(
            "memory_space",
            pa.int64(),
            "0 for the device's main memory, which alone counts for the peak. Otherwise XLA's number: "
            "5 is the host's memory, and 1 a TPU's VMEM. Null in rows of an earlier release whose source is away.",
            nullable=True,
        ),
        Column("unpadded_bytes", pa.int64(), "Its size without padding; null if unknown.", nullable=True),
        Column(
            "role",
            pa.string(),
            "What it is for: `activation`, `output`, or for an input its role in `instructions`, or else `input`. "
            "An output that lies in a donated argument keeps that argument's role. "
            "Null in rows of an earlier release whose source is away.",
            nullable=True,
        ),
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
    "One row for each TPU graph, program and Kaldi computation.",
    key=("graph_id",),
    columns=(
        GRAPH_ID,
        Column("num_commands", pa.int32(), "Its rows in `commands`."),
        Column("num_buffers", pa.int32(), "Its rows in `buffers`."),
        Column("num_unsized_buffers", pa.int32(), "How many of those have null bytes, and are missing from the peak."),
        Column(
            "peak_bytes",
            pa.int64(),
            "The highest `live_bytes` of its commands. For a compiled program, that is one device's main memory, "
            "with padding and without constants.",
            repetitive=False,
        ),
        Column("peak_command", pa.int32(), "The first `command_id` with that many; null without any.", nullable=True),
        Column("peak_node_id", pa.int32(), "That command's `node_id`.", nullable=True),
        Column(
            "kind",
            pa.string(),
            "`scheduled` if it follows the compiler's own order and reuse of buffers, as for Kaldi and optimized "
            "programs. Else `estimate`: before fusion and padding, and no bound.",
        ),
        Column(
            "constant_bytes",
            pa.int64(),
            "The bytes of a program's constant arrays, which come on top of the peak. Null for other graphs.",
            nullable=True,
        ),
        Column("num_devices", pa.int32(), "How many devices run a program; null if it does not say.", nullable=True),
        Column(
            "reserved_bytes",
            pa.int64(),
            "The main memory that XLA reserves on one device, without constants; null unless the file has XLA's "
            "buffer assignment.",
            nullable=True,
        ),
    ),
)

MEMORY_TABLES = (COMMANDS, BUFFERS, BUFFER_ACCESSES, GRAPH_MEMORY)


@dataclass(frozen=True)
class MemoryRows:
    """The rows of the four memory tables for some graphs."""

    graph_ids: Sequence[str]
    kind: MemoryKind
    memory: Memory
    node_id: pa.Array
    """This and the next three have an entry for each command."""
    operation: pa.Array
    component: pa.Array
    depth: Ints
    holder: pa.Array
    """This and the next have an entry for each buffer. The node that answers for it."""
    shape: pa.Array
    first_buffer: int = 0
    """The buffers before this one are placeholders, and get no row."""
    role: pa.Array | None = None
    """Of each buffer. Where it is null or None, `plain_roles` gives it."""
    unpadded_bytes: Ints | None = None
    """Of each buffer, or None if no buffer has padding."""
    constant_bytes: int | None = None
    """This and the next two hold for each of the graphs, and are None where they are unknown."""
    num_devices: int | None = None
    reserved_bytes: int | None = None

    def write(self, output: ShardWriter) -> None:
        for table, columns in zip(MEMORY_TABLES, self._columns(), strict=True):
            output.write(table, columns)

    def _columns(self) -> Iterator[dict[str, Any]]:
        memory, programs = self.memory, self.memory.programs
        graphs = np.arange(len(self.graph_ids))
        graph_of_command = np.repeat(graphs, np.diff(programs.command_offsets))
        graph_of_buffer = np.repeat(graphs, np.diff(programs.buffer_offsets))
        command_id = pa.array(np.arange(programs.num_commands) - programs.command_offsets[graph_of_command])
        buffer_id = np.arange(len(programs.bytes)) - programs.buffer_offsets[graph_of_buffer]
        yield {
            "graph_id": labels(self.graph_ids, graph_of_command),
            "command_id": command_id,
            "node_id": self.node_id,
            "operation": self.operation,
            "component": self.component,
            "allocated_bytes": _nulling(UNKNOWN_BYTES, memory.allocated_bytes),
            "lifetime": memory.lifetime,
            "live_bytes": memory.live_bytes,
            "depth": self.depth,
        }

        listed = buffer_id >= self.first_buffer
        unpadded_bytes = programs.bytes if self.unpadded_bytes is None else self.unpadded_bytes
        roles = plain_roles(programs.is_input, programs.is_output)
        yield {
            "graph_id": labels(self.graph_ids, graph_of_buffer[listed]),
            "buffer_id": buffer_id[listed],
            "node_id": self.holder.filter(listed),
            "bytes": _nulling(UNKNOWN_BYTES, programs.bytes[listed]),
            "allocate_command": command_id.take(_nulling(NEVER, memory.allocate_command[listed])),
            "deallocate_command": command_id.take(_nulling(NEVER, memory.deallocate_command[listed])),
            "is_input": programs.is_input[listed],
            "is_output": programs.is_output[listed],
            "shape": self.shape.filter(listed),
            "memory_space": programs.memory_space[listed],
            "unpadded_bytes": _nulling(UNKNOWN_BYTES, unpadded_bytes[listed]),
            "role": (roles if self.role is None else self.role.fill_null(roles)).filter(listed),
        }

        command, buffer = memory.accesses
        yield {
            "graph_id": labels(self.graph_ids, graph_of_buffer[buffer]),
            "buffer_id": buffer_id[buffer],
            "command_id": command_id.take(command),
            "access": labels(ACCESSES, memory.access_kinds - Access.READ.value),
        }

        peak_command = _nulling(NEVER, memory.peak_command)
        yield {
            "graph_id": self.graph_ids,
            "num_commands": np.diff(programs.command_offsets),
            "num_buffers": np.bincount(graph_of_buffer[listed], minlength=len(graphs)),
            "num_unsized_buffers": np.bincount(graph_of_buffer[programs.bytes == UNKNOWN_BYTES], minlength=len(graphs)),
            "peak_bytes": memory.peak_bytes,
            "peak_command": command_id.take(peak_command),
            "peak_node_id": self.node_id.take(peak_command),
            "kind": repeated(self.kind, len(graphs)),
            "constant_bytes": [self.constant_bytes] * len(graphs),
            "num_devices": [self.num_devices] * len(graphs),
            "reserved_bytes": [self.reserved_bytes] * len(graphs),
        }


def plain_roles(is_input: Mask, is_output: Mask) -> pa.Array:
    """Return the roles of buffers of which nothing more is known."""
    return labels((ACTIVATION_ROLE, OUTPUT_ROLE, INPUT_ROLE), np.where(is_input, 2, is_output))


def _nulling(sentinel: int, values: Ints) -> pa.Array:
    return pa.array(values, mask=values == sentinel)


def _graph_of(rows: pa.Table, summary: pa.Table) -> Ints:
    return label_positions(rows, "graph_id", texts(summary, "graph_id"))


def _accesses_outside_lifetimes(shard: ShardReader) -> Iterator[str]:
    summary, accesses = shard.read(GRAPH_MEMORY), shard.read(BUFFER_ACCESSES, BUFFER_ACCESSES.key)
    buffers = shard.read(BUFFERS, ["buffer_id", "allocate_command", "deallocate_command"])
    first_row = offsets_of(numbers(summary, "num_buffers"))[_graph_of(accesses, summary)]
    row = first_row + numbers(accesses, "buffer_id") - numbers(buffers, "buffer_id")[first_row]
    start, end = (buffers[name].fill_null(2**31 - 1).to_numpy()[row] for name in buffers.column_names[1:])
    command = numbers(accesses, "command_id")
    for fault in first_faults(accesses, (command < start) | (command > end)):
        yield f"{fault['graph_id']}: command {fault['command_id']} touches buffer {fault['buffer_id']} outside its life"


def _wrong_peaks(shard: ShardReader) -> Iterator[str]:
    summary, commands = shard.read(GRAPH_MEMORY), shard.read(COMMANDS, ["graph_id", "live_bytes"])
    highest = np.zeros(summary.num_rows, np.int64)
    np.maximum.at(highest, _graph_of(commands, summary), numbers(commands, "live_bytes"))
    for fault in first_faults(summary, highest != numbers(summary, "peak_bytes")):
        yield f"{fault['graph_id']}: the peak of {fault['peak_bytes']} bytes is not the highest live_bytes"


def _peaks_above_reserved(shard: ShardReader) -> Iterator[str]:
    for row in shard.read(GRAPH_MEMORY, ["graph_id", "peak_bytes", "reserved_bytes"]).drop_null().to_pylist():
        if row["peak_bytes"] > row["reserved_bytes"]:
            yield (
                f"{row['graph_id']}: the peak of {row['peak_bytes']:,} bytes is too high, "
                f"since XLA reserves only {row['reserved_bytes']:,}"
            )


def implied_memory_tables(collection: str, shard: ShardReader) -> Iterator[Table]:
    summary = shard.read(GRAPH_MEMORY)
    if any(shard.num_rows(table) for table in MEMORY_TABLES):
        yield GRAPH_MEMORY
    if numbers(summary, "num_commands").any():
        yield COMMANDS
    if numbers(summary, "num_buffers").any():
        yield from (BUFFERS, BUFFER_ACCESSES)


MEMORY_CHECKS = (
    Check(BUFFER_ACCESSES, "within_lifetime", "Buffers are touched only while alive.", _accesses_outside_lifetimes),
    Check(GRAPH_MEMORY, "peak_is_highest", "The peak is the highest `live_bytes`.", _wrong_peaks),
)
WITHIN_RESERVED = Check(
    GRAPH_MEMORY,
    "peak_within_reserved",
    "A program's peak is at most what XLA reserves for it.",
    _peaks_above_reserved,
    blocking=False,
)
