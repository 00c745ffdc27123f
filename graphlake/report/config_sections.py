"""What the page of a TPU graph says of its configs."""

from itertools import groupby, islice

import numpy as np

from graphlake.hlo.collections import Kind
from graphlake.hlo.stored import config_costs, config_slices
from graphlake.hlo.tables import LAYOUT_CHOICES, LAYOUT_CONFIGS, TILE_CONFIGS
from graphlake.ir.explanation import PrunedGraph
from graphlake.ir.tables import EDGES
from graphlake.lake.parquet import ShardReader
from graphlake.reader.views import ShardViews
from graphlake.report import figures
from graphlake.report.node_drawings import focus_drawings
from graphlake.report.page import Canvas, Cell, Chart, Section, Sheet, Unit
from graphlake.report.slots import SlotEffects, slot_effects
from graphlake.util.arrays import Floats, Mask
from graphlake.util.text import counted

CONFIG_TABLES = (TILE_CONFIGS, LAYOUT_CONFIGS, LAYOUT_CHOICES)

_MOST_POINTS, _PLOTTED_SLOTS, _LISTED_SLOTS = 500, 12, 50


def config_sections(
    reader: ShardReader, graph_id: str, graph: PrunedGraph, kind: Kind, summary: Section
) -> list[Section]:
    """Add a graph's runtimes to the summary, and return the section on its slots if it has any."""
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
    return [_slots_section(graph, effects, views.select("focus").edges[is_own_edge])]


def _runtime_chart(costs: Floats, *, is_relative: bool) -> Chart:
    ranks = np.linspace(0, len(costs) - 1, min(len(costs), _MOST_POINTS)).round().astype(np.int64)
    title, unit, scale = ("Runtime ÷ the default's", "", 1) if is_relative else ("Runtime", "s", 1e-9)
    figure = figures.curve(ranks + 1, costs[ranks] * scale, "Configs, fastest first", title, unit)
    note = f"{counted(len(costs), 'measured config')}. Slowest ÷ fastest is {costs[-1] / costs[0]:.2f}."
    return Chart("Runtimes", figure, note)


def _slots_section(graph: PrunedGraph, effects: SlotEffects, focus_edges: Mask) -> Section:
    section = Section("Slots")
    drawings = focus_drawings(graph, focus_edges, effects.node_ids, effects.ranking)
    drawn = np.isin(effects.node_ids, [box.id for drawing in drawings for box in drawing.boxes])
    note = "The configurable nodes, with what they take and what takes them."
    note += f" {drawn.sum():,} of {len(drawn):,} slots are drawn." * (not drawn.all())
    section.canvases.append(Canvas("Focus view", drawings, note))
    is_varied = effects.is_varied
    if slots := [slot for slot in effects.ranking if is_varied[slot]]:
        section.charts.append(_effects_chart(graph, effects, slots))
        section.sheets.append(_effects_sheet(graph, effects, slots[:_LISTED_SLOTS]))
    return section


def _effects_chart(graph: PrunedGraph, effects: SlotEffects, ranked: list[int]) -> Chart:
    rows = {}
    for _, tied in islice(groupby(ranked, effects.explained.item), _PLOTTED_SLOTS):
        slot, *others = tied
        label = f"slot {slot}{f' +{len(others)}' * bool(others)}: {graph.operations[effects.node_ids[slot]]}"
        rows[label] = [(each.layout, each.change) for each in effects.choices_of(slot)]
    note = (
        "A dot is one layout: the geometric mean runtime of the configs that take it, against that of all. "
        "Slots that always change together cannot be told apart, and share a row (+)."
    )
    return Chart("The slots that matter most", figures.changes(rows, "Change in runtime"), note)


def _effects_sheet(graph: PrunedGraph, effects: SlotEffects, slots: list[int]) -> Sheet:
    units: dict[str, Unit] = {"Slot": "id", "Node": "text", "Variance explained": "share"}
    units |= {"Layout": "text", "Configs": "count", "Runtime": "change"}
    rows: list[list[Cell]] = [
        [slot, graph.name_of(effects.node_ids.item(slot)), max(0, effects.explained.item(slot)), *choice]
        for slot in slots
        for choice in effects.choices_of(slot)
    ]
    return Sheet("Layouts of the slots that matter most", units, rows, "Axes are listed from minor to major.")
