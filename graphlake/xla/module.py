"""One HLO module, validated. Parsing proves nothing: a proto that was cut between two fields parses too."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from graphlake.errors import BadFileError
from graphlake.graph.adjacency import Adjacency
from graphlake.util.arrays import Ints, Mask, mask_of, offsets_of
from graphlake.xla.limits import MAX_INSTRUCTIONS, MAX_USES
from graphlake.xla.schema import Message, distinct

# Newer releases put the computation's id above these bits, and may leave it out where they name an operand.
_LOCAL_ID = (1 << 32) - 1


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
        return np.array([opcode in opcodes for opcode in self.opcodes], bool)


def module_of(proto: Message) -> Module:
    """Raises BadFileError."""
    computations = list(proto.computations)
    offsets = offsets_of(np.array([len(computation.instructions) for computation in computations], np.int64))
    if offsets[-1] > MAX_INSTRUCTIONS:
        raise BadFileError(f"it has {offsets[-1]:,} instructions, past the limit of {MAX_INSTRUCTIONS:,}")
    linker = _Linker()
    for computation in computations:
        linker.add(computation)
    entry = linker.number_of.get(proto.entry_id)
    if entry is None or proto.entry_name not in ("", computations[entry].name):
        raise BadFileError(f"it is damaged or cut short: its entry computation {proto.entry_name!r} is missing")
    return Module(
        proto,
        linker.instructions,
        linker.opcodes,
        offsets,
        np.array(linker.roots),
        entry,
        linker.operands.adjacency(),
        linker.controls.adjacency(),
        linker.calls.adjacency(),
        linker.schedule_of(proto.schedule),
    )


class _Uses:
    def __init__(self, noun: str, id_mask: int) -> None:
        self._noun, self._id_mask = noun, id_mask
        self._ends: list[int] = [0]
        self._targets: list[int] = []

    def add(self, user: Message, ids: list[int], known: Mapping[int, int]) -> None:
        if len(self._targets) + len(ids) > MAX_USES:
            raise BadFileError(f"it names over {MAX_USES:,} {self._noun}s, which is the limit")
        for each in ids:
            if (target := known.get(each & self._id_mask)) is None:
                raise BadFileError(f"it is damaged: nothing before {user.name!r} is its {self._noun} {each}")
            self._targets.append(target)
        self._ends.append(len(self._targets))

    def adjacency(self) -> Adjacency:
        return Adjacency(np.array(self._ends, np.int64), np.array(self._targets, np.int64))

    def of(self, node: int) -> list[int]:
        return self._targets[self._ends[node] : self._ends[node + 1]]


class _Linker:
    """Turns ids into positions. Like XLA, it knows only what came before, and that rules out a cycle."""

    def __init__(self) -> None:
        self.instructions: list[Message] = []
        self.opcodes: list[str] = []
        self.roots: list[int] = []
        self.number_of: dict[int, int] = {}
        self._nodes_by_id: list[dict[int, int]] = []
        self.operands, self.controls = _Uses("operand", _LOCAL_ID), _Uses("control predecessor", _LOCAL_ID)
        self.calls = _Uses("called computation", -1)

    def add(self, computation: Message) -> None:
        node_of: dict[int, int] = {}
        for node, instruction in enumerate(computation.instructions, len(self.instructions)):
            self.operands.add(instruction, instruction.operand_ids, node_of)
            self.controls.add(instruction, instruction.control_ids, node_of)
            self.calls.add(instruction, instruction.called_ids, self.number_of)
            if node_of.setdefault(instruction.id & _LOCAL_ID, node) != node:
                raise BadFileError(f"it is damaged: {instruction.name!r} has the id of an earlier instruction")
            if not (opcode := instruction.opcode):
                raise BadFileError(f"it is damaged: {instruction.name!r} has no opcode")
            self.instructions.append(instruction)
            self.opcodes.append(opcode)
        if (root := node_of.get(computation.root_id & _LOCAL_ID)) is None:
            raise BadFileError(f"it is damaged: the root of the computation {computation.name!r} is missing")
        if self.number_of.setdefault(computation.id, len(self.roots)) != len(self.roots):
            raise BadFileError(f"it is damaged: the computation {computation.name!r} has the id of an earlier one")
        self.roots.append(root)
        self._nodes_by_id.append(node_of)

    def schedule_of(self, schedule: Message) -> dict[int, list[int]]:
        sequences = {}
        for entry in schedule.entries:
            if (number := self.number_of.get(entry.computation_id)) is None:
                raise BadFileError(f"it is damaged: its schedule names an unknown computation {entry.computation_id}")
            sequences[number] = self._sequence(self._nodes_by_id[number], entry.sequence.instruction_ids)
        return sequences

    def _sequence(self, node_of: Mapping[int, int], ids: Iterable[int]) -> list[int]:
        nodes = [node_of.get(each & _LOCAL_ID, -1) for each in ids]
        if sorted(nodes) != list(node_of.values()):
            raise BadFileError("it is damaged: its schedule does not list each instruction of a computation once")
        done: set[int] = set()
        for node in nodes:
            if not done.issuperset(self.operands.of(node)):
                raise BadFileError(f"it is damaged: {self.instructions[node].name!r} is scheduled before an operand")
            done.add(node)
        return nodes
