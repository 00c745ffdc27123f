"""The part of a graph within some hops of a set of seeds."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from graphlake.errors import require_choice, require_whole
from graphlake.graph.adjacency import Adjacency
from graphlake.graph.reach import reach
from graphlake.util.arrays import Ints, Mask

Direction = Literal["both", "producers", "consumers"]


@dataclass(frozen=True)
class Subgraph:
    """A subgraph marks some of a graph's nodes and edges."""

    nodes: Mask
    edges: Mask
    """Both ends of each are among the nodes."""


@dataclass(frozen=True)
class Neighbourhood:
    """A view of the nodes near a graph's configurable nodes, which are its seeds. Give it to `Lake.dataset` as `view`.

    Args:
        hops: How many edges to walk from a seed.
        direction: `producers` for what the seeds need, `consumers` for what needs them, or `both`.
        induced: Whether to keep all edges among the nodes reached, or only those that such a walk can take.

    Raises:
        GraphlakeError: `hops` is negative or no integer, or the direction is none of the three.
    """

    hops: int
    direction: Direction = "both"
    induced: bool = True

    def __post_init__(self) -> None:
        require_choice("direction", self.direction, get_args(Direction))
        require_whole("hops", self.hops, 0)

    def around(self, seeds: Mask, consumer: Ints, producer: Ints) -> Subgraph:
        """Select the neighbourhood of some seeds in a graph with these edges."""
        ways = {"producers": [(consumer, producer)], "consumers": [(producer, consumer)]}
        steps = ways.get(self.direction) or ways["producers"] + ways["consumers"]
        starts, ends = zip(*steps, strict=True)
        found = reach(Adjacency.of(len(seeds), np.concatenate(starts), np.concatenate(ends)), seeds)
        nodes = found.reached & (found.hops <= self.hops)
        if self.induced:
            return Subgraph(nodes, nodes[consumer] & nodes[producer])
        walks_on = nodes & (found.hops < self.hops)
        return Subgraph(nodes, np.logical_or.reduce([walks_on[start] for start in starts]))
