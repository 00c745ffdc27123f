"""What the page of a TPU graph or a program says of its structure."""

from collections import Counter

import numpy as np

from graphlake.engine.plots import largest
from graphlake.ir.explanation import PrunedGraph
from graphlake.report import figures
from graphlake.report.computations import Computation, call_drawing, computations_of
from graphlake.report.node_drawings import MOST_DRAWN, computation_drawings, removed_drawings
from graphlake.report.page import Canvas, Cell, Chart, Section, Sheet, Unit

_MOST_REMOVED = 5000


def program_sections(graph: PrunedGraph, summary: Section) -> list[Section]:
    """Add a graph's counts to the summary, and return the sections on its structure."""
    counts = {
        "Nodes": graph.program.num_nodes,
        "Removed by pruning": np.count_nonzero(~graph.kept),
        "Edges": len(graph.program.consumer),
    }
    summary.facts |= {caption: f"{count:,}" for caption, count in counts.items()}
    # The quality checks may have said so already.
    if not any(doubt in warning for doubt in graph.program.doubts.values() for warning in summary.warnings):
        summary.warnings += graph.caveats
    summary.charts.append(Chart("Nodes of the commonest opcodes", figures.bars(largest(Counter(graph.operations)))))
    computations = computations_of(graph)
    sections = [_computations_section(graph, computations)]
    return sections if graph.kept.all() else [_removed_section(graph, computations), *sections]


def _removed_section(graph: PrunedGraph, computations: list[Computation]) -> Section:
    removed, is_input = np.flatnonzero(~graph.kept), graph.program.nodes_with("input")
    computation_of = {node: each.name for each in computations for node in each.nodes[~graph.kept[each.nodes]].tolist()}
    units: dict[str, Unit] = {"Name": "text", "Node": "id", "Operation": "text", "Computation": "text"}
    units |= {"Source": "text", "Reason": "text"}
    rows: list[list[Cell]] = [
        [
            graph.labels[node].name if graph.labels else None,
            node,
            graph.operations[node],
            computation_of[node],
            graph.source_of(node) if graph.labels else None,
            "unused input" if is_input[node] else "unreachable",
        ]
        for node in removed[:_MOST_REMOVED].tolist()
    ]
    note = f"These are the first {len(rows):,} of {len(removed):,}." if len(rows) < len(removed) else ""
    return Section(
        "Removed by pruning",
        notes=["No output, side effect or configurable node needs these nodes."],
        canvases=[Canvas("Removed nodes, and the kept ones that they take", removed_drawings(graph, computations))],
        sheets=[Sheet("Removed nodes", units, rows, note)],
    )


def _computations_section(graph: PrunedGraph, computations: list[Computation]) -> Section:
    section = Section("Computations")
    if len(computations) > 1:
        note = "Arrows lead to what is called. Small computations that are called alike share a box."
        section.canvases.append(Canvas("Calls", [call_drawing(graph, computations)], note))
        units: dict[str, Unit] = {"Computation": "text", "Called by": "text", "Nodes": "count", "Removed": "count"}
        rows: list[list[Cell]] = [
            [each.name, each.called_by, len(each.nodes), int((~graph.kept[each.nodes]).sum()) or None]
            for each in sorted(computations, key=lambda each: -len(each.nodes))
        ]
        section.sheets.append(Sheet("All computations", units, rows))
    note = "Arrows follow the data."
    if graph.program.num_nodes > MOST_DRAWN:
        note += f" The largest come first, up to {MOST_DRAWN:,} nodes in all."
    section.canvases.append(Canvas("Nodes of each computation", computation_drawings(graph, computations), note))
    return section
