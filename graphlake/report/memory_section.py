"""A graph's memory: live bytes over its commands, and what holds the peak."""

from collections.abc import Collection, Iterator

import numpy as np

from graphlake.ir.buffers import COMMANDS
from graphlake.ir.shard_graphs import rows_of
from graphlake.ir.short_paths import ShortPaths
from graphlake.lake.parquet import ShardReader
from graphlake.report import figures
from graphlake.report.page import Cell, Chart, Section, Sheet, Unit
from graphlake.tables.blame import Grouping, short_paths_in
from graphlake.tables.peak import HeldBuffer, Peak, peak_in, totals_of
from graphlake.tables.peak_notes import note_on_unknown, notes_on, notes_on_buffers
from graphlake.util.arrays import Ints
from graphlake.util.columns import numbers
from graphlake.util.text import byte_size

_MOST_POINTS, _MOST_BUFFERS = 2000, 1000
_CAPTIONS = {"scheduled": "Peak memory, as scheduled", "estimate": "Peak memory, estimated"}
_KINDS = {
    "scheduled": "The memory follows the order in which the compiler scheduled the program.",
    "estimate": "The memory is an estimate, before fusion and padding.",
}


def memory_section(reader: ShardReader, graph_id: str, holds: Collection[str], summary: Section) -> Section:
    """Add a graph's peak to the summary, and return the section on its memory."""
    peak, short = peak_in(reader, graph_id), short_paths_in(reader, graph_id)
    if not peak.is_known:
        summary.facts["Peak memory"] = "unknown"
        return Section("Memory", notes=[note_on_unknown(peak)])
    summary.facts[_CAPTIONS[peak.kind]] = byte_size(peak.peak_bytes)
    notes = [_KINDS[peak.kind], *_on_the_command(peak, short), *notes_on(peak, holds), *notes_on_buffers(peak)]
    section = Section("Memory", notes=notes)
    if len(live := numbers(rows_of(reader, COMMANDS, graph_id, ["live_bytes"]), "live_bytes")):
        section.charts.append(_live_bytes_chart(live))
    if peak.buffers:
        section.sheets += [*_totals_sheets(peak, short), _buffers_sheet(peak, short)]
    return section


def _on_the_command(peak: Peak, short: ShortPaths) -> Iterator[str]:
    if running := peak.running:
        parts = (running.name, running.component, running.operation, short(running.source or ""))
        yield f"The peak comes at command {peak.peak_command:,} ({', '.join(filter(None, parts))})."


def _live_bytes_chart(live: Ints) -> Chart:
    # The highest of each run of commands stands for it, so no peak is lost.
    runs = np.array_split(np.arange(len(live)), min(len(live), _MOST_POINTS))
    commands = np.array([run[live[run].argmax()] for run in runs])
    figure = figures.curve(commands, live[commands], "Command", "Live bytes", "B", is_level=True)
    return Chart("Live bytes over the commands", figure)


def _totals_sheets(peak: Peak, short: ShortPaths) -> Iterator[Sheet]:
    """Add the peak up in each way that the graph has labels for."""
    culprits = [buffer.culprit for buffer in peak.buffers]
    ways: dict[Grouping, str] = {}
    if any(culprit.module for culprit in culprits):
        ways["module"] = "module"
    if any(culprit.name for culprit in culprits):
        ways["role"] = "role"
    ways["line"] = "source line" if any(culprit.source for culprit in culprits) else "component or operation"
    for by, words in ways.items():
        shares = totals_of(peak.buffers, by)
        rows = [[short(share.label), share.num_buffers, *_amount(share.bytes, peak)] for share in shares]
        yield Sheet(f"The peak, by {words}", {"Held by": "text", "Buffers": "count", **_amount_units(peak)}, rows)


def _buffers_sheet(peak: Peak, short: ShortPaths) -> Sheet:
    def row_of(buffer: HeldBuffer) -> list[Cell]:
        culprit = buffer.culprit
        named = [culprit.name or culprit.component, culprit.node_id, culprit.operation, buffer.shape]
        return [*named, short(culprit.source or ""), *_amount(buffer.bytes, peak)]

    units: dict[str, Unit] = {"Name": "text", "Node": "id", "Operation": "text", "Shape": "text", "Source": "text"}
    rows = list(map(row_of, peak.buffers[:_MOST_BUFFERS]))
    note = f"These are the largest {len(rows):,} of {len(peak.buffers):,}." if len(rows) < len(peak.buffers) else ""
    return Sheet("Buffers alive at the peak", units | _amount_units(peak), rows, note)


def _amount_units(peak: Peak) -> dict[str, Unit]:
    return {
        "Size": "bytes",
        "Share of the peak" if peak.held_bytes == peak.peak_bytes else "Share of their sum": "share",
    }


def _amount(size: int | None, peak: Peak) -> list[Cell]:
    return [size, None if size is None else size / max(peak.held_bytes, 1)]
