"""How `graphlake diff` prints a comparison for people."""

import math
from collections.abc import Mapping
from fractions import Fraction

import click

from graphlake.cli.layout import print_sentences, print_table
from graphlake.tables.comparison import Change, Comparison
from graphlake.util.text import printable


def print_comparison(old: str, new: str, comparison: Comparison) -> None:
    """Print both programs' figures, then the lines or modules and the arguments that changed."""
    click.echo(f"Old: {printable(old)}\nNew: {printable(new)}")
    print_sentences(comparison.notes)
    figures = {"Peak bytes": comparison.peak_bytes, "FLOPs": comparison.comparable_flops}
    figures |= {f"{operation} bytes": change for operation, change in comparison.collectives.items()}
    rows = [[name, *_cells(change), _growth(change)] for name, change in figures.items()]
    print_table(["One step", "Old", "New", "Change", "Growth"], rows)

    totals = comparison.totals
    _print_changes("Peak bytes of", {total.label: total.peak_bytes for total in totals})
    _print_changes("FLOPs of", {total.label: total.flops for total in totals})
    _print_changes("Collective bytes of", {total.label: total.collective_bytes for total in totals})
    if arguments := comparison.arguments:
        rows = [[each.name, each.old or "absent", each.new or "absent"] for each in arguments]
        print_table(["Changed argument", "Old", "New"], rows, num_texts=3)
    else:
        click.echo("\nNo argument has changed its shape or type.")


def excesses(comparison: Comparison, limit: Fraction) -> list[str]:
    """Return a sentence for the peak and one for the FLOPs, each if it grew by more than a share of itself."""
    sentences = [
        f"{subject} grew from {change.old:,} to {change.new:,} ({_growth(change)}), "
        f"which is more than the limit of {float(100 * limit):g}%."
        for subject, change in (("The peak", comparison.peak_bytes), ("The FLOPs", comparison.comparable_flops))
        if change.growth is not None and change.growth > limit
    ]
    if (comparison.comparable_flops.old is None) != (comparison.comparable_flops.new is None):
        sentences.append("The FLOPs of one program are unknown, so they may have grown by more than the limit.")
    if sizes := ", ".join(map(str, comparison.sizes_left_out)):
        sentences.append(f"Only the old program was read with {sizes}, so the limit cannot be checked. Give --dim.")
    return sentences


def _print_changes(heading: str, changes: Mapping[str, Change]) -> None:
    largest_first = sorted(changes.items(), key=lambda item: -abs(item[1].difference))
    rows = [[label, *_cells(change)] for label, change in largest_first if change.difference]
    print_table([heading, "Old", "New", "Change"], rows)


def _cells(change: Change) -> list[str]:
    old, new = ("unknown" if figure is None else f"{figure:,}" for figure in (change.old, change.new))
    return [old, new, "" if change.growth is None else f"{change.difference:+,}"]


def _growth(change: Change) -> str:
    growth = change.growth
    return "" if growth is None else "new" if growth == math.inf else f"{float(growth):+.1%}"
