"""Which of a graph's configs a dataset offers, and drawing among them."""

from functools import cached_property

import numpy as np

from graphlake.hlo.costs import costs_of, targets_of
from graphlake.reader.dedup import Dedup, Measurements, merge_duplicates
from graphlake.util.arrays import Array, Floats, Ints

# The fastest eighth of the configs get half of the draws.
_FAST_EXPONENT = 3


class Population:
    def __init__(self, measurements: Measurements, dedup: Dedup | None) -> None:
        self._size = len(measurements.group)
        self.is_labelled = bool(measurements.is_measured.any())
        self._dedups = dedup is not None and self.is_labelled
        self._runtime_type = np.float64 if dedup == "mean" else np.int64
        self._measurements = merge_duplicates(measurements, dedup) if dedup and self.is_labelled else measurements

    @property
    def nbytes(self) -> int:
        """With the two orders of int32 that drawing may add. Arrays mapped from the cache count too."""
        held = (array for array in vars(self._measurements).values() if array is not None)
        return sum(int(array.nbytes) for array in held) + 2 * 4 * self._size

    def config_ids(self) -> Ints:
        ids = np.arange(self._size)
        return ids[self._measurements.group == ids] if self._dedups else ids

    def groups(self, ids: Ints | None = None) -> Ints:
        """Here and below, by default for all of `config_ids`."""
        return self._of(self._measurements.group, ids, np.int64)

    def runtime_ns(self, ids: Ints | None = None) -> Array:
        return self._of(self._measurements.runtime_ns, ids, self._runtime_type)

    def normalizer_ns(self, ids: Ints | None = None) -> Ints | None:
        normalizers = self._measurements.normalizer_ns
        return None if normalizers is None else self._of(normalizers, ids, np.int64)

    def target(self, runtime_ns: Array, normalizer_ns: Ints | None) -> Floats:
        return targets_of(costs_of(runtime_ns, normalizer_ns), self.fastest)

    @cached_property
    def fastest(self) -> float:
        """The lowest cost that is known, after dedup. It is infinite for a graph without any."""
        costs = costs_of(self._measurements.runtime_ns, self._measurements.normalizer_ns)
        return float(costs[costs > 0].min(initial=np.inf))

    def _of(self, values: Array, ids: Ints | None, dtype: type[np.generic]) -> Array:
        if ids is None and not self._dedups:
            return values.astype(dtype)
        return values.take(self.config_ids() if ids is None else ids).astype(dtype, copy=False)

    def draw(self, count: int, rng: np.random.Generator, *, prefer_fast: bool) -> Ints:
        """Distinct ids in random order, in a time that does not depend on how many there are."""
        available = len(self._candidates)
        count = min(count, available)
        if not (prefer_fast and self.is_labelled):
            return self._candidates.take(rng.choice(available, count, replace=False)).astype(np.int64)
        shares = np.sort(rng.random(count)) ** _FAST_EXPONENT
        ranks = (shares * (available - count + 1)).astype(np.int64) + np.arange(count)
        return rng.permutation(self._by_speed.take(ranks).astype(np.int64))

    @cached_property
    def _candidates(self) -> Ints:
        """Among labelled configs, the runtime 0 of an unmeasured one would pass for the fastest."""
        ids = self.config_ids()
        return (ids[self._measurements.is_measured[ids]] if self.is_labelled else ids).astype(np.int32)

    @cached_property
    def _by_speed(self) -> Ints:
        return self._candidates[np.argsort(self._measurements.cost(self._candidates), kind="stable")]
