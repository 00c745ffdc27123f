"""What one graph holds at its peak, read back from the memory tables, whichever format wrote them."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from graphlake.graph.lifetimes import MAIN_MEMORY
from graphlake.hlo.memory import SIZE_FEATURES, value_shape
from graphlake.hlo.tables import NODES
from graphlake.ir.buffers import (
    BUFFER_ACCESSES,
    BUFFERS,
    COMMANDS,
    GRAPH_MEMORY,
    MEMORY_TABLES,
    MemoryKind,
    plain_roles,
)
from graphlake.ir.shard_graphs import rows_of
from graphlake.ir.tables import GRAPHS, INSTRUCTIONS
from graphlake.lake.parquet import ShardReader
from graphlake.reader.found import Question
from graphlake.reader.programs import labels_of
from graphlake.tables.blame import NO_MODULE, Grouping
from graphlake.util.columns import label_positions, numbers

PEAK_QUESTION = Question(
    "TPU graph, program or Kaldi computation", [GRAPHS, GRAPH_MEMORY], [*MEMORY_TABLES, NODES, INSTRUCTIONS]
)

_Row = dict[str, Any]
_NO_COMMAND = 2**31 - 1


@dataclass(frozen=True)
class Culprit:
    """An instruction, or one of Kaldi's commands."""

    node_id: int | None
    name: str | None
    operation: str
    component: str | None = None
    op_name: str | None = None
    source: str | None = None
    """`file:line`."""
    module: str | None = None


@dataclass(frozen=True)
class HeldBuffer:
    """A buffer in main memory that is alive at the peak."""

    buffer_id: int
    bytes: int | None
    unpadded_bytes: int | None
    shape: str | None
    is_input: bool
    is_output: bool
    role: str
    culprit: Culprit

    def label(self, by: Grouping) -> str:
        """Name what the buffer counts for. One without a source line counts for its component, or its operation."""
        culprit = self.culprit
        if by == "line":
            return culprit.source or culprit.component or culprit.operation
        return self.role if by == "role" else culprit.module or culprit.component or NO_MODULE

    @property
    def padding_bytes(self) -> int:
        return 0 if self.bytes is None or self.unpadded_bytes is None else self.bytes - self.unpadded_bytes


@dataclass(frozen=True)
class Share:
    """The buffers of one source line, module or role."""

    label: str
    bytes: int
    num_buffers: int


@dataclass(frozen=True)
class SpacePeak:
    """The most bytes that are alive at once in a memory space other than main memory."""

    memory_space: int
    peak_bytes: int


@dataclass(frozen=True)
class Peak:
    """A graph's row of `graph_memory`, and what holds its peak."""

    kind: MemoryKind
    peak_bytes: int
    peak_command: int | None
    num_commands: int
    num_unsized_buffers: int
    constant_bytes: int | None
    num_devices: int | None
    reserved_bytes: int | None
    other_spaces: list[SpacePeak]
    running: Culprit | None
    """What the peak command runs."""
    buffers: list[HeldBuffer]
    """These and the totals are sorted, largest first."""
    totals: list[Share]

    @property
    def is_known(self) -> bool:
        return is_peak_known(self.peak_bytes, self.num_unsized_buffers)

    @cached_property
    def held_bytes(self) -> int:
        """The sum of its buffers. In a Kaldi computation, that can be more than the peak."""
        return sum(buffer.bytes or 0 for buffer in self.buffers)

    @property
    def padding_bytes(self) -> int:
        """The part of the peak that is padding."""
        return sum(buffer.padding_bytes for buffer in self.buffers)


def is_peak_known(peak_bytes: int, num_unsized_buffers: int) -> bool:
    """A peak counts only buffers of known size. If those add up to nothing, it says nothing of the others."""
    return bool(peak_bytes or not num_unsized_buffers)


def peak_in(reader: ShardReader, graph_id: str, by: Grouping = "line") -> Peak:
    """Read what one of a shard's graphs holds at its peak."""
    return _StoredMemory(reader, graph_id).peak(by)


