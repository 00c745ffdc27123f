"""In words: why a node was kept or removed, and what cannot be computed without some nodes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from graphlake.errors import GraphlakeError
from graphlake.graph.adjacency import Adjacency
from graphlake.graph.computability import Computability, computability
from graphlake.graph.reach import reach
from graphlake.ir.graphs import ANCHOR_ROLES, ProgramGraphs
from graphlake.ir.pruning import roles_that_count
from graphlake.ir.short_paths import ShortPaths
from graphlake.util.arrays import Ints, Mask, mask_of
from graphlake.util.text import counted, listed, printable

_MOST_LISTED = 8


class NodeLabel(NamedTuple):
    """A node as its program's author knows it. The fields are columns of `instructions`."""

    name: str
    computation: str
    operation: str
    shape: str
    op_name: str | None
    source_file: str | None
    source_line: int | None
    module: str | None = None

    @property
    def source(self) -> str | None:
        return f"{self.source_file}:{self.source_line}" if self.source_file and self.source_line else self.source_file


@dataclass(frozen=True)
class PrunedGraph:
    """One whole program, and what pruning made of it."""

    program: ProgramGraphs
    kept: Mask
    labels: Sequence[NodeLabel] = ()
    """One for each node, or none at all if the source does not name its nodes."""

    @cached_property
    def anchors(self) -> dict[str, Mask]:
        """The nodes that are kept for their own sake, by role."""
        roles = roles_that_count(self.program)
        return {role: mask_of(roles.named(role).node, self.program.num_nodes) for role in ANCHOR_ROLES}

    @cached_property
    def caveats(self) -> list[str]:
        """A sentence if its structure cannot be trusted."""
        return [f"Its structure cannot be trusted: {doubt}." for doubt in self.program.doubts.values()]

    @cached_property
    def operations(self) -> list[str]:
        """What each node does. A label also knows the operations that the dataset has no number for."""
        return [label.operation for label in self.labels] or self.program.operations().to_pylist()

    @cached_property
    def _short(self) -> ShortPaths:
        return ShortPaths(label.source_file for label in self.labels if label.source_file)

    def source_of(self, node: int) -> str:
        """Return a node's `file:line` with a short path, or nothing if it has none."""
        return self._short(self.labels[node].source or "")

    def name_of(self, node: int) -> str:
        if not self.labels:
            return f"{node} ({self.operations[node]})"
        label = self.labels[node]
        return printable(f"{node} {label.name} ({', '.join(filter(None, (label.operation, self.source_of(node))))})")

    def role_of(self, node: int) -> str | None:
        """Say why a node is kept for its own sake, if it is."""
        return next((ANCHOR_ROLES[role] for role, nodes in self.anchors.items() if nodes[node]), None)

    def check_has(self, nodes: Sequence[int]) -> None:
        for node in nodes:
            if not 0 <= node < self.program.num_nodes:
                raise GraphlakeError(
                    f"There is no node {node}: this graph has nodes 0 to {self.program.num_nodes - 1}."
                )


@dataclass(frozen=True)
class Explanation:
    """An answer in words, and the nodes that a drawing of it shows."""

    lines: list[str]
    """The first is a sentence that stands alone."""
    chain: list[int]
    """The nodes that it is about. Each needs the next."""
    missing: Sequence[int] = ()
    blocked: frozenset[int] = frozenset()
    """The nodes that cannot be computed."""


def explain_node(graph: PrunedGraph, node: int) -> Explanation:
    graph.check_has([node])
    subject = f"Node {graph.name_of(node)}"
    if not graph.kept[node]:
        return Explanation([*_why_removed(graph, node), *graph.caveats], [node])
    if graph.caveats:
        return Explanation([f"{subject} is kept, because this graph is not pruned.", *graph.caveats], [node])
    needs = reach(graph.program.dependencies, np.logical_or.reduce(list(graph.anchors.values())))
    if not needs.reached[node]:
        return Explanation([f"{subject} is an unused input, kept because of --keep-unused-inputs."], [node])
    chain = needs.way_to(node)
    role = graph.role_of(chain[0])
    if len(chain) == 1:
        return Explanation(
            [f"{subject} is kept for its own sake, as {'an' if role == 'output' else 'a'} {role}."], chain
        )
    headline = (
        f"{subject} is kept: the {role} {graph.name_of(chain[0])} needs it, {counted(len(chain) - 1, 'edge')} away."
    )
    return Explanation([headline, *_chain_lines(graph, chain)], chain)


