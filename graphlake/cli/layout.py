"""Sentences and tables that fit a terminal of 100 columns."""

import textwrap
from collections.abc import Iterable, Sequence

import click

from graphlake.cli.terminal import print_columns
from graphlake.util.text import printable

Rows = Sequence[Sequence[str]]

_MOST_ROWS = 10
_WIDTH, _GAP, _NARROWEST = 100, 3, 12


def print_sentences(sentences: Iterable[str]) -> None:
    for sentence in sentences:
        click.echo(textwrap.fill(printable(sentence), _WIDTH, break_long_words=False, break_on_hyphens=False))


def print_table(header: Sequence[str], rows: Rows, *, num_texts: int = 1, briefer: Sequence[Rows] = ()) -> None:
    """Print a blank line and the first rows of a table, without its empty columns.

    If the rows are too wide, the first of their `briefer` forms that fits is printed. If none does, texts are cut.
    """
    if not rows:
        return
    filled = [number for number, cells in enumerate(zip(*rows[:_MOST_ROWS], strict=True)) if any(cells)]
    num_texts, room = sum(number < num_texts for number in filled), _WIDTH - _GAP * (len(filled) - 1)
    for form in (rows, *briefer):
        headings, *shown = ([printable(row[number]) for number in filled] for row in (header, *form[:_MOST_ROWS]))
        widths = [max(map(len, cells)) for cells in zip(headings, *shown, strict=True)]
        if sum(widths) <= room:
            break
    while sum(widths) > room and max(widths[:num_texts], default=0) > _NARROWEST:
        widths[widths.index(max(widths[:num_texts]))] -= 1
    click.echo()
    print_columns(headings, [list(map(_cut, row, widths)) for row in shown], num_texts=num_texts)
    if len(rows) > len(shown):
        click.echo(f"and {len(rows) - len(shown):,} more")


def _cut(text: str, width: int) -> str:
    """Cut out the middle, since both ends of a name tell it apart."""
    start = (width - 1) // 3
    return text if len(text) <= width else f"{text[:start]}…{text[start + 1 - width :]}"
