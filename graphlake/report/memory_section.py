"""A graph's memory: live bytes over its commands, and what holds the peak."""

import numpy as np

from graphlake.ir.buffers import COMMANDS
from graphlake.ir.shard_graphs import rows_of
from graphlake.lake.parquet import ShardReader
from graphlake.report import figures
from graphlake.report.page import Cell, Chart, Section, Sheet, Unit
from graphlake.tables.peak import HeldBuffer, Peak
from graphlake.util.columns import numbers

_MOST_POINTS, _MOST_BUFFERS = 2000, 1000
_KINDS = {"scheduled": "As the compiler scheduled it.", "estimate": "An estimate before fusion and padding."}
_AMOUNT: dict[str, Unit] = {"Size": "bytes", "Share of the peak": "share"}


def memory_section(reader: ShardReader, graph_id: str, peak: Peak, notes: list[str]) -> Section:
    """Make the section on a graph's memory. The notes say what its peak covers."""
    section = Section("Memory")
    if len(live := numbers(rows_of(reader, COMMANDS, graph_id, ["live_bytes"]), "live_bytes")):
        # The highest of each run of commands stands for it, so no peak is lost.
        runs = np.array_split(np.arange(len(live)), min(len(live), _MOST_POINTS))
        commands = np.array([run[live[run].argmax()] for run in runs])
        figure = figures.curve(commands, live[commands], "Command", "Live bytes", "B", is_level=True)
        section.charts.append(Chart("Live bytes over the commands", figure, _note(peak, notes)))
    if peak.buffers:
        by = "source line" if any(buffer.culprit.source for buffer in peak.buffers) else "component or operation"
        totals = [[share.label, share.num_buffers, *_amount(share.bytes, peak)] for share in peak.totals]
        units: dict[str, Unit] = {"Held by": "text", "Buffers": "count"}
        section.sheets.append(Sheet(f"The peak, by {by}", units | _AMOUNT, totals))
        units = {"Name": "text", "Node": "id", "Operation": "text", "Shape": "text", "Source": "text"}
        buffers = [_buffer_row(buffer, peak) for buffer in peak.buffers[:_MOST_BUFFERS]]
        note = f"The largest {len(buffers):,} of {len(peak.buffers):,}." * (len(buffers) < len(peak.buffers))
        section.sheets.append(Sheet("Buffers alive at the peak", units | _AMOUNT, buffers, note))
    return section


def _note(peak: Peak, notes: list[str]) -> str:
    sentences = [_KINDS[peak.kind]]
    if running := peak.running:
        what = ", ".join(filter(None, (running.name, running.component, running.operation, running.source)))
        sentences.append(f"The peak comes at command {peak.peak_command:,} ({what}).")
    return " ".join([*sentences, *notes])


def _buffer_row(buffer: HeldBuffer, peak: Peak) -> list[Cell]:
    of = buffer.culprit
    return [of.name or of.component, of.node_id, of.operation, buffer.shape, of.source, *_amount(buffer.bytes, peak)]


def _amount(size: int | None, peak: Peak) -> list[Cell]:
    return [size, None if size is None else size / max(peak.peak_bytes, 1)]
