"""What the page of a TPU graph says of its configs."""

import numpy as np

from graphlake.hlo.collections import Kind
from graphlake.hlo.stored import config_costs, config_slices
from graphlake.hlo.tables import LAYOUT_CHOICES, LAYOUT_CONFIGS, TILE_CONFIGS
from graphlake.ir.explanation import PrunedGraph
from graphlake.ir.tables import EDGES
from graphlake.lake.parquet import ShardReader
from graphlake.reader.views import ShardViews
from graphlake.report import figures
from graphlake.report.node_drawings import focus_drawings, slot_drawings
from graphlake.report.page import Canvas, Cell, Chart, Section, Sheet, Unit
from graphlake.report.slots import SlotEffects, slot_effects
from graphlake.util.arrays import Floats, Ints, Mask
from graphlake.util.text import counted, listed

CONFIG_TABLES = (TILE_CONFIGS, LAYOUT_CONFIGS, LAYOUT_CHOICES)

_MOST_POINTS, _MOST_SLOTS = 500, 12


def config_sections(
    reader: ShardReader, graph_id: str, graph: PrunedGraph, kind: Kind, summary: Section
) -> list[Section]:
    """Add a graph's runtimes to the summary, and return the sections on its slots if it has any."""
    views = ShardViews(reader)
    number = views.graphs.ids.index(graph_id)
    costs, effects = config_costs(reader)[list(config_slices(views.graphs))[number]], slot_effects(reader, graph_id)
    counts = {"Configs": len(costs), "Slots": len(effects.node_ids)}
    summary.facts |= {caption: f"{count:,}" for caption, count in counts.items() if count}
    if len(measured := np.sort(costs[costs > 0])):
        summary.charts.append(_runtime_chart(measured, is_relative=kind == "tile"))
    if not len(effects.node_ids):
        return []
    is_own_edge = views.graphs.graph_of(reader.read(EDGES, ["graph_id"])) == number
    focus_edges = views.select("focus").edges[is_own_edge]
    focus = _focus_section(graph, effects.node_ids, focus_edges)
    return [_slots_section(graph, effects, focus_edges), focus] if len(measured) else [focus]


def _runtime_chart(costs: Floats, *, is_relative: bool) -> Chart:
    ranks = np.linspace(0, len(costs) - 1, min(len(costs), _MOST_POINTS)).round().astype(np.int64)
    title, unit, scale = ("Runtime ÷ the default's", "", 1) if is_relative else ("Runtime", "s", 1e-9)
    figure = figures.curve(ranks + 1, costs[ranks] * scale, "Configs, fastest first", title, unit)
    note = f"{counted(len(costs), 'measured config')}. Slowest ÷ fastest is {costs[-1] / costs[0]:.2f}."
    return Chart("Runtimes", figure, note)


def _slots_section(graph: PrunedGraph, effects: SlotEffects, focus_edges: Mask) -> Section:
    """The chart, the drawing and the table all show the same slots."""
    section, mattering = Section("Slots that matter"), effects.that_matter
    if not mattering:
        section.notes.append("No slot's layout explains 1% of the variance in runtime, and more than chance would.")
        return section
    shown = mattering[:_MOST_SLOTS]
    count = sum(map(len, mattering))
    section.notes.append(
        "A slot matters if its layout explains at least 1% of the variance in runtime, and more than chance would. "
        f"That is so for {count:,} of the {len(effects.node_ids):,} slots."
    )
    if count > len(mattering):
        section.notes.append("Slots that always change together cannot be told apart, so the first stands for all.")
    if len(shown) < len(mattering):
        section.notes.append(f"These are the {len(shown)} that explain most.")
    section.charts.append(_effects_chart(graph, effects, shown))
    drawings = slot_drawings(graph, focus_edges, effects.node_ids, [tied[0] for tied in shown])
    section.canvases.append(Canvas("These slots and their neighbours", drawings, "Arrows follow the data."))
    section.sheets.append(_effects_sheet(graph, effects, shown))
    return section


def _focus_section(graph: PrunedGraph, slot_nodes: Ints, focus_edges: Mask) -> Section:
    drawings = focus_drawings(graph, focus_edges, slot_nodes)
    drawn = np.isin(slot_nodes, [box.id for drawing in drawings for box in drawing.boxes])
    note = "" if drawn.all() else f"{drawn.sum():,} of the {len(drawn):,} slots are drawn."
    return Section("Focus view", canvases=[Canvas("All configurable nodes and their neighbours", drawings, note)])


def _effects_chart(graph: PrunedGraph, effects: SlotEffects, shown: list[list[int]]) -> Chart:
    rows = {
        f"slot {slot}: {graph.operations[effects.node_ids[slot]]}": [
            (each.layout, each.change) for each in effects.choices_of(slot)
        ]
        for slot, *_ in shown
    }
    note = "A dot is one layout. It compares the geometric mean runtime of the configs that take it with that of all."
    return Chart("What each layout does to the runtime", figures.changes(rows, "Change in runtime"), note)


def _effects_sheet(graph: PrunedGraph, effects: SlotEffects, shown: list[list[int]]) -> Sheet:
    units: dict[str, Unit] = {"Slot": "id", "Node": "text", "Changes with slots": "text"}
    units |= {"Variance explained": "share", "Layout": "text", "Configs": "count", "Runtime": "change"}
    rows: list[list[Cell]] = [
        [slot, graph.name_of(effects.node_ids.item(slot)), listed(others, 5), effects.explained.item(slot), *choice]
        for slot, *others in shown
        for choice in effects.choices_of(slot)
    ]
    return Sheet("Layouts of these slots", units, rows, "Axes are listed from minor to major.")