def explain_without(graph: PrunedGraph, missing: Sequence[int], node: int | None) -> Explanation:
    """The chain that is returned leads to a missing node from `node` if that fails, else from the first failure."""
    graph.check_has([*missing, *([] if node is None else [node])])
    result = computability(graph.program.dependencies, mask_of(np.array(missing), graph.program.num_nodes))
    outputs, blocked = graph.anchors["output"], ~result.computable
    failed_outputs = np.flatnonzero(outputs & blocked)
    failed_effects = np.flatnonzero(graph.anchors["side_effect"] & ~outputs & blocked)
    loss = f"{len(failed_outputs):,} of {counted(int(outputs.sum()), 'output')} cannot be computed"
    verdict = loss if len(failed_outputs) else "every output can still be computed"
    if graph.caveats:  # Its outputs are not known.
        verdict = f"{counted(int((blocked & ~result.missing).sum()), 'other node')} cannot be computed, by its edges"
    lines = [f"Without {_listed(graph, np.unique(missing))}, {verdict}.", *graph.caveats]
    if node is not None and not blocked[node]:
        lines.append(f"Node {graph.name_of(node)} can still be computed.")
    elif node is not None and not outputs[node]:
        lines += _failure(graph, result, "Node", node)
    for output in failed_outputs.tolist():
        lines += _failure(graph, result, "Output", output)
    if len(failed_effects):
        lines.append(f"{counted(len(failed_effects), 'side effect')} cannot run: {_listed(graph, failed_effects)}.")
    failures = [*([node] if node is not None and blocked[node] else []), *failed_outputs, *failed_effects, *missing]
    _, chain = _faults(result, failures[0])
    return Explanation(lines, chain, missing, frozenset(np.flatnonzero(blocked).tolist()))


def _why_removed(graph: PrunedGraph, node: int) -> Iterator[str]:
    program = graph.program
    reason = "an unused input" if program.nodes_with("input")[node] else "unreachable"
    yield f"Node {graph.name_of(node)} was removed as {reason}: no output, side effect or configurable node needs it."
    consumers = Adjacency.of(program.num_nodes, program.producer, program.consumer)
    if not consumers.degrees[node]:
        yield "Nothing consumes it."
        return
    removed = np.unique(program.consumer[program.producer == node])
    yield f"All that consumes it was removed too: {_listed(graph, removed)}."
    dead_ends = reach(consumers, mask_of(np.array([node]), program.num_nodes)).reached & (consumers.degrees == 0)
    yield f"Its value ends in what nothing consumes: {_listed(graph, np.flatnonzero(dead_ends))}."


def _failure(graph: PrunedGraph, result: Computability, noun: str, node: int) -> Iterator[str]:
    subject = f"{noun} {graph.name_of(node)}"
    if result.missing[node]:
        yield f"{subject} is itself missing."
        return
    faults, chain = _faults(result, node)
    yield f"{subject} lacks {_listed(graph, faults)}:"
    yield from _chain_lines(graph, chain)
    # A program's results are the elements of one tuple, and some of them may not be affected.
    if graph.operations[node] == "tuple":
        elements = np.unique(graph.program.producer[graph.program.consumer == node])
        lost = elements[~result.computable[elements]]
        yield f"  It loses {len(lost):,} of its {counted(len(elements), 'element')}: {_listed(graph, lost)}."


def _faults(result: Computability, node: int) -> tuple[Ints, list[int]]:
    """The missing nodes that a node lacks, and a shortest chain to the nearest."""
    seed = mask_of(np.array([node]), len(result.missing))
    faults = result.at_fault(seed)
    return faults, result.blame(seed).way_to(int(faults[0]))


def _chain_lines(graph: PrunedGraph, chain: list[int]) -> Iterator[str]:
    program = graph.program
    calls = set(
        zip(program.consumer[program.is_call].tolist(), program.producer[program.is_call].tolist(), strict=True)
    )
    yield f"  {graph.name_of(chain[0])}"
    for consumer, producer in pairwise(chain):
        yield f"    {'calls' if (consumer, producer) in calls else 'takes'} {graph.name_of(producer)}"


def _listed(graph: PrunedGraph, nodes: Ints) -> str:
    return listed(nodes.tolist(), _MOST_LISTED, graph.name_of)
