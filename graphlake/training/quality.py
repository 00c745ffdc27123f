"""Measures of how far a graph's data can be trusted, and the limits above which it is flagged."""

import math

import numpy as np

from graphlake.arrays import Floats, Ints

DUPLICATE_LIMIT = 0.25
NOISE_LIMIT = 0.5
DRIFT_LIMIT = 0.1


def noise_ratio(groups: Ints, runtimes: Floats) -> float | None:
    """The pooled standard deviation within groups of equal configs ÷ the interquartile range of all the runtimes.

    None if no group has two members. The spread is not a standard deviation, because a few very slow configs inflate
    that, and hide that the order of all the others is noise.
    """
    sizes = np.bincount(groups)
    repeats = len(groups) - np.count_nonzero(sizes)
    if not repeats:
        return None
    # Measured from one member of each group, so that equal runtimes give exactly 0.
    one_of_each = np.empty(len(sizes))
    one_of_each[groups] = runtimes
    offsets = runtimes - one_of_each[groups]
    squares = np.square(offsets).sum() - (np.square(np.bincount(groups, offsets)) / np.maximum(sizes, 1)).sum()
    if squares <= 0:
        return 0.0
    last = len(runtimes) - 1
    low, high = np.interp([last / 4, last * 3 / 4], np.arange(last + 1.0), np.sort(runtimes))
    return math.sqrt(squares / repeats) / float(high - low) if high > low else math.inf
