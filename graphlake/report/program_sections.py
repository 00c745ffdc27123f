"""What the page of a TPU graph or a program says of its structure."""

from collections import Counter

import numpy as np

from graphlake.engine.plots import largest
from graphlake.ir.explanation import PrunedGraph
from graphlake.report import figures
from graphlake.report.computations import call_drawing, computations_of
from graphlake.report.node_drawings import MOST_DRAWN, computation_drawings
from graphlake.report.page import Canvas, Cell, Chart, Section, Sheet, Unit


def program_sections(graph: PrunedGraph, summary: Section) -> list[Section]:
    """Add a graph's counts to the summary, and return the sections on its structure."""
    counts = {
        "Nodes": graph.program.num_nodes,
        "Removed by pruning": np.count_nonzero(~graph.kept),
        "Edges": len(graph.program.consumer),
    }
    summary.facts |= {caption: f"{count:,}" for caption, count in counts.items()}
    summary.warnings += graph.caveats
    summary.charts.append(Chart("Nodes of the commonest opcodes", figures.bars(largest(Counter(graph.operations)))))
    return [_computations_section(graph)]


def _computations_section(graph: PrunedGraph) -> Section:
    section, computations = Section("Computations"), computations_of(graph)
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
