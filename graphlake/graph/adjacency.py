"""Directed edges grouped by the node they leave."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from graphlake.util.arrays import Ints, Mask, offsets_of


@dataclass(frozen=True)
class Adjacency:
    """The edges that leave node `n` end at `targets[offsets[n] : offsets[n + 1]]`, in their given order."""

    offsets: Ints
    targets: Ints

    @classmethod
    def of(cls, num_nodes: int, sources: Ints, targets: Ints) -> Self:
        by_source = np.argsort(sources, kind="stable")
        return cls(offsets_of(np.bincount(sources, minlength=num_nodes)), targets[by_source].astype(np.int64))

    @property
    def num_nodes(self) -> int:
        return len(self.offsets) - 1

    @property
    def degrees(self) -> Ints:
        """How many edges leave each node."""
        return np.diff(self.offsets)

    @cached_property
    def sources(self) -> Ints:
        """The node that each edge leaves."""
        return np.repeat(np.arange(self.num_nodes), self.degrees)

    def targets_of(self, node: int) -> list[int]:
        offsets, targets = self._views
        return targets[offsets[node] : offsets[node + 1]].tolist()

    @cached_property
    def _views(self) -> tuple[memoryview, memoryview]:
        """Loops in Python index these several times faster than arrays."""
        return self.offsets.data, self.targets.data

    def select(self, edges: Mask) -> Self:
        """The same nodes with only some of the edges."""
        return type(self)(offsets_of(edges)[self.offsets], self.targets[edges])
