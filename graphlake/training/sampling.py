"""Which of a graph's configs a dataset offers, and drawing among them."""

from functools import cached_property

import numpy as np

from graphlake.arrays import Ints
from graphlake.training.dedup import Dedup, Measurements, merge_duplicates

# The fastest eighth of the configs get half of the draws.
_FAST_EXPONENT = 3


class Population:
    def __init__(self, measurements: Measurements, dedup: Dedup | None) -> None:
        self.size = len(measurements.group)
        self.is_labelled = bool(measurements.is_measured.any())
        self._dedups = dedup is not None and self.is_labelled
        self.measurements = merge_duplicates(measurements, dedup) if dedup and self.is_labelled else measurements

    @property
    def nbytes(self) -> int:
        """At most: groups, runtimes and both orders."""
        return self.size * (4 + 8 + 4 + 4)

    def config_ids(self) -> Ints:
        ids = np.arange(self.size)
        return ids[self.measurements.group == ids] if self._dedups else ids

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
        return (ids[self.measurements.is_measured[ids]] if self.is_labelled else ids).astype(np.int32)

    @cached_property
    def _by_speed(self) -> Ints:
        return self._candidates[np.argsort(self.measurements.cost(self._candidates), kind="stable")]
