"""Writers that keep a shard's rows in memory: for good, or until there are enough to write."""

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from graphlake.lake.parquet import ShardReader, ShardWriter, columns_of
from graphlake.lake.schema import Table

_MOST_BUFFERED_CELLS = 1 << 22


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
            self._parts[table.name].append(_as_declared(table, rows))

    def num_rows(self, table: Table) -> int:
        return sum(part.num_rows for part in self._parts[table.name])

    def read(self, table: Table, columns: Sequence[str] | None = None) -> pa.Table:
        rows = pa.concat_tables(self._parts[table.name] or [table.schema.empty_table()])
        return rows if columns is None else rows.select(columns)

    def batches(self, table: Table, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        if self.num_rows(table):
            yield self.read(table, columns)


class BufferedWriter(ShardWriter):
    """This writer collects the rows of many small source files, and passes them on to another in a few large writes."""

    def __init__(self, output: ShardWriter) -> None:
        self._output = output
        self._writes: list[tuple[Table, pa.Table]] = []
        self._num_cells = 0

    def write(self, table: Table, rows: pa.Table | Mapping[str, Any]) -> None:
        rows = _as_declared(table, rows)
        self._writes.append((table, rows))
        self._num_cells += rows.num_rows * rows.num_columns

    @contextmanager
    def transaction(self) -> Iterator[None]:
        start = len(self._writes)
        try:
            yield
        except BaseException:
            del self._writes[start:]
            raise
        if self._num_cells > _MOST_BUFFERED_CELLS:
            self.flush()

    def flush(self) -> None:
        tables, parts = {}, defaultdict(list)
        for table, rows in self._writes:
            tables[table.name] = table
            parts[table.name].append(rows)
        self.discard()
        for name, table in tables.items():
            self._output.write(table, pa.concat_tables(parts.pop(name)).combine_chunks())

    def discard(self) -> None:
        self._writes, self._num_cells = [], 0


def _as_declared(table: Table, rows: pa.Table | Mapping[str, Any]) -> pa.Table:
    if not isinstance(rows, pa.Table):
        return table.rows(rows)
    return rows if rows.schema.equals(table.schema) else table.rows(columns_of(rows))
