"""The rows of the four memory tables, whichever source the analysis is of."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from graphlake.arrays import Ints
from graphlake.errors import BadFileError
from graphlake.graph.depth import command_depths
from graphlake.graph.lifetimes import NEVER, UNKNOWN_BYTES, Access, Memory
from graphlake.lake.columns import labels
from graphlake.lake.parquet import ShardWriter
from graphlake.lake.schema import Table
from graphlake.nnet3.accesses import memory_of
from graphlake.nnet3.computation import COMPONENT_OPS, Entry
from graphlake.nnet3.network import Network
from graphlake.tables.memory import ACCESSES, NNET3_MEMORY_TABLES


@dataclass(frozen=True)
class MemoryRows:
    graph_ids: Sequence[str]
    memory: Memory
    node_id: pa.Array
    """This and the next three have an entry for each command."""
    operation: pa.Array
    component: pa.Array
    depth: Ints
    first_buffer: int = 0
    """The buffers before this one are placeholders, and get no row."""

    def write(self, output: ShardWriter, tables: Sequence[Table]) -> None:
        """`tables` are in the order of MEMORY_TABLES."""
        for table, columns in zip(tables, self._columns(), strict=True):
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
        allocate_command = _nulling(NEVER, memory.allocate_command[listed])
        yield {
            "graph_id": labels(self.graph_ids, graph_of_buffer[listed]),
            "buffer_id": buffer_id[listed],
            "node_id": self.node_id.take(allocate_command),
            "bytes": _nulling(UNKNOWN_BYTES, programs.bytes[listed]),
            "allocate_command": command_id.take(allocate_command),
            "deallocate_command": command_id.take(_nulling(NEVER, memory.deallocate_command[listed])),
            "is_input": programs.is_input[listed],
            "is_output": programs.is_output[listed],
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
        }


def write_computation(output: ShardWriter, graph_id: str, network: Network, entry: Entry) -> None:
    """Analyse one of Kaldi's computations into the tables that carry it to the memory stage."""
    memory, commands = memory_of(entry, network), entry.computation.commands
    if problems := memory.problems():
        raise BadFileError(problems[0])
    components = [network.components[args[0]].name if op in COMPONENT_OPS else None for op, _, args in commands]
    rows = MemoryRows(
        [graph_id],
        memory,
        node_id=pa.nulls(len(commands), pa.int32()),
        operation=pa.array([command.op.kaldi_name for command in commands], pa.string()),
        component=pa.array(components, pa.string()),
        depth=command_depths(memory),
        first_buffer=1,
    )
    rows.write(output, NNET3_MEMORY_TABLES)


def _nulling(sentinel: int, values: Ints) -> pa.Array:
    return pa.array(values, mask=values == sentinel)
