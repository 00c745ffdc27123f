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
    "The buffer's number, from 0, in order of allocation. A Kaldi matrix keeps its own number, from 1.",
    repetitive=False,
)
_node_id = partial(Column, "node_id", pa.int32(), nullable=True, repetitive=False)

COMMANDS = Table(
    "commands",
    "One row for each command, in the order of execution. A TPU graph has a command for each kept node. A "
    "program has one each time that an instruction runs, but none inside a fusion or a reducer.",
    key=("graph_id", "command_id"),
    columns=(
        GRAPH_ID,
        _COMMAND_ID,
        _node_id("The node that the command computes; null for Kaldi."),
        Column("operation", pa.string(), "The HLO operation's name, or Kaldi's command type, such as `kPropagate`."),
        Column(
            "component", pa.string(), "The Kaldi component that the command runs; null if it runs none.", nullable=True
        ),
        Column(
            "allocated_bytes",
            pa.int64(),
            "The bytes that the command allocates in main memory; null if unknown.",
            nullable=True,
        ),
        Column(
            "lifetime",
            pa.int32(),
            "The number of commands until all that this command allocates is freed, or until the graph ends. It "
            "is 0 if the command allocates nothing.",
        ),
        Column(
            "live_bytes",
            pa.int64(),
            "The bytes of main memory in use while the command runs. Buffers of unknown size are left out.",
            repetitive=False,
        ),
        Column(
            "depth", pa.int32(), "The length in edges of the longest chain of dependencies that leads to the command."
        ),
    ),
)

BUFFERS = Table(
    "buffers",
    "One row for each buffer, which is the memory of one array or Kaldi matrix. In a TPU graph, each kept "
    "node has one unless it only aliases its operands. In a program, instructions may reuse a buffer one "
    "after the other.",
    key=("graph_id", "buffer_id"),
    columns=(
        GRAPH_ID,
        _BUFFER_ID,
        _node_id(
            "The node whose value the buffer holds; null for Kaldi. If a program reuses the buffer, this is the "
            "node that is blamed for it at the peak."
        ),
        Column(
            "bytes",
            pa.int64(),
            "The buffer's size in bytes; null if unknown. In a compiled program it includes padding.",
            nullable=True,
        ),
        Column(
            "allocate_command",
            pa.int32(),
            "The `command_id` that first allocates the buffer; null for a Kaldi matrix that is never used.",
            nullable=True,
            repetitive=False,
        ),
        Column(
            "deallocate_command",
            pa.int32(),
            "The `command_id` that last frees the buffer; null if it is never freed.",
            nullable=True,
            repetitive=False,
        ),
        Column("is_input", pa.bool_(), "Whether the buffer holds an input of the graph."),
        Column("is_output", pa.bool_(), "Whether the buffer holds an output of the graph."),
        Column(
            "shape",
            pa.string(),
            "The shape of the buffer's array, as XLA would print it; null in a TPU graph.",
            nullable=True,
        ),
        Column(
            "memory_space",
            pa.int64(),
            "XLA's number for the memory that holds the buffer: 0 is the device's main memory, 1 a TPU's VMEM, "
            "and 5 the host's memory. Only 0 counts for the peak. Null if an earlier release wrote the row and "
            "its source has not been read since.",
            nullable=True,
        ),
        Column("unpadded_bytes", pa.int64(), "The size in bytes without padding; null if unknown.", nullable=True),
        Column(
            "role",
            pa.string(),
            "What the buffer is for: `activation`, `output`, `input`, or an input's own role such as "
            "`state.params`. An output that reuses a donated argument has that argument's role. Null if an "
            "earlier release wrote the row and its source has not been read since.",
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
        Column("num_commands", pa.int32(), "The number of the graph's commands."),
        Column("num_buffers", pa.int32(), "The number of the graph's buffers."),
        Column(
            "num_unsized_buffers", pa.int32(), "The number of buffers whose size is unknown. The peak leaves them out."
        ),
        Column(
            "peak_bytes",
            pa.int64(),
            "The highest `live_bytes` among the graph's commands. For a compiled program, it covers one device's "
            "main memory, with padding and without constants.",
            repetitive=False,
        ),
        Column(
            "peak_command",
            pa.int32(),
            "The first `command_id` at which the peak is reached; null if the graph has no commands.",
            nullable=True,
        ),
        Column("peak_node_id", pa.int32(), "The `node_id` of the command at the peak.", nullable=True),
        Column(
            "kind",
            pa.string(),
            "`scheduled` if the peak follows the compiler's own order and reuse of buffers, as for compiled "
            "programs and Kaldi. Otherwise `estimate`, and the real peak may be higher or lower.",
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
