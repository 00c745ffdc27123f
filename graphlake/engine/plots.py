"""What a stage shows of its tables: the bars of charts, apart from how Dagster and the report draw them."""

from collections import Counter
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from graphlake.lake.parquet import ShardReader
from graphlake.lake.schema import Table
from graphlake.util.columns import label_positions, numbers

_BINS, _MOST_BARS = 8, 15


class Plot(NamedTuple):
    """A plot is a bar chart of one table, which Dagster and the report show for each collection."""

    table: str
    name: str
    title: str
    bars: Callable[[ShardReader], Mapping[str, int]]
    """Given all of a collection's rows, it returns the height of each bar by its label. It may have none."""
    is_in_report: bool = True
    """False for a plot that only helps on its table's own page in Dagster."""


def histogram_of(
    table: Table,
    column: str,
    name: str,
    title: str,
    show: Callable[[float], str] | None = None,
    only: tuple[str, str] | None = None,
) -> Plot:
    """Plot a column's positive values, in bins of equal ratio.

    Args:
        table: The table.
        column: Its column of numbers.
        name: The plot's name in Dagster's metadata.
        title: Its heading.
        show: Writes the edge of a bin.
        only: Another column, and the text that it has in the rows that count.
    """

    def bars(reader: ShardReader) -> dict[str, int]:
        rows = reader.read(table, [column, only[0]] if only else [column]).drop_null()
        values = numbers(rows.filter(label_positions(rows, only[0], only[1:]) == 0) if only else rows, column)
        if not len(values := values[values > 0]):
            return {}
        is_whole = values.dtype.kind == "i"
        edges = np.unique(np.geomspace(values.min(), values.max(), _BINS + 1).round(0 if is_whole else 2))
        counts = np.bincount(np.searchsorted(edges[1:-1], values, side="right"), minlength=len(edges) - 1)
        names = list(map(show or ("{:,.0f}" if is_whole else "{:,.2f}").format, edges))
        bins: Counter[str] = Counter()
        for label, count in zip([f"{low} to {high}" for low, high in pairwise(names)] or names, counts, strict=True):
            bins[label] += int(count)  # Close edges may be shown alike.
        return bins

    return Plot(table.name, name, title, bars)


def commonest_of(table: Table, column: str, name: str, title: str) -> Plot:
    """Plot how many rows have each of a column's commonest values."""

    def bars(rows: ShardReader) -> dict[str, int]:
        counts: Counter[str] = Counter()
        for batch in rows.batches(table, [column]):
            counts.update(
                {each["values"]: each["counts"] for each in batch[column].drop_null().value_counts().tolist()}
            )
        return largest(counts)

    return Plot(table.name, name, title, bars)


def largest(bars: Mapping[str, int]) -> dict[str, int]:
    """Keep the tallest bars that fit in a chart."""
    return dict(sorted(bars.items(), key=lambda bar: (-bar[1], bar[0]))[:_MOST_BARS])
