"""The distributions of many features at once, as values and their counts, which merge without rounding."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from graphlake.util.arrays import Floats, Ints, Mask, run_starts
from graphlake.util.kernel import kernel, read_only

_SIGN = np.uint32(1 << 31)
_TALLY_BITS = 13
_NO_VALUE = np.uint32(0xFFFFFFFF)  # The bits of a NaN.


@dataclass(frozen=True)
class Histograms:
    """Entries in any order. A feature's value may have several, which add up."""

    features: Ints
    """Numbered from 0."""
    values: Floats
    """float32, finite, and never −0."""
    counts: Ints

    def __len__(self) -> int:
        return len(self.values)

    @classmethod
    def of_matrix(cls, values: Floats) -> Self:
        """From float32 with a row for each feature, and at least one column. It sorts them in place."""
        values.sort(axis=1)
        flat, is_new = values.ravel(), np.empty(values.size + 1, bool)
        np.not_equal(flat[1:], flat[:-1], out=is_new[1:-1])
        is_new[:: values.shape[1]] = True
        bounds = np.flatnonzero(is_new)
        starts = bounds[:-1]
        return cls(starts // values.shape[1], _without_negative_zero(flat[starts]), bounds[1:] - starts)

    @classmethod
    def of_column(cls, values: Floats) -> Self:
        """From float32 of one feature. Where it has few values, tallying them is ten times faster than sorting."""
        if (values == values[0]).all():
            return cls(np.zeros(1, np.int64), _without_negative_zero(values[:1]), np.array([len(values)]))
        found, counts = np.full(1 << _TALLY_BITS, _NO_VALUE), np.zeros(1 << _TALLY_BITS, np.int64)
        if not _tally(read_only(values.view(np.uint32)), found, counts):
            return cls.of_matrix(values[np.newaxis].copy())
        used = np.flatnonzero(found != _NO_VALUE)
        return cls(np.zeros_like(used), _without_negative_zero(found[used].view(np.float32)), counts[used])

    @classmethod
    def of_weighted_matrix(cls, values: Floats, weights: Ints) -> Self:
        """From float32 with a row for each feature, where each column counts as often as its weight says."""
        features = np.repeat(np.arange(len(values)), len(weights))
        counts = np.tile(weights.astype(np.int64), len(values))
        return cls(features, _without_negative_zero(values.ravel()), counts).where(counts > 0)

    @classmethod
    def merged(cls, parts: Sequence[Self]) -> Self:
        """One entry for each value of a feature, ascending by feature and then by value."""
        features = np.concatenate([np.empty(0, np.int64), *(part.features for part in parts)])
        values = np.concatenate([np.empty(0, np.float32), *(part.values for part in parts)])
        counts = np.concatenate([np.empty(0, np.int64), *(part.counts for part in parts)])
        keys = features << 32 | sort_keys(values)
        order = np.argsort(keys, kind="stable")  # It is quick on parts that are sorted already.
        starts = run_starts(keys[order])
        return cls(features[order[starts]], values[order[starts]], np.add.reduceat(counts[order], starts))

    def where(self, is_wanted: Mask) -> Self:
        if is_wanted.all():
            return self
        return type(self)(self.features[is_wanted], self.values[is_wanted], self.counts[is_wanted])

    def numbered_from(self, first: int) -> Self:
        return replace(self, features=self.features + first)


@kernel
def _tally(bits: Ints, found: Ints, counts: Ints) -> bool:
    """In a hash table. It gives up when that is half full."""
    free = len(found) // 2
    for position in range(len(bits)):
        value = bits[position]
        cell = np.uint64(np.uint32(value * np.uint32(0x9E3779B1)) >> np.uint32(32 - _TALLY_BITS))
        while found[cell] != value:
            if found[cell] != _NO_VALUE:
                cell = (cell + np.uint64(1)) & np.uint64(len(found) - 1)
            elif free:
                found[cell], free = value, free - 1
            else:
                return False
        counts[cell] += 1
    return True


def merged_in_groups(parts: Iterable[Histograms], entries: int) -> Iterator[Histograms]:
    """Merges consecutive parts until they have so many entries. Values may repeat from group to group."""
    group, size = [], 0
    for part in parts:
        group.append(part)
        if (size := size + len(part)) >= entries:
            yield Histograms.merged(group)
            group, size = [], 0
    if size:
        yield Histograms.merged(group)


def sort_keys(values: Floats) -> Ints:
    """A uint32 for each float32, in the same order."""
    keys: Ints = values.view(np.uint32) ^ ((values.view(np.int32) >> 31).view(np.uint32) | _SIGN)
    return keys


def values_of_keys(keys: Ints) -> Floats:
    """The reverse of `sort_keys`."""
    return np.where(keys >= _SIGN, keys ^ _SIGN, ~keys).astype(np.uint32).view(np.float32)


def signed_log1p(values: Floats) -> Floats:
    """Defined for negative features too."""
    logs: Floats = np.sign(values) * np.log1p(np.abs(values))
    return logs


def _without_negative_zero(values: Floats) -> Floats:
    return values + np.float32(0)
