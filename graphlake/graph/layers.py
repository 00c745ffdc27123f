"""Placing a small acyclic graph in rows, so that every edge runs downwards and few edges cross."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from graphlake.graph.adjacency import Adjacency
from graphlake.graph.depth import depths
from graphlake.graph.order import topological_order

_SWEEPS = 4
_WIDEST_ROW, _ROOM_OF_AN_EDGE = 1400, 6.0


@dataclass(frozen=True)
class Layers:
    """Places are the nodes, then the points at which an edge passes through a row."""

    row: list[int]
    x: list[float]
    """The middle of each place. The leftmost place starts at 0."""
    routes: list[list[int]]
    """For each edge, its places from top to bottom."""
    width: float


def layers_of(widths: Sequence[float], edges: Sequence[tuple[int, int]], gap: float) -> Layers:
    """Edges run from an upper node to a lower one."""
    row = _with_long_rows_split(_rows(len(widths), edges), [width + gap for width in widths])
    routes = []
    for upper, lower in edges:
        passed = range(row[upper] + 1, row[lower])
        routes.append([upper, *range(len(row), len(row) + len(passed)), lower])
        row += passed
    room = [width + gap for width in widths] + [_ROOM_OF_AN_EDGE] * (len(row) - len(widths))
    above: list[list[int]] = [[] for _ in row]
    below: list[list[int]] = [[] for _ in row]
    for upper, lower in itertools.chain.from_iterable(map(itertools.pairwise, routes)):
        above[lower].append(upper)
        below[upper].append(lower)

    rows = [[place for place, at in enumerate(row) if at == number] for number in range(max(row) + 1)]
    x = [0.0] * len(row)
    for _ in range(_SWEEPS):
        for sweep, neighbours in ((rows, above), (rows[::-1], below)):
            for places in sweep:
                _arrange(places, {p: fmean(x[other] for other in neighbours[p] or [p]) for p in places}, room, x)
    left = min(middle - space / 2 for middle, space in zip(x, room, strict=True))
    right = max(middle + space / 2 for middle, space in zip(x, room, strict=True))
    return Layers(row, [middle - left for middle in x], routes, right - left)


def _rows(num_nodes: int, edges: Sequence[tuple[int, int]]) -> list[int]:
    """Each node as high as it can be, and then lowered to just above the first that it leads to."""
    upper, lower = np.array(edges, np.int64).reshape(-1, 2).T
    upwards = Adjacency.of(num_nodes, lower, upper)
    order = topological_order(upwards)
    row = depths(upwards, order)
    for node in order[::-1]:
        if node in upper:
            row[node] = row[lower[upper == node]].min() - 1
    return [int(number) for number in row]


def _with_long_rows_split(row: list[int], room: list[float]) -> list[int]:
    """Spread a row that is too wide for a screen over several. No edge joins two nodes of one row."""
    new_row, number, filled, last = list(row), -1, 0.0, -1
    for node in sorted(range(len(row)), key=row.__getitem__):
        if row[node] != last or filled + room[node] > _WIDEST_ROW:
            number, filled, last = number + 1, 0, row[node]
        new_row[node] = number
        filled += room[node]
    return new_row


def _arrange(places: list[int], wanted: dict[int, float], room: list[float], x: list[float]) -> None:
    """Put the places of a row as near to where they are wanted as their room allows."""
    places.sort(key=wanted.__getitem__)
    edge = -np.inf
    for place in places:
        x[place] = max(wanted[place], edge + room[place] / 2)
        edge = x[place] + room[place] / 2
    drift = fmean(x[place] - wanted[place] for place in places)
    # Rows that follow their neighbours would wander sideways, so each is pushed back into the width that it needs.
    half = max(_WIDEST_ROW, sum(room[place] for place in places)) / 2
    edge = -half
    for place in places:
        x[place] = max(x[place] - drift, edge + room[place] / 2)
        edge = x[place] + room[place] / 2
    edge = half
    for place in reversed(places):
        x[place] = min(x[place], edge - room[place] / 2)
        edge = x[place] - room[place] / 2
