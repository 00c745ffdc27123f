"""A shard's rows in memory, for work that writes no file."""

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from graphlake.lake.parquet import ShardReader, ShardWriter, columns_of
from graphlake.lake.schema import Table


class RowsInMemory(ShardWriter, ShardReader):
    """This writer keeps the rows that it is given, and can be read like a shard's files.

    Args:
        only: The names of the tables to keep, if not all.
    """

    def __init__(self, only: Container[str] | None = None) -> None:
        ShardReader.__init__(self, {})
        self._only, self._parts = only, defaultdict[str, list[pa.Table]](list)

    def write(self, table: Table, rows: pa.Table | Mapping[str, Any]) -> None:
        if self._only is None or table.name in self._only:
            self._parts[table.name].append(table.rows(columns_of(rows) if isinstance(rows, pa.Table) else rows))

    def num_rows(self, table: Table) -> int:
        return sum(part.num_rows for part in self._parts[table.name])

    def read(self, table: Table, columns: Sequence[str] | None = None) -> pa.Table:
        rows = pa.concat_tables(self._parts[table.name] or [table.schema.empty_table()])
        return rows if columns is None else rows.select(columns)

    def batches(self, table: Table, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        if self.num_rows(table):
            yield self.read(table, columns)
