"""How `graphlake memory` prints a peak for people."""

from graphlake.cli.layout import print_sentences, print_table
from graphlake.ir.short_paths import ShortPaths
from graphlake.tables.peak import Culprit, HeldBuffer, Peak
from graphlake.tables.peak_notes import note_on_unknown, notes_on_buffers
from graphlake.util.text import share_of

_KINDS = {"scheduled": "as scheduled", "estimate": "an estimate before fusion and padding"}


def print_peak(peak: Peak, notes: list[str], short: ShortPaths) -> None:
    """Print the peak, the notes on it, the largest buffers that are alive at it, and their largest totals."""
    print_sentences(_summary(peak, notes, short))
    header = ["Buffer of", "Shape", "Source", "Role", "Unpadded", "Bytes", "Share"]
    rows = [_buffer_row(buffer, peak, short) for buffer in peak.buffers]
    without_layouts = [[name, shape.partition("{")[0], *rest] for name, shape, *rest in rows]
    without_operations = [[name.partition(" (")[0], *rest] for name, *rest in without_layouts]
    print_table(header, rows, num_texts=4, briefer=[without_layouts, without_operations])
    totals = [[short(share.label), f"{share.num_buffers:,}", *_amount(share.bytes, peak)] for share in peak.totals]
    print_table(["Total of", "Buffers", "Bytes", "Share"], totals)


def _summary(peak: Peak, notes: list[str], short: ShortPaths) -> list[str]:
    if not peak.is_known:
        return [note_on_unknown(peak)]
    lines = [f"The peak is {peak.peak_bytes:,} bytes, {_KINDS[peak.kind]}."]
    if running := peak.running:
        source = f" at {short(running.source)}" if running.source else ""
        lines.append(f"It comes at command {peak.peak_command} of {peak.num_commands}: {_name(running)}{source}.")
    return [*lines, *notes, *notes_on_buffers(peak)]


def _buffer_row(buffer: HeldBuffer, peak: Peak, short: ShortPaths) -> list[str]:
    unpadded = f"{buffer.unpadded_bytes:,}" if buffer.padding_bytes else ""
    source = short(buffer.culprit.source or "")
    return [_name(buffer.culprit), buffer.shape or "", source, buffer.role, unpadded, *_amount(buffer.bytes, peak)]


def _name(culprit: Culprit) -> str:
    known_as = culprit.name or culprit.component or culprit.node_id
    return culprit.operation if known_as is None else f"{known_as} ({culprit.operation})"


def _amount(size: int | None, peak: Peak) -> list[str]:
    return ["unknown", ""] if size is None else [f"{size:,}", share_of(size, peak.peak_bytes)]
