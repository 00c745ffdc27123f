"""Names for NumPy array types, and small helpers on runs of rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Ints = NDArray[np.integer[Any]]
Floats = NDArray[np.floating[Any]]
Mask = NDArray[np.bool_]


def offsets_of(lengths: Ints | Mask) -> Ints:
    """Where each of several consecutive runs starts, and then where the last one ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def positions_within(lengths: Ints) -> Ints:
    """0, 1, 2… within each of several consecutive runs."""
    offsets = offsets_of(lengths)
    return np.arange(offsets[-1]) - np.repeat(offsets[:-1], lengths)


def mask_of(ids: Ints, size: int) -> Mask:
    mask = np.zeros(size, bool)
    mask[ids] = True
    return mask


def run_starts(values: Array) -> Ints:
    """Where each run of equal values begins."""
    is_new = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=is_new[1:])
    return np.flatnonzero(is_new)


def sorted_distinct(values: Ints) -> Ints:
    """Do as `np.unique`, which hashes in newer releases and is then many times slower on mostly distinct values."""
    ordered = np.sort(values)
    return ordered[run_starts(ordered)]


def is_among(values: Ints, others: Ints) -> Mask:
    """Do as `np.isin`, which calls `np.unique` for keys that are spread widely."""
    if not len(others):
        return np.zeros(len(values), bool)
    ordered = np.sort(others)
    is_found: Mask = ordered[np.searchsorted(ordered, values).clip(max=len(ordered) - 1)] == values
    return is_found
