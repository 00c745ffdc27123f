"""Giving the values of dataflow graphs their buffers, each of which is freed after its last use."""

from dataclasses import dataclass

import numpy as np

from graphlake.graph.adjacency import Adjacency
from graphlake.graph.lifetimes import MAIN_MEMORY, Events, Programs
from graphlake.util.arrays import Ints, Mask, offsets_of
from graphlake.util.kernel import graph_kernel

_NO_BUFFER = -1


@dataclass(frozen=True)
class Dataflow:
    """The commands of several graphs, and the values that they compute. Both are numbered through, in running order."""

    command_offsets: Ints
    """Where each graph's commands start, and then where the last one's end."""
    written_by: Ints
    """The command that computes each value."""
    reads: Events
    """The values that commands take."""
    bases: Adjacency
    """From each view to the earlier values that it lies in."""
    bytes: Ints
    is_view: Mask
    """Whether a value lies in the buffers of its bases, and has none of its own."""
    is_input: Mask
    is_output: Mask
    is_held: Mask
    """Whether a value is never freed, although it may be no output."""


def programs_of(flow: Dataflow) -> Programs:
    """Give each value that is no view a buffer, in time linear in the values and their uses.

    A view of several values keeps them all alive, but its consumers are not listed as their readers:
    that would take bases times consumers entries.
    """
    num_commands = int(flow.command_offsets[-1])
    owners = np.flatnonzero(~flow.is_view)
    buffers = np.arange(len(owners))
    buffer_of = np.full(len(flow.bytes), _NO_BUFFER)
    buffer_of[owners] = buffers
    # What is held is used after the last command, and an output later still, so that its buffer can be told apart.
    held, returned = num_commands, num_commands + 1
    last_use = np.select([flow.is_output, flow.is_held], [returned, held], flow.written_by)
    np.maximum.at(last_use, flow.reads.buffer, flow.reads.command)
    _follow_views(flow.bases.offsets, flow.bases.targets, buffer_of, last_use)

    end, read = last_use[owners], buffer_of[flow.reads.buffer]
    is_freed, writes = end < held, Events(flow.written_by[owners], buffers)
    return Programs(
        command_offsets=flow.command_offsets,
        buffer_offsets=offsets_of(~flow.is_view)[np.searchsorted(flow.written_by, flow.command_offsets)],
        bytes=flow.bytes[owners],
        memory_space=np.full(len(owners), MAIN_MEMORY),
        is_input=flow.is_input[owners],
        is_output=end == returned,
        allocations=writes,
        deallocations=Events(end[is_freed], buffers[is_freed]),
        reads=Events(flow.reads.command[read != _NO_BUFFER], read[read != _NO_BUFFER]),
        writes=writes,
        resized_by=np.zeros(num_commands, np.int64),
        frees_after_use=True,
    )


@graph_kernel
def _follow_views(offsets: Ints, bases: Ints, buffer_of: Ints, last_use: Ints) -> None:
    """Hand buffers forward to the views that have one base, and last uses back through all views."""
    for value in range(len(buffer_of)):
        if offsets[value + 1] - offsets[value] == 1:
            buffer_of[value] = buffer_of[bases[offsets[value]]]
    for value in range(len(buffer_of) - 1, -1, -1):
        for edge in range(offsets[value], offsets[value + 1]):
            last_use[bases[edge]] = max(last_use[bases[edge]], last_use[value])
