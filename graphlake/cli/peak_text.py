"""How `graphlake memory` prints a peak for people."""

import click

from graphlake.cli.terminal import print_columns
from graphlake.tables.peak import Culprit, HeldBuffer, Peak
from graphlake.util.text import printable

_MOST_ROWS, _LONGEST_SHAPE = 10, 48
_KINDS = {"scheduled": "as scheduled", "estimate": "an estimate before fusion and padding"}


def print_peak(peak: Peak, notes: list[str]) -> None:
    """Print the peak, the notes on it, the largest buffers that are alive at it, and their largest totals."""
    for line in _summary(peak, notes):
        click.echo(printable(line))
    if peak.buffers:
        _print_buffers(peak)
        _print_totals(peak)


def _summary(peak: Peak, notes: list[str]) -> list[str]:
    lines = [f"The peak is {peak.peak_bytes:,} bytes, {_KINDS[peak.kind]}."]
    if running := peak.running:
        source = f" at {running.source}" if running.source else ""
        lines.append(f"It comes at command {peak.peak_command} of {peak.num_commands}: {_name(running)}{source}.")
    lines += notes
    if (held := sum(share.bytes for share in peak.totals)) != peak.peak_bytes:
        lines.append(f"The buffers below add up to {held:,} bytes: some are compressed, or freed and allocated again.")
    return lines


def _print_buffers(peak: Peak) -> None:
    header = ["Buffer of", "Shape", "Source", "Role", "Unpadded", "Bytes", "Share"]
    rows = [_buffer_row(buffer, peak) for buffer in peak.buffers[:_MOST_ROWS]]
    _print_table(header, rows, len(peak.buffers), num_texts=4)


def _buffer_row(buffer: HeldBuffer, peak: Peak) -> list[str]:
    shape = buffer.shape or ""
    brief_shape = shape if len(shape) <= _LONGEST_SHAPE else f"{shape[: _LONGEST_SHAPE - 3]}..."
    roles = ", ".join(role for role, has in (("input", buffer.is_input), ("output", buffer.is_output)) if has)
    unpadded = f"{buffer.unpadded_bytes:,}" if buffer.padding_bytes else ""
    source = buffer.culprit.source or ""
    return [_name(buffer.culprit), brief_shape, source, roles, unpadded, *_amount(buffer.bytes, peak)]


def _print_totals(peak: Peak) -> None:
    rows = [[share.label, f"{share.num_buffers:,}", *_amount(share.bytes, peak)] for share in peak.totals[:_MOST_ROWS]]
    _print_table(["Total of", "Buffers", "Bytes", "Share"], rows, len(peak.totals), num_texts=1)


def _print_table(header: list[str], rows: list[list[str]], num_rows: int, *, num_texts: int) -> None:
    """Without its empty columns."""
    filled = [number for number, cells in enumerate(zip(*rows, strict=True)) if any(cells)]
    header, *rows = ([printable(row[number]) for number in filled] for row in (header, *rows))
    click.echo()
    print_columns(header, rows, num_texts=sum(number < num_texts for number in filled))
    if num_rows > len(rows):
        click.echo(f"and {num_rows - len(rows):,} more")


def _name(culprit: Culprit) -> str:
    known_as = culprit.name or culprit.component or culprit.node_id
    return culprit.operation if known_as is None else f"{known_as} ({culprit.operation})"


def _amount(size: int | None, peak: Peak) -> list[str]:
    return ["unknown", ""] if size is None else [f"{size:,}", f"{size / max(peak.peak_bytes, 1):.1%}"]
