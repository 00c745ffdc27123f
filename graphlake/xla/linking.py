"""Turning the ids in a module's proto into positions, and checking them.

Parsing proves nothing: a proto that was cut between two fields parses too. As in XLA, an id can name only what came
before, and that rules out a cycle.
"""

import sys
from array import array
from collections.abc import Iterable

import numpy as np

from graphlake.errors import BadFileError
from graphlake.graph.adjacency import Adjacency
from graphlake.util.arrays import Ints, Mask, offsets_of
from graphlake.xla.limits import MAX_USES
from graphlake.xla.module import Module
from graphlake.xla.schema import Message

# Newer releases put the computation's id above these bits, and may leave it out where they name an operand.
_LOCAL_ID = (1 << 32) - 1
_MISSING = -1


def module_of(proto: Message) -> Module:
    """Link a parsed module. Raises BadFileError if it is damaged or past a limit."""
    computations = list(proto.computations)
    offsets = offsets_of(np.array([len(computation.instructions) for computation in computations], np.int64))
    linker = _Linker(computations, offsets)
    instructions = linker.instructions
    operands = linker.nodes_named("operand", (each.operand_ids for each in instructions))
    controls = linker.nodes_named("control predecessor", (each.control_ids for each in instructions))
    calls = linker.computations_named(each.called_ids for each in instructions)
    opcodes = [sys.intern(instruction.opcode) for instruction in instructions]
    if "" in opcodes:
        raise BadFileError(f"it is damaged: {instructions[opcodes.index('')].name!r} has no opcode")
    roots, entry = linker.roots(), linker.number_of.get(proto.entry_id)
    if entry is None or proto.entry_name not in ("", computations[entry].name):
        raise BadFileError(f"it is damaged or cut short: its entry computation {proto.entry_name!r} is missing")
    schedule = linker.schedule_of(proto.schedule, operands)
    return Module(proto, instructions, opcodes, offsets, roots, entry, operands, controls, calls, schedule)


class _Linker:
    """Looks up the ids of a module's instructions and computations. Making one checks that no id repeats."""

    def __init__(self, computations: list[Message], offsets: Ints) -> None:
        self._computations, self._offsets = computations, offsets
        self.instructions = [instruction for computation in computations for instruction in computation.instructions]
        self._computation_of = np.repeat(np.arange(len(computations)), np.diff(offsets))
        self.number_of: dict[int, int] = {}
        """Each computation's position, by its id."""
        for number, computation in enumerate(computations):
            if self.number_of.setdefault(computation.id, number) != number:
                raise BadFileError(f"it is damaged: the computation {computation.name!r} has the id of an earlier one")
        keys = _keys(self._computation_of, np.array([instruction.id for instruction in self.instructions], np.int64))
        self._nodes_by_key = np.argsort(keys, kind="stable")
        self._sorted_keys = keys[self._nodes_by_key]
        if len(repeats := self._nodes_by_key[1:][np.diff(self._sorted_keys) == 0]):
            name = self.instructions[repeats.min()].name
            raise BadFileError(f"it is damaged: {name!r} has the id of an earlier instruction")

    def nodes_named(self, noun: str, ids_by_node: Iterable[Message]) -> Adjacency:
        """Link each node to the earlier nodes of its computation that it names."""
        named = _listed(noun, ids_by_node)
        if not len(named.targets):
            return named
        nodes = self._nodes_with(self._computation_of[named.sources], named.targets)
        self._refuse_unknown(noun, named, (nodes == _MISSING) | (nodes >= named.sources))
        return Adjacency(named.offsets, nodes)

    def computations_named(self, ids_by_node: Iterable[Message]) -> Adjacency:
        """Link each node to the computations that it names, which come before its own."""
        named = _listed("called computation", ids_by_node)
        numbers = np.array([self.number_of.get(each, _MISSING) for each in named.targets.tolist()], np.int64)
        is_unknown = (numbers == _MISSING) | (numbers >= self._computation_of[named.sources])
        self._refuse_unknown("called computation", named, is_unknown)
        return Adjacency(named.offsets, numbers)

    def roots(self) -> Ints:
        """Return the node that is each computation's root."""
        ids = np.array([computation.root_id for computation in self._computations], np.int64)
        roots = self._nodes_with(np.arange(len(ids)), ids)
        if (is_missing := roots == _MISSING).any():
            name = self._computations[is_missing.argmax()].name
            raise BadFileError(f"it is damaged: the root of the computation {name!r} is missing")
        return roots

    def schedule_of(self, schedule: Message, operands: Adjacency) -> dict[int, list[int]]:
        """Return the nodes of each scheduled computation in the order in which they run."""
        sequences, turn = {}, np.zeros(len(self.instructions), np.int64)
        for entry in schedule.entries:
            if (number := self.number_of.get(entry.computation_id)) is None:
                raise BadFileError(f"it is damaged: its schedule names an unknown computation {entry.computation_id}")
            ids = np.array(entry.sequence.instruction_ids[:], np.int64)
            nodes = self._nodes_with(np.full(len(ids), number), ids)
            if not np.array_equal(np.sort(nodes), np.arange(self._offsets[number], self._offsets[number + 1])):
                raise BadFileError("it is damaged: its schedule does not list each instruction of a computation once")
            sequences[number], turn[nodes] = nodes.tolist(), np.arange(len(nodes))
        if (is_early := turn[operands.sources] < turn[operands.targets]).any():
            name = self.instructions[operands.sources[is_early.argmax()]].name
            raise BadFileError(f"it is damaged: {name!r} is scheduled before an operand")
        return sequences

    def _nodes_with(self, computations: Ints, ids: Ints) -> Ints:
        """Return the node that has each id in the given computation, or _MISSING."""
        if not self.instructions:
            return np.full(len(ids), _MISSING)
        keys = _keys(computations, ids)
        places = np.minimum(np.searchsorted(self._sorted_keys, keys), len(self._sorted_keys) - 1)
        return np.where(self._sorted_keys[places] == keys, self._nodes_by_key[places], _MISSING)

    def _refuse_unknown(self, noun: str, named: Adjacency, is_unknown: Mask) -> None:
        if is_unknown.any():
            first = is_unknown.argmax()
            user = self.instructions[named.sources[first]].name
            raise BadFileError(f"it is damaged: nothing before {user!r} is its {noun} {named.targets[first]}")


def _keys(computations: Ints, ids: Ints) -> Ints:
    """Make one number of each computation's position and an id within it."""
    keys: Ints = (computations << 32) | (ids & _LOCAL_ID)
    return keys


def _listed(noun: str, ids_by_node: Iterable[Message]) -> Adjacency:
    """Gather the ids that each node names, as they are."""
    ids, ends, count = array("q"), array("q", [0]), 0
    for of_node in ids_by_node:
        if of_node:
            if (count := count + len(of_node)) > MAX_USES:
                raise BadFileError(f"it names over {MAX_USES:,} {noun}s, which is the limit")
            ids.fromlist(of_node[:])
        ends.append(count)
    return Adjacency(np.asarray(ends), np.asarray(ids))
