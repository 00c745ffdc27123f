"""What the page of a program says of the cost of a step."""

from graphlake.ir.short_paths import ShortPaths
from graphlake.lake.parquet import ShardReader
from graphlake.report.page import Cell, Section, Sheet, Unit
from graphlake.tables.blame import NO_MODULE, Grouping, short_paths_in
from graphlake.tables.cost_notes import notes_on_cost
from graphlake.tables.step_cost import StepCost, step_cost_in
from graphlake.util.text import in_units

_MOST_ROWS = 1000
_GROUPINGS: tuple[Grouping, ...] = ("line", "module")


def cost_section(reader: ShardReader, graph_id: str, summary: Section) -> Section:
    """Add a program's FLOPs to the summary, and return the section on its costs."""
    by_line, by_module = (step_cost_in(reader, graph_id, by) for by in _GROUPINGS)
    flops, short = by_line.summary["flops"], short_paths_in(reader, graph_id)
    summary.facts["FLOPs of a step"] = "unknown" if flops is None else in_units(flops, "").strip()
    section = Section("Costs", notes=notes_on_cost(by_line))
    if any(share.label != NO_MODULE for share in by_module.totals):
        section.sheets.append(_totals_sheet("A step, by module", "Module", by_module, short))
    if by_line.totals:
        section.sheets.append(_totals_sheet("A step, by source line", "Source line or operation", by_line, short))
    if transfers := [each for each in (*by_line.collectives, by_line.copies) if each.count]:
        units: dict[str, Unit] = {"Operation": "text", "Instructions": "count", "Runs": "count", "Bytes": "bytes"}
        rows: list[list[Cell]] = [[each.operation, each.count, each.runs, each.bytes] for each in transfers]
        section.sheets.append(Sheet("Collectives and copies in a step", units, rows))
    return section


def _totals_sheet(title: str, heading: str, step: StepCost, short: ShortPaths) -> Sheet:
    units: dict[str, Unit] = {heading: "text", "FLOPs": "flops", "Share of the FLOPs": "share"}
    units |= {"Bytes read and written": "bytes", "Instructions of unknown cost": "count"}
    rows: list[list[Cell]] = [
        [
            short(share.label),
            share.flops if step.has_flops else None,
            share.flops / step.whole.flops if step.whole.flops else None,
            share.bytes_accessed,
            share.num_unknown or None,
        ]
        for share in step.totals[:_MOST_ROWS]
    ]
    note = f"These {len(rows):,} of {len(step.totals):,} cost the most." if len(rows) < len(step.totals) else ""
    return Sheet(title, units, rows, note)