class _StoredMemory:
    """One graph's rows of the memory tables."""

    def __init__(self, reader: ShardReader, graph_id: str) -> None:
        self._reader, self._graph_id = reader, graph_id
        [self._summary] = rows_of(reader, GRAPH_MEMORY, graph_id).to_pylist()
        self._commands = rows_of(reader, COMMANDS, graph_id, ["node_id", "operation", "component"])
        self._buffers = buffers = rows_of(reader, BUFFERS, graph_id)
        self._spaces = buffers["memory_space"].fill_null(MAIN_MEMORY).to_numpy()
        self._starts, self._ends = (
            buffers[name].fill_null(_NO_COMMAND).to_numpy() for name in ("allocate_command", "deallocate_command")
        )
        self._labels = labels_of(reader, graph_id)

    def peak(self, by: Grouping) -> Peak:
        summary, command = self._summary, self._summary["peak_command"]
        buffers = [] if command is None else self._held_at(command)
        return Peak(
            summary["kind"],
            summary["peak_bytes"],
            command,
            summary["num_commands"],
            summary["num_unsized_buffers"],
            constant_bytes=summary["constant_bytes"],
            num_devices=summary["num_devices"],
            reserved_bytes=summary["reserved_bytes"],
            other_spaces=[self._peak_in(space) for space in np.setdiff1d(self._spaces, [MAIN_MEMORY]).tolist()],
            running=None if command is None else self._culprit(summary["peak_node_id"], command),
            buffers=sorted(buffers, key=lambda buffer: -(buffer.bytes or 0)),
            totals=totals_of(buffers, by),
        )

    def _peak_in(self, space: int) -> SpacePeak:
        is_inside, num_commands = self._spaces == space, self._summary["num_commands"]
        sizes = self._buffers["bytes"].fill_null(0).to_numpy()[is_inside]
        change = np.zeros(num_commands + 2, np.int64)
        np.add.at(change, self._starts[is_inside], sizes)
        np.subtract.at(change, self._ends[is_inside].clip(max=num_commands) + 1, sizes)
        return SpacePeak(space, int(change.cumsum().max()))

    def _held_at(self, command: int) -> list[HeldBuffer]:
        is_held = (self._spaces == MAIN_MEMORY) & (self._starts <= command) & (command <= self._ends)
        held = self._buffers.filter(is_held)
        rows: list[_Row] = held.to_pylist()
        # The rows of an earlier release have no roles.
        roles = plain_roles(numbers(held, "is_input"), numbers(held, "is_output")).to_pylist()
        # A buffer that names no node is blamed on a command that writes it.
        writer_of = self._writers_near(command) if self._buffers["node_id"].null_count else {}
        return [
            HeldBuffer(
                row["buffer_id"],
                row["bytes"],
                row["unpadded_bytes"],
                shape,
                row["is_input"],
                row["is_output"],
                row["role"] or role,
                self._culprit(row["node_id"], writer_of.get(row["buffer_id"]) or row["allocate_command"]),
            )
            for row, shape, role in zip(rows, self._shapes(rows), roles, strict=True)
        ]

    def _writers_near(self, peak: int) -> dict[int, int]:
        """By buffer, the last command to write it by the peak, or else the next. Those of components go first."""
        accesses = rows_of(self._reader, BUFFER_ACCESSES, self._graph_id)
        writes = accesses.filter(label_positions(accesses, "access", ["read"]) < 0)
        buffer, command = numbers(writes, "buffer_id"), numbers(writes, "command_id")
        has_no_component = self._commands["component"].is_null().to_numpy()[command]
        best_last = np.lexsort((abs(command - peak), command > peak, has_no_component))[::-1]
        return dict(zip(buffer[best_last].tolist(), command[best_last].tolist(), strict=True))

    def _shapes(self, buffers: list[_Row]) -> list[str | None]:
        """A buffer without a shape of its own has that of its node's label or features."""
        if self._labels:
            return [row["shape"] or self._labels[row["node_id"]].shape for row in buffers]
        nodes = rows_of(self._reader, NODES, self._graph_id, SIZE_FEATURES)
        if not nodes.num_rows:
            return [row["shape"] for row in buffers]
        features = nodes.take(pa.array([row["node_id"] for row in buffers], pa.int32())).to_pylist()
        return [
            None if row["bytes"] is None else value_shape(each) for row, each in zip(buffers, features, strict=True)
        ]

    def _culprit(self, node: int | None, command: int) -> Culprit:
        if self._labels and node is not None:
            label = self._labels[node]
            return Culprit(
                node, label.name, label.operation, op_name=label.op_name, source=label.source, module=label.module
            )
        return Culprit(node, None, *(self._commands[name][command].as_py() for name in ("operation", "component")))


def totals_of(buffers: list[HeldBuffer], by: Grouping) -> list[Share]:
    """Add buffers up by source line, module or role, largest first."""
    sizes = defaultdict(list)
    for buffer in buffers:
        sizes[buffer.label(by)].append(buffer.bytes or 0)
    return sorted((Share(label, sum(each), len(each)) for label, each in sizes.items()), key=lambda share: -share.bytes)
