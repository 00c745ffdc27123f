"""Turning layout configs into the number of the layout that each slot takes."""

from dataclasses import dataclass

import numpy as np

from graphlake.arrays import Floats, Ints
from graphlake.errors import BadFileError
from graphlake.kernel import kernel
from graphlake.tpugraphs.graph_file import bad_value
from graphlake.tpugraphs.limits import MAX_CHOICES, MAX_CHOICES_PER_SLOT

# A layout's 18 floats are compared as nine words. An entry is those words, then these three fields.
_WORDS = 9
_SLOT, _CHOICE, _COUNT = 9, 10, 11
_EMPTY = -1
_DONE, _FULL, _NEGATIVE_ZERO, _BAD_VALUE = range(4)


@dataclass(frozen=True)
class Choices:
    """One row for each distinct layout of each slot, by slot and then by choice."""

    slot: Ints
    choice: Ints
    count: Ints
    """How many configs take it."""
    layouts: Ints
    """int8, (rows, 18)."""


class ChoiceEncoder:
    """Numbers each slot's layouts in order of first appearance, over any number of chunks."""

    def __init__(self, num_slots: int) -> None:
        self._configs_seen = 0
        self._per_slot = np.zeros(num_slots, np.int64)
        self._entries = np.zeros((0, _COUNT + 1), np.int64)
        self._grow(1 << (8 * num_slots + 8).bit_length())

    def encode(self, chunk: Floats, out: Ints) -> None:
        """From float32 (configs, slots, 18) into uint16 (configs, slots), both contiguous."""
        position, status = 0, _FULL
        while status != _DONE:
            values = chunk.reshape(-1, 2 * _WORDS)
            values.flags.writeable = False  # So that the kernel is compiled for one type only.
            position, status = _encode(
                values, values.view(np.int64), position, self._index, self._entries, self._per_slot, out.reshape(-1)
            )
            if status == _FULL:
                self._grow(2 * len(self._entries))
            elif status == _NEGATIVE_ZERO:
                chunk = chunk + np.float32(0)  # −0 + 0 is 0.
            elif status == _BAD_VALUE:
                raise self._bad_value(values[position], position)
        self._configs_seen += len(chunk)
        if self._per_slot.max(initial=0) > MAX_CHOICES_PER_SLOT:
            slot = self._per_slot.argmax()
            raise BadFileError(f"slot {slot} of node_config_feat is past the limit of {MAX_CHOICES_PER_SLOT:,} layouts")

    def choices(self) -> Choices:
        entries = self._entries[: self._per_slot.sum()]
        entries = entries[np.argsort(entries[:, _SLOT], kind="stable")]
        layouts = np.ascontiguousarray(entries[:, :_WORDS]).view(np.float32).astype(np.int8)
        return Choices(entries[:, _SLOT], entries[:, _CHOICE], entries[:, _COUNT], layouts)

    def _grow(self, capacity: int) -> None:
        if capacity > MAX_CHOICES:
            raise BadFileError(f"node_config_feat is past the limit of {MAX_CHOICES:,} distinct layouts")
        old, self._entries = self._entries, np.zeros((capacity, _COUNT + 1), np.int64)
        self._entries[: len(old)] = old
        self._index = np.full(4 * capacity, _EMPTY, np.int32)

    def _bad_value(self, layout: Floats, position: int) -> BadFileError:
        config, slot = divmod(position, len(self._per_slot))
        feature = int(np.argmin((layout == np.floor(layout)) & (layout >= -128) & (layout <= 127)))
        place = (self._configs_seen + config, slot, feature)
        return bad_value("node_config_feat", place, layout[feature], "a layout is whole numbers from -128 to 127")


@kernel
def _encode(
    values: Floats, words: Ints, start: int, index: Ints, entries: Ints, per_slot: Ints, out: Ints
) -> tuple[int, int]:
    """Looks each layout up in a hash table, and validates only new ones. Returns where it stopped, and why."""

    def cell_of(rows: Ints, row: int, slot: int) -> int:
        mixed = slot
        for word in range(_WORDS):
            # Whole floats differ in their high bits, which the shift brings within the multiplier's reach.
            mixed += (rows[row, word] ^ (rows[row, word] >> 44)) * (0x2545F4914F6CDD1D + word * 0x09E3779B97F4A7C2)
        return int(((mixed ^ (mixed >> 32)) * 0x2545F4914F6CDD1D) >> 36) & (len(index) - 1)

    used = per_slot.sum()
    if used and index[cell_of(entries, 0, entries[0, _SLOT])] == _EMPTY:  # The table has just grown.
        for entry in range(used):
            cell = cell_of(entries, entry, entries[entry, _SLOT])
            while index[cell] != _EMPTY:
                cell = (cell + 1) & (len(index) - 1)
            index[cell] = entry

    slot = start % max(1, len(per_slot))
    for position in range(start, len(words)):
        cell = cell_of(words, position, slot)
        while index[cell] != _EMPTY:
            entry = index[cell]
            difference = entries[entry, _SLOT] ^ slot
            for word in range(_WORDS):
                difference |= entries[entry, word] ^ words[position, word]
            if difference == 0:
                break
            cell = (cell + 1) & (len(index) - 1)
        entry = index[cell]
        if entry == _EMPTY:
            for value in values[position]:
                if not (-128 <= value <= 127 and value == np.floor(value)):
                    return position, _BAD_VALUE
                if value == 0 and np.signbit(value):
                    return position, _NEGATIVE_ZERO
            if used == len(entries):
                return position, _FULL
            entry = index[cell] = used
            used += 1
            for word in range(_WORDS):
                entries[entry, word] = words[position, word]
            entries[entry, _SLOT], entries[entry, _CHOICE] = slot, per_slot[slot]
            per_slot[slot] += 1
        entries[entry, _COUNT] += 1
        out[position] = entries[entry, _CHOICE]
        slot = slot + 1 if slot + 1 < len(per_slot) else 0
    return len(words), _DONE
