"""The computations of a program, and a drawing of their calls that stays small however many there are."""

from collections import defaultdict
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

import numpy as np

from graphlake.graph.drawing import Arrow, Box, Drawing, Look
from graphlake.ir.computations import memberships
from graphlake.ir.explanation import PrunedGraph
from graphlake.util.arrays import Ints, Mask
from graphlake.util.text import counted

_MOST_SIBLINGS, _MOST_BOXES = 3, 150
_LARGE_SHARE = 0.03


@dataclass(frozen=True)
class Computation:
    """The nodes of one computation, and who calls it."""

    name: str
    nodes: Ints
    callers: list[int]
    """The computations that call it, which come before it."""
    called_by: str
    """Their calling operations."""


def computations_of(graph: PrunedGraph) -> list[Computation]:
    """List a graph's computations, callers first. Doubtful roots or calls give a single one."""
    program, names = graph.program, [label.computation for label in graph.labels]
    whole = [Computation("whole graph", np.arange(program.num_nodes), [], "")]
    if graph.caveats:
        return whole
    if names:
        owner = np.unique(names, return_inverse=True)[1]
    else:
        owner = np.zeros(program.num_nodes, np.int64)
        members, roots = memberships(program)
        owner[members] = roots
    by_owner = np.argsort(owner, kind="stable")
    owners, starts = np.unique(owner[by_owner], return_index=True)
    nodes = dict(zip(owners.tolist(), np.split(by_owner, starts[1:]), strict=True))

    callers: dict[int, set[int]] = {each: set() for each in nodes}
    operations = defaultdict(set)
    for node, root in np.c_[program.consumer, program.producer][program.is_call].tolist():
        if (caller := int(owner[node])) != (called := int(owner[root])):
            callers[called].add(caller)
            operations[called].add(graph.operations[node])
    try:
        place = {each: number for number, each in enumerate(TopologicalSorter(callers).static_order())}
    except CycleError:
        return whole
    return [
        Computation(
            names[nodes[each][0]] if names else f"root {graph.name_of(each)}",
            nodes[each],
            sorted(place[caller] for caller in callers[each]),
            ", ".join(sorted(operations[each])),
        )
        for each in place
    ]


def call_drawing(graph: PrunedGraph, computations: list[Computation]) -> Drawing:
    groups = _grouped(computations, graph.kept, large=_LARGE_SHARE * graph.program.num_nodes)
    drawn = groups[:_MOST_BOXES]
    box_of = {member: box for box, group in enumerate(drawn) for member in group}
    calls = {(box_of[caller], box) for member, box in box_of.items() for caller in computations[member].callers}
    left_out = len(computations) - len(box_of)
    return Drawing(
        counted(len(computations), "computation") + (f" ({left_out:,} not drawn)" if left_out else ""),
        [_box(graph, box, [computations[member] for member in group]) for box, group in enumerate(drawn)],
        [Arrow(caller, called, bold=False, dashed=True) for caller, called in sorted(calls)],
    )


def _grouped(computations: list[Computation], kept: Mask, large: float) -> list[list[int]]:
    """Group the computations from the top down.

    Many small ones share a group if the same operations call them from the same groups, and all or none are dead.
    """
    depths: list[int] = []
    levels = defaultdict(list)
    for number, computation in enumerate(computations):
        depths.append(max((depths[caller] + 1 for caller in computation.callers), default=0))
        levels[depths[-1]].append(number)
    groups: list[list[int]] = []
    group_of: dict[int, int] = {}
    for level in levels.values():
        siblings = defaultdict(list)
        for number in level:
            each = computations[number]
            kin = frozenset(group_of[caller] for caller in each.callers), each.called_by, kept[each.nodes].any()
            siblings[number if len(each.nodes) >= large else kin].append(number)
        for alike in siblings.values():
            for group in [alike] if len(alike) > _MOST_SIBLINGS else [[number] for number in alike]:
                group_of |= dict.fromkeys(group, len(groups))
                groups.append(group)
    return groups


def _box(graph: PrunedGraph, box: int, group: list[Computation]) -> Box:
    nodes = np.concatenate([each.nodes for each in group])
    slots, removed = (int(mask[nodes].sum()) for mask in (graph.anchors["configurable"], ~graph.kept))
    lines = (
        group[0].name if len(group) == 1 else counted(len(group), "computation"),
        group[0].called_by and f"called by {group[0].called_by}",
        counted(len(nodes), "node") + (f", {removed:,} removed" if removed else ""),
        counted(slots, "slot") if slots else "",
    )
    look = Look.REMOVED if removed == len(nodes) else Look.FOCUS if slots else Look.PLAIN
    return Box(box, tuple(filter(None, lines)), look)
