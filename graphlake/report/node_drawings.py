"""Drawings of a program's nodes, in parts that are small enough to read."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from graphlake.graph.adjacency import Adjacency
from graphlake.graph.drawing import Arrow, Box, Drawing, Look
from graphlake.graph.reach import reach
from graphlake.ir.explanation import PrunedGraph
from graphlake.report.computations import Computation
from graphlake.util.arrays import Ints, Mask, mask_of, positions_within
from graphlake.util.text import listed

_MOST_IN_A_PART, MOST_DRAWN = 60, 1200
_SLOTS_IN_A_PART, _REMOVED_IN_A_PART, _MOST_FOLLOWED = 6, 40, 4


def computation_drawings(graph: PrunedGraph, computations: list[Computation]) -> list[Drawing]:
    """Draw each computation, the largest first. Of a large one, only some nodes near its root are drawn.

    One drawing stands for all that have the same opcodes, and have lost the same nodes to pruning.
    """
    program = graph.program
    operands = _operands_of(graph)
    # A root often takes hundreds of operands, which would fill the drawing with one long row.
    hops = reach(operands.select(positions_within(operands.degrees) < _MOST_FOLLOWED), program.is_root).hops
    distance = np.where(hops < 0, program.num_nodes, hops)
    return _within_limit(
        _drawing(graph, title, nodes[np.argsort(distance[nodes], kind="stable")], ~program.is_call)
        for title, nodes in _distinct(graph, computations)
    )


def removed_drawings(graph: PrunedGraph, computations: list[Computation]) -> list[Drawing]:
    """Draw the removed nodes of each computation, and as many of their kept operands as there is room for."""
    operands = _operands_of(graph)

    def parts() -> Iterator[Drawing]:
        for title, nodes in _distinct(graph, [each for each in computations if not graph.kept[each.nodes].all()]):
            removed = nodes[~graph.kept[nodes]]
            for start in range(0, len(removed), _REMOVED_IN_A_PART):
                part = removed[start : start + _REMOVED_IN_A_PART]
                yield _drawing(graph, title, _with_neighbours(part, operands), ~graph.program.is_call)

    return _within_limit(parts())


def slot_drawings(graph: PrunedGraph, edges: Mask, slot_nodes: Ints, slots: list[int]) -> list[Drawing]:
    """Draw each of some slots with its neighbours. `edges` marks those of the focus view."""
    neighbours, slot_of = _neighbours_along(graph, edges), _slots_by_node(slot_nodes)
    return [
        _drawing(graph, f"slot {slot}", _with_neighbours(slot_nodes[[slot]], neighbours), edges, slot_of)
        for slot in slots
    ]


def focus_drawings(graph: PrunedGraph, edges: Mask, slot_nodes: Ints) -> list[Drawing]:
    """Draw the focus view, whose edges are marked. Slots that these join are drawn together."""
    neighbours, slot_of = _neighbours_along(graph, edges), _slots_by_node(slot_nodes)

    def parts() -> Iterator[Drawing]:
        is_drawn = np.zeros(len(slot_nodes), bool)
        for slot in range(len(slot_nodes)):
            if is_drawn[slot]:
                continue
            hops = reach(neighbours, mask_of(slot_nodes[[slot]], neighbours.num_nodes)).hops[slot_nodes]
            joined = np.flatnonzero((hops >= 0) & ~is_drawn)
            slots = np.sort(joined[np.argsort(hops[joined], kind="stable")][:_SLOTS_IN_A_PART])
            is_drawn[slots] = True
            title = f"{'slots' if len(slots) > 1 else 'slot'} {listed(slots.tolist(), len(slots))}"
            yield _drawing(graph, title, _with_neighbours(slot_nodes[slots], neighbours), edges, slot_of)

    return _within_limit(parts())


def _distinct(graph: PrunedGraph, computations: list[Computation]) -> Iterator[tuple[str, Ints]]:
    """Yield a title and the nodes of one of each kind of computation, the largest first."""
    alike = defaultdict(list)
    for each in sorted(computations, key=lambda each: -len(each.nodes)):
        alike[tuple(graph.operations[node] for node in each.nodes.tolist()), graph.kept[each.nodes].tobytes()].append(
            each
        )
    for first, *others in alike.values():
        yield f"{first.name} and {len(others):,} alike" if others else first.name, first.nodes


def _operands_of(graph: PrunedGraph) -> Adjacency:
    program = graph.program
    return Adjacency.of(program.num_nodes, program.consumer[~program.is_call], program.producer[~program.is_call])


def _neighbours_along(graph: PrunedGraph, edges: Mask) -> Adjacency:
    ends = graph.program.consumer[edges], graph.program.producer[edges]
    return Adjacency.of(graph.program.num_nodes, np.concatenate(ends), np.concatenate(ends[::-1]))


def _with_neighbours(nodes: Ints, neighbours: Adjacency) -> Ints:
    """Return the nodes, and then the others that they lead to."""
    return np.concatenate([nodes, np.setdiff1d(neighbours.targets[np.isin(neighbours.sources, nodes)], nodes)])


def _slots_by_node(slot_nodes: Ints) -> dict[int, int]:
    return {node: slot for slot, node in enumerate(slot_nodes.tolist())}


def _within_limit(drawings: Iterable[Drawing]) -> list[Drawing]:
    taken, boxes = [], 0
    for drawing in drawings:
        if (boxes := boxes + len(drawing.boxes)) > MOST_DRAWN:
            break
        taken.append(drawing)
    return taken


def _drawing(
    graph: PrunedGraph, title: str, nodes: Ints, edges: Mask, slot_of: Mapping[int, int] | None = None
) -> Drawing:
    """Draw the first of the nodes, and the marked edges between them. Arrows follow the data."""
    program, shown = graph.program, nodes[:_MOST_IN_A_PART]
    is_shown = mask_of(shown, program.num_nodes)
    among = edges & is_shown[program.consumer] & is_shown[program.producer]
    arrows = set(
        zip(*(each[among].tolist() for each in (program.producer, program.consumer, program.is_call)), strict=True)
    )
    return Drawing(
        f"{title} ({len(shown)} of {len(nodes):,} nodes)" if len(shown) < len(nodes) else title,
        [_box(graph, node, (slot_of or {}).get(node)) for node in sorted(shown.tolist())],
        [Arrow(tail, head, bold=False, dashed=is_call) for tail, head, is_call in sorted(arrows)],
    )


def _box(graph: PrunedGraph, node: int, slot: int | None) -> Box:
    lines = [f"{node} {graph.operations[node]}"]
    if graph.labels:
        lines += filter(None, (graph.labels[node].name, posixpath.basename(graph.source_of(node))))
    if slot is not None:
        lines.append(f"slot {slot}")
    look = Look.FOCUS if graph.anchors["configurable"][node] else Look.PLAIN if graph.kept[node] else Look.REMOVED
    return Box(node, tuple(lines), look)
