"""Histograms of features as rows of a table, which is how they pass from shards to the merge."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from graphlake.engine.stage import Task
from graphlake.hlo.training_tables import FEATURE
from graphlake.lake.schema import Column, Table
from graphlake.util.arrays import Floats, Ints
from graphlake.util.columns import label_positions, labels, numbers
from graphlake.util.histogram import Histograms, merged_in_groups
from graphlake.util.summaries import summarize

FEATURE_SET = Column(
    "feature_set",
    pa.string(),
    "Which rows the figures cover: `nodes`, `pruned_nodes` or `configs`. A layout config counts once for each slot.",
)
VALUE_COUNTS = Table(
    "value_counts",
    "How often each value of each feature occurs in a shard. In a large one, a value may have several rows.",
    key=(),
    columns=(
        FEATURE_SET,
        FEATURE,
        Column("value", pa.float32(), "The value.", repetitive=False),
        Column("count", pa.int64(), "How often it occurs.", repetitive=False),
    ),
    internal=True,
)

_VALUES_PER_BLOCK = 1 << 18  # They fit the processor's cache.
_LONG_COLUMN = 1 << 14  # Shorter ones are not worth a call each.
_ROWS_PER_WRITE = 1 << 18


@dataclass(frozen=True)
class FeatureNumbering:
    """Gives each feature of each set a number of its own, so that they are all counted and merged together."""

    sets: tuple[str, ...]
    names: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.sets) * len(self.names)

    def number(self, feature_set: str, name: str) -> int:
        return self.sets.index(feature_set) * len(self.names) + self.names.index(name)

    def numbers_of(self, rows: pa.Table) -> Ints:
        sets = label_positions(rows, FEATURE_SET.name, self.sets).astype(np.int64)
        return sets * len(self.names) + label_positions(rows, FEATURE.name, self.names)

    def columns(self, features: Ints) -> dict[str, pa.Array]:
        """The reverse of `numbers_of`."""
        sets, names = np.divmod(features.astype(np.int32), len(self.names))
        return {FEATURE_SET.name: labels(self.sets, sets), FEATURE.name: labels(self.names, names)}


def count_features(
    batches: Iterable[pa.Table], names: Sequence[str], weight: str | None = None
) -> Iterator[Histograms]:
    """Numbers the features in the order of `names`. A row counts once, or as often as its column `weight` says."""
    for batch in batches:
        if batch.num_rows >= _LONG_COLUMN and not weight:
            for number, name in enumerate(names):
                yield Histograms.of_column(numbers(batch, name)).numbered_from(number)
            continue
        for first, block in _blocks(batch, names):
            if weight:
                yield Histograms.of_weighted_matrix(block, numbers(batch, weight)).numbered_from(first)
            else:
                yield Histograms.of_matrix(block).numbered_from(first)


def write_counts(task: Task, table: Table, numbering: FeatureNumbering, parts: Iterable[Histograms]) -> None:
    for group in merged_in_groups(parts, _ROWS_PER_WRITE):
        task.output.write(table, numbering.columns(group.features) | {"value": group.values, "count": group.counts})


def summarize_counts(task: Task, table: Table, numbering: FeatureNumbering) -> pa.Table:
    """For a task of `per_split`: the columns of `feature_stats`, with a row for each feature that has values."""

    def read() -> Iterator[Histograms]:
        for rows in task.inputs.batches(table):
            yield Histograms(numbering.numbers_of(rows), numbers(rows, "value"), numbers(rows, "count"))

    summaries = summarize(read, len(numbering))
    present = np.flatnonzero(summaries["count"])
    return pa.table(numbering.columns(present) | {name: column[present] for name, column in summaries.items()})


def _blocks(batch: pa.Table, names: Sequence[str]) -> Iterator[tuple[int, Floats]]:
    """New matrices with a row for each feature, and the position of their first. A small batch gives one."""
    for rows in batch.select(names).combine_chunks().to_batches() if batch.num_rows else ():
        width = max(1, _VALUES_PER_BLOCK // rows.num_rows)
        for first in range(0, len(names), width):
            block = rows.select(range(first, min(first + width, len(names))))
            yield first, block.to_tensor(row_major=False).to_numpy().T
