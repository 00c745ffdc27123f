"""Deciding which values of a program share a buffer, in the way of XLA's buffer assignment.

A value is an array that one command writes. A place is a set of values that must lie in the same memory, such as the
successive states of a loop. A buffer is a run of values that occupy the same memory without a break.

XLA sets each output's place aside for the whole run, and lends it to temporaries while it is vacant. The other
temporaries go to a heap. A value can take over its operand only if both end up in one output's place or in the heap.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from heapq import heappop, heappush
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from graphlake.graph.lifetimes import Events, Programs
from graphlake.util.arrays import Ints, mask_of


class Takeover(NamedTuple):
    """A value that its command can write over one of its operands, if that is the operand's last use."""

    new: int
    old: int
    is_direct: bool
    """Whether the command takes the old value straight from the command that wrote it, and not through a view."""


@dataclass(frozen=True)
class Values:
    """What one program's commands compute, numbered in the order in which they are written."""

    num_commands: int
    written_by: Ints
    bytes: Ints
    memory_space: Ints
    reads: Events
    """Of values, not yet of buffers."""
    inputs: Ints
    outputs: Ints
    kept: Ints
    """The values that are never freed."""
    must_share: Sequence[tuple[int, int]]
    """Pairs of values that lie in one place."""
    takeovers: Sequence[Takeover]

    @cached_property
    def rooms(self) -> list[int]:
        """A number for each value's bytes and memory space. Only values that agree in both can take over each other."""
        size, space = (np.unique(each, return_inverse=True)[1] for each in (self.bytes, self.memory_space))
        rooms: list[int] = (space * len(size) + size).tolist()
        return rooms


def shared_buffers(values: Values) -> tuple[Programs, Ints]:
    """The program, and each value's buffer. That lives from the first write of any of its values to the last use."""
    last_use = values.written_by.copy()
    np.maximum.at(last_use, values.reads.buffer, values.reads.command)
    last_use[values.kept] = values.num_commands
    firsts, buffer_of = np.unique(_first_in_buffer(values, last_use), return_inverse=True)
    size, end = values.bytes[firsts], last_use[firsts]
    np.maximum.at(size, buffer_of, values.bytes)
    np.maximum.at(end, buffer_of, last_use)
    freed = np.flatnonzero(end < values.num_commands)
    programs = Programs(
        command_offsets=np.array([0, values.num_commands]),
        buffer_offsets=np.array([0, len(firsts)]),
        bytes=size,
        memory_space=values.memory_space[firsts],
        is_input=mask_of(buffer_of[values.inputs], len(firsts)),
        is_output=mask_of(buffer_of[values.outputs], len(firsts)),
        allocations=Events(values.written_by[firsts], np.arange(len(firsts))),
        deallocations=Events(end[freed], freed),
        reads=Events(values.reads.command, buffer_of[values.reads.buffer]),
        writes=Events(values.written_by, buffer_of),
        resized_by=np.zeros(values.num_commands, np.int64),
        frees_after_use=True,
    )
    return programs, buffer_of


def _first_in_buffer(values: Values, last_use: Ints) -> Ints:
    """For each value, the first value of its buffer. That value stands for the buffer in what follows."""
    written_by, buffers = values.written_by.tolist(), _Groups(last_use)
    places = _places_of(values, last_use)
    for place in places:
        for earlier, later in pairwise(place):
            if buffers.last_use(earlier) >= written_by[later]:
                buffers.join(earlier, later)
    takeovers = [
        Takeover(new, buffers.first(old), is_direct)
        for new, old, is_direct in values.takeovers
        if buffers.first(new) == new and buffers.last_use(old) == written_by[new]
    ]
    loans = _Loans(values, buffers, takeovers)
    in_heap = loans.lend(places)
    for new, old in [*loans.takeovers, *_takeovers_in_heap(values, takeovers, in_heap)]:
        buffers.join(new, old)
    return np.fromiter(map(buffers.first, range(len(written_by))), np.int64)


def _places_of(values: Values, last_use: Ints) -> list[list[int]]:
    """The values of each place in order, and the places in the order of their first values."""
    groups = _Groups(last_use)
    for one, other in values.must_share:
        groups.join(one, other)
    places: defaultdict[int, list[int]] = defaultdict(list)
    for value in range(len(last_use)):
        places[groups.first(value)].append(value)
    return list(places.values())


