"""Arrays whose memory is used again once nothing refers to them."""

import weakref

import numpy as np

from graphlake.util.arrays import Array


class ZeroPaddedArrays:
    """This makes arrays of one shape, of which only the first rows are in use and the rest is 0.

    Clearing a new array can cost several times as much as filling its first rows. So the memory of an array that has
    been dropped is used again, and only the rows that were in use are cleared.
    """

    def __init__(self, shape: tuple[int, ...], dtype: type[np.generic]) -> None:
        self._shape, self._dtype = shape, dtype
        self._dropped: list[tuple[Array, int]] = []

    def make(self, num_used: int) -> Array:
        """Return an array. The caller fills its first rows, and makes it read-only before anyone else gets it."""
        try:
            memory, num_used_before = self._dropped.pop()
        except IndexError:
            memory, num_used_before = np.zeros(self._shape, self._dtype), 0
        memory[num_used:num_used_before] = 0
        # Through a buffer, every view of the result refers to `flat` and not to `memory`, and so keeps it alive.
        flat = np.frombuffer(memory.ravel().data, self._dtype)
        weakref.finalize(flat, self._dropped.append, (memory, num_used))
        return flat.reshape(self._shape)
