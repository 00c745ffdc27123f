"""Cutting a graph into parts of bounded size, with few edges between them.

The method is multilevel label propagation. Each node joins the *cluster* with which it shares the most edges, if that
has room. The clusters then become the nodes of a coarser graph, whose own clusters may be larger. On the way back,
single nodes move between the finished parts wherever that cuts fewer edges.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from graphlake.util.arrays import Ints, offsets_of
from graphlake.util.kernel import graph_kernel

_GROWTH = 2
"""Each level's clusters may be this many times as large as those of the level before."""
_PASSES = 3


@dataclass(frozen=True)
class _Level:
    """An undirected graph. Each node has a size, and each edge a weight: the number of edges that it stands for."""

    sizes: Ints
    sources: Ints
    """Every edge is listed in both directions, in the order of its source."""
    targets: Ints
    weights: Ints

    def contracted(self, cluster: Ints) -> Self:
        """Return the graph whose nodes are the clusters, which are numbered from 0."""
        sizes = np.bincount(cluster, self.sizes).astype(np.int64)
        sources, targets = cluster[self.sources], cluster[self.targets]
        between = sources != targets
        pairs, pair_of_edge = np.unique((sources * len(sizes) + targets)[between], return_inverse=True)
        weights = np.bincount(pair_of_edge, self.weights[between]).astype(np.int64)
        return type(self)(sizes, pairs // len(sizes), pairs % len(sizes), weights)

    def improved(self, cluster: Ints, limit: int) -> Ints:
        """Move nodes to their neighbours' clusters, and number the clusters from 0."""
        cluster, offsets = cluster.copy(), offsets_of(np.bincount(self.sources, minlength=len(self.sizes)))
        for _ in range(_PASSES):
            if not _move_nodes(offsets, self.targets, self.weights, self.sizes, cluster, limit):
                break
        return _renumbered(cluster)


def partition(group: Ints, edges: Ints, max_size: int) -> Ints:
    """Return each node's part. Parts are numbered in the order of their first nodes.

    Args:
        group: A number for each node. Nodes with the same number share a part, unless they are too many for one.
        edges: (edges, 2), in either direction.
        max_size: The most nodes that a part may have.
    """
    group, nodes = _renumbered(group), np.arange(len(group))
    unit = _renumbered(np.where(np.bincount(group)[group] <= max_size, group, len(group) + nodes))
    both_ways = np.concatenate([edges, edges[:, ::-1]])
    units = _Level(np.ones_like(nodes), both_ways[:, 0], both_ways[:, 1], np.ones(len(both_ways), np.int64)).contracted(
        unit
    )
    cluster = _clusters(units, _GROWTH, max_size)
    packed = _packed(np.bincount(cluster, units.sizes).astype(np.int64), max_size)[cluster]
    return _renumbered(units.improved(packed, max_size)[unit])


def _clusters(level: _Level, limit: int, max_size: int) -> Ints:
    cluster = level.improved(np.arange(len(level.sizes)), min(limit, max_size))
    coarser = level.contracted(cluster)
    if limit >= max_size and len(coarser.sizes) == len(level.sizes):
        return cluster
    return level.improved(_clusters(coarser, limit * _GROWTH, max_size)[cluster], max_size)


def _packed(sizes: Ints, max_size: int) -> Ints:
    """Put the clusters into few parts: the largest first, each into the first part that has room."""
    part, room, num_parts = np.empty_like(sizes), np.full(len(sizes), max_size), 0
    for cluster in np.argsort(-sizes, kind="stable").tolist():
        part[cluster] = chosen = int(np.argmax(room[: num_parts + 1] >= sizes[cluster]))
        room[chosen] -= sizes[cluster]
        num_parts = max(num_parts, chosen + 1)
    return part


def _renumbered(labels: Ints) -> Ints:
    """Number the distinct labels from 0, in the order of their first appearance."""
    _, first, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[inverse]


@graph_kernel
def _move_nodes(offsets: Ints, targets: Ints, weights: Ints, sizes: Ints, cluster: Ints, limit: int) -> int:
    """Move each node in turn to the cluster that it is tied to most, among those with room. Count the moves."""
    filled, ties = np.zeros(len(sizes), np.int64), np.zeros(len(sizes), np.int64)
    for node in range(len(sizes)):
        filled[cluster[node]] += sizes[node]
    num_moved = 0
    for node in range(len(sizes)):
        own = best = cluster[node]
        for edge in range(offsets[node], offsets[node + 1]):
            ties[cluster[targets[edge]]] += weights[edge]
        for edge in range(offsets[node], offsets[node + 1]):
            other = cluster[targets[edge]]
            is_better = ties[other] > ties[best] or (
                best != own and ties[other] == ties[best] and filled[other] < filled[best]
            )
            if is_better and filled[other] + sizes[node] <= limit:
                best = other
        for edge in range(offsets[node], offsets[node + 1]):
            ties[cluster[targets[edge]]] = 0
        if best != own:
            filled[own] -= sizes[node]
            filled[best] += sizes[node]
            cluster[node] = best
            num_moved += 1
    return num_moved
