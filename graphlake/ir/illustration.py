"""A drawing of what an explanation is about."""

from itertools import pairwise

import numpy as np

from graphlake.graph.adjacency import Adjacency
from graphlake.graph.drawing import Arrow, Box, Drawing, Look
from graphlake.graph.reach import reach
from graphlake.ir.explanation import Explanation, PrunedGraph
from graphlake.util.arrays import mask_of

_HOPS, _MOST_NEIGHBOURS, _LONGEST_CHAIN = 2, 24, 40


def illustrate(graph: PrunedGraph, explanation: Explanation) -> Drawing:
    """The chain, and the neighbourhood of its last node. Arrows follow the data, so they run against the edges."""
    program, chain = graph.program, explanation.chain[-_LONGEST_CHAIN:]
    either_way = Adjacency.of(
        program.num_nodes, np.r_[program.consumer, program.producer], np.r_[program.producer, program.consumer]
    )
    hops = reach(either_way, mask_of(np.array(chain[-1:]), program.num_nodes)).hops
    near = np.flatnonzero((hops >= 0) & (hops <= _HOPS))
    nearest = near[np.argsort(hops[near], kind="stable")[:_MOST_NEIGHBOURS]]
    is_shown = mask_of(np.r_[nearest, chain], program.num_nodes)
    num_left_out = np.count_nonzero(~is_shown[np.union1d(near, explanation.chain)])

    links = set(pairwise(chain))
    edges = np.c_[program.consumer, program.producer, program.is_call][
        is_shown[program.consumer] & is_shown[program.producer]
    ]
    return Drawing(
        explanation.lines[0] + (f" ({num_left_out:,} more not drawn.)" if num_left_out else ""),
        [_box(graph, explanation, node) for node in np.flatnonzero(is_shown).tolist()],
        [
            Arrow(producer, consumer, bold=(consumer, producer) in links, dashed=bool(is_call))
            for consumer, producer, is_call in np.unique(edges, axis=0).tolist()
        ],
    )


def _box(graph: PrunedGraph, explanation: Explanation, node: int) -> Box:
    note = graph.role_of(node) if graph.kept[node] else "removed"
    if node in explanation.missing:
        look, note = Look.MISSING, "missing"
    elif node in explanation.blocked:
        look = Look.BLOCKED
    elif node in explanation.chain:
        look = Look.FOCUS if node == explanation.chain[-1] else Look.CHAIN
    else:
        look = Look.PLAIN if graph.kept[node] else Look.REMOVED
    origin = (graph.labels[node].name, graph.source_of(node)) if graph.labels else ()
    return Box(node, (f"{node} {graph.operations[node]}", *filter(None, (*origin, note))), look)
