"""One HLO module, with its instructions numbered."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from graphlake.graph.adjacency import Adjacency
from graphlake.util.arrays import Ints, Mask, mask_of
from graphlake.xla.schema import Message, distinct


@dataclass(frozen=True)
class Module:
    """Nodes and computations are numbered by their position in the file. Each comes after all that it uses."""

    proto: Message
    instructions: list[Message]
    opcodes: list[str]
    offsets: Ints
    """Computation c has the nodes from `offsets[c]` up to `offsets[c + 1]`."""
    roots: Ints
    entry: int
    operands: Adjacency
    """In order, and with repeats."""
    controls: Adjacency
    """To each node's control predecessors."""
    calls: Adjacency
    """From each node to the computations that it calls, in order. A `while` has its body first."""
    schedule: Mapping[int, list[int]]
    """By computation, all its nodes in the order in which they run. Empty for a module that is not scheduled."""
    configurable: Ints | None = None
    """The nodes whose layouts are tuned, where the file lists them."""
    buffer_assignment: Message | None = None
    """The memory that XLA reserves for the module, where the file has that beside it."""
    stated_devices: int | None = None
    """The partitions times the replicas, where the module comes from a text that says so. A proto does not."""

    @property
    def num_nodes(self) -> int:
        return len(self.opcodes)

    @cached_property
    def computation_of(self) -> Ints:
        return np.repeat(np.arange(len(self.roots)), np.diff(self.offsets))

    @cached_property
    def distinct_shapes(self) -> tuple[list[Message], Ints]:
        """One of each, and which of those each node has."""
        return distinct(self.each("shape"))

    @cached_property
    def distinct_metadata(self) -> tuple[list[Message], Ints]:
        """One of each `metadata` message, and which of those each node has."""
        return distinct(self.each("metadata"))

    @cached_property
    def distinct_opcodes(self) -> tuple[list[str], Ints]:
        """One of each opcode, and which of those each node has."""
        number_of = {opcode: number for number, opcode in enumerate(dict.fromkeys(self.opcodes))}
        return list(number_of), np.fromiter(map(number_of.__getitem__, self.opcodes), np.int32, self.num_nodes)

    @cached_property
    def is_fused(self) -> Mask:
        """Which nodes are inside a fusion."""
        fused = self.calls.targets[self.nodes_with(["fusion"])[self.calls.sources]]
        return mask_of(fused, len(self.roots))[self.computation_of]

    def nodes_in(self, computation: int) -> range:
        return range(self.offsets[computation], self.offsets[computation + 1])

    def operands_of(self, node: int) -> list[int]:
        return self.operands.targets_of(node)

    def operand_shapes(self, node: int) -> list[Message]:
        return [self.instructions[operand].shape for operand in self.operands_of(node)]

    def called_by(self, node: int) -> list[int]:
        return self.calls.targets_of(node)

    def results_of(self, computation: int) -> list[int]:
        """Return the nodes that a computation hands out: the elements of a root that is a tuple, or else the root."""
        root = int(self.roots[computation])
        return self.operands_of(root) if self.opcodes[root] == "tuple" else [root]

    def each(self, field: str) -> Iterator[Message]:
        """A message field of every node. Asking an instruction for one that it lacks costs memory that stays."""
        absent = getattr(type(self.instructions[0])(), field)
        return (getattr(node, field) if node.HasField(field) else absent for node in self.instructions)

    def nodes_with(self, opcodes: Collection[str]) -> Mask:
        present, opcode_of = self.distinct_opcodes
        is_wanted: Mask = np.array([opcode in opcodes for opcode in present])[opcode_of]
        return is_wanted