def _takeovers_in_heap(
    values: Values, takeovers: list[Takeover], in_heap: list[list[int]]
) -> Iterator[tuple[int, int]]:
    """The heap knows only the simplest case: a direct use, between values that are each alone in their place."""
    may_take = {place[0] for place in in_heap if len(place) == 1}
    may_give, rooms = set(may_take), values.rooms
    for new, old, is_direct in takeovers:
        if is_direct and new in may_take and old in may_give and rooms[new] == rooms[old]:
            may_take.remove(new)
            may_give.remove(old)
            yield new, old


class _Loans:
    """Lends the places of the outputs to temporaries of their size, first come, first served.

    A place is vacant before each of its own buffers. That buffer is the owner of the vacancy, and stands for it.
    """

    def __init__(self, values: Values, buffers: "_Groups", takeovers: list[Takeover]) -> None:
        self._values, self._buffers = values, buffers
        self._written_by, self._rooms = values.written_by.tolist(), values.rooms
        self._overwritable: defaultdict[int, list[int]] = defaultdict(list)
        for new, old, _ in takeovers:
            self._overwritable[new].append(old)
        self._owner_after: dict[int, int] = {}
        """For each buffer that now has an output's place, the owner who needs that place next."""
        self._deaths: list[tuple[int, int]] = []
        """A priority queue of those buffers, by their last use."""
        self._vacant: defaultdict[int, list[int]] = defaultdict(list)
        """By room, a priority queue of the owners whose places are free now. They are negated: the latest is first."""
        self.takeovers: list[tuple[int, int]] = []
        """The buffers that take over another in an output's place, each with that other."""

    def lend(self, places: list[list[int]]) -> list[list[int]]:
        """Lend to each place of temporaries that fits. Returns the others, which go to the heap."""
        outputs, inputs = set(self._values.outputs.tolist()), set(self._values.inputs.tolist())
        temporaries = []
        for place in places:
            if not outputs.isdisjoint(place):
                self._vacate(place[0])
                for buffer, owner in pairwise(sorted(set(map(self._buffers.first, place)))):
                    self._occupy(buffer, owner)
            elif inputs.isdisjoint(place):
                temporaries.append(place)
        return [place for place in temporaries if not self._borrow(place[0], self._buffers.first(place[-1]))]

    def _borrow(self, first: int, last: int) -> bool:
        """Find a vacancy for a place, from its first buffer to its last. That of an operand is preferred."""
        while self._deaths and self._deaths[0][0] < self._written_by[first]:
            _, dead = heappop(self._deaths)
            if dead in self._owner_after:
                self._vacate(self._owner_after.pop(dead))
        for old in self._overwritable.get(first, ()):
            if old in self._owner_after and self._fits(last, self._owner_after[old]):
                self.takeovers.append((first, old))
                self._occupy(last, self._owner_after.pop(old))
                return True
        vacant = self._vacant.get(self._rooms[first])
        if vacant and self._fits(last, -vacant[0]):
            self._occupy(last, -heappop(vacant))
            return True
        return False

    def _fits(self, buffer: int, owner: int) -> bool:
        """Whether a buffer has the owner's size, and either dies before the owner comes or is taken over by it."""
        leaves = self._buffers.last_use(buffer) < self._written_by[owner] or buffer in self._overwritable.get(owner, ())
        return leaves and self._rooms[buffer] == self._rooms[owner]

    def _occupy(self, buffer: int, owner: int) -> None:
        last_use = self._buffers.last_use(buffer)
        if last_use < self._written_by[owner]:
            self._owner_after[buffer] = owner
            heappush(self._deaths, (last_use, buffer))
        else:
            self.takeovers.append((owner, buffer))

    def _vacate(self, owner: int) -> None:
        heappush(self._vacant[self._rooms[owner]], -owner)


class _Groups:
    """Disjoint sets of values, each known by its first."""

    def __init__(self, last_use: Ints) -> None:
        self._earlier = list(range(len(last_use)))
        self._last_use: list[int] = last_use.tolist()

    def first(self, value: int) -> int:
        while (earlier := self._earlier[value]) != value:
            self._earlier[value] = self._earlier[earlier]
            value = self._earlier[value]
        return value

    def last_use(self, value: int) -> int:
        """Of any value in its group."""
        return self._last_use[self.first(value)]

    def join(self, one: int, other: int) -> None:
        first, second = sorted((self.first(one), self.first(other)))
        self._earlier[second] = first
        self._last_use[first] = max(self._last_use[first], self._last_use[second])
