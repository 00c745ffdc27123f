"""Drawings of a program's nodes, in parts that are small enough to read."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from graphlake.graph.adjacency import Adjacency
from graphlake.graph.drawing import Arrow, Box, Drawing, Look
from graphlake.graph.reach import reach
from graphlake.ir.explanation import PrunedGraph
from graphlake.report.computations import Computation
from graphlake.util.arrays import Ints, Mask, mask_of, positions_within
from graphlake.util.text import listed

_MOST_IN_A_PART, MOST_DRAWN = 60, 1200
_SLOTS_IN_A_PART, _MOST_FOLLOWED = 6, 4


def computation_drawings(graph: PrunedGraph, computations: list[Computation]) -> list[Drawing]:
    """The largest first, and one for all that have the same opcodes. Of a large one, some nodes near its root."""
    program = graph.program
    operands = Adjacency.of(program.num_nodes, program.consumer[~program.is_call], program.producer[~program.is_call])
    # A root often takes hundreds of operands, which would fill the drawing with one long row.
    hops = reach(operands.select(positions_within(operands.degrees) < _MOST_FOLLOWED), program.is_root).hops
    distance = np.where(hops < 0, program.num_nodes, hops)
    alike = defaultdict(list)
    for each in sorted(computations, key=lambda each: -len(each.nodes)):
        alike[tuple(graph.operations[node] for node in each.nodes.tolist())].append(each)

    def parts() -> Iterator[Drawing]:
        for first, *others in alike.values():
            title = first.name + f" and {len(others):,} alike" * bool(others)
            yield _drawing(
                graph, title, first.nodes[np.argsort(distance[first.nodes], kind="stable")], ~program.is_call
            )

    return _within_limit(parts())


def focus_drawings(graph: PrunedGraph, edges: Mask, slot_nodes: Ints, ranking: list[int]) -> list[Drawing]:
    """`edges` are those of the focus view. Slots that they join are drawn together, in the order of the ranking."""
    ends = graph.program.consumer[edges], graph.program.producer[edges]
    neighbours = Adjacency.of(graph.program.num_nodes, np.concatenate(ends), np.concatenate(ends[::-1]))

    def parts() -> Iterator[Drawing]:
        is_drawn = np.zeros(len(slot_nodes), bool)
        for slot in ranking:
            if is_drawn[slot]:
                continue
            hops = reach(neighbours, mask_of(slot_nodes[[slot]], neighbours.num_nodes)).hops[slot_nodes]
            joined = np.flatnonzero((hops >= 0) & ~is_drawn)
            slots = np.sort(joined[np.argsort(hops[joined], kind="stable")][:_SLOTS_IN_A_PART])
            is_drawn[slots] = True
            own = slot_nodes[slots]
            nodes = np.r_[own, np.setdiff1d(neighbours.targets[np.isin(neighbours.sources, own)], own)]
            yield _drawing(graph, f"slot{'s' * (len(slots) > 1)} {listed(slots.tolist(), len(slots))}", nodes, edges)

    return _within_limit(parts())


def _within_limit(drawings: Iterable[Drawing]) -> list[Drawing]:
    taken, boxes = [], 0
    for drawing in drawings:
        if (boxes := boxes + len(drawing.boxes)) > MOST_DRAWN:
            break
        taken.append(drawing)
    return taken


def _drawing(graph: PrunedGraph, title: str, nodes: Ints, edges: Mask) -> Drawing:
    """Of the first nodes. Arrows follow the data."""
    program, shown = graph.program, nodes[:_MOST_IN_A_PART]
    is_shown = mask_of(shown, program.num_nodes)
    among = edges & is_shown[program.consumer] & is_shown[program.producer]
    arrows = set(
        zip(*(each[among].tolist() for each in (program.producer, program.consumer, program.is_call)), strict=True)
    )
    return Drawing(
        title + f" ({len(shown)} of {len(nodes):,} nodes)" * (len(shown) < len(nodes)),
        [_box(graph, node) for node in sorted(shown.tolist())],
        [Arrow(tail, head, bold=False, dashed=is_call) for tail, head, is_call in sorted(arrows)],
    )


def _box(graph: PrunedGraph, node: int) -> Box:
    lines = [f"{node} {graph.operations[node]}"]
    if graph.labels:
        label = graph.labels[node]
        lines += filter(None, (label.name, label.source and posixpath.basename(label.source)))
    look = Look.FOCUS if graph.anchors["configurable"][node] else Look.PLAIN if graph.kept[node] else Look.REMOVED
    return Box(node, tuple(lines), look)
