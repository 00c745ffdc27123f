"""Reading and writing the Parquet files of one shard."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from graphlake.lake.manifest import FileRecord
from graphlake.lake.migrations.rows import with_added_columns
from graphlake.lake.parquet_file import OpenFile
from graphlake.lake.schema import Table
from graphlake.storage import storage_for

Files = Mapping[str, Sequence[str]]
"""Paths by table name."""


# A file up to this size is read with one call, and needs no descriptor afterwards.
_SMALL_BYTES = 1 << 20
_MOST_KEPT_COLUMNS, _MOST_KEPT_CELLS = 8, 10 << 20


class ShardReader(ExitStack):
    """A shard reader reads the Parquet files of one shard, table by table.

    Strings usually come dictionary-encoded. A table without files has no rows. With `keep_narrow_tables`, a small table
    of few columns is decoded only once, which suits a stage's checks.
    """

    def __init__(self, files: Files, *, keep_narrow_tables: bool = False) -> None:
        super().__init__()
        self._paths, self._keeps_narrow_tables = files, keep_narrow_tables
        self._opened: dict[str, pq.ParquetFile] = {}
        self._kept: dict[str, pa.Table | None] = {}
        """The decoded rows by table, or None where they are too many to keep."""

    def num_rows(self, table: Table) -> int:
        if (rows := self._shared(table, ())) is not None:
            return int(rows.num_rows)
        return sum(file.metadata.num_rows for _, file in self._files(table))

    def read(self, table: Table, columns: Sequence[str] | None = None) -> pa.Table:
        return self._read(table, columns) if (rows := self._shared(table, columns)) is None else rows

    def batches(self, table: Table, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """About one row group at a time, for tables that may not fit in memory."""
        if (rows := self._shared(table, columns)) is not None:
            yield rows
            return
        if len(paths := self._paths.get(table.name, ())) > 1:
            for path in paths:
                with ShardReader({table.name: [path]}) as one:  # This reader would keep them all open.
                    yield from one.batches(table, columns)
            return
        for path, file in self._files(table):
            for group in range(file.num_row_groups):
                yield with_added_columns(file.read_row_group(group, columns, use_threads=False), table, columns, path)

    def _shared(self, table: Table, columns: Sequence[str] | None) -> pa.Table | None:
        if not self._keeps_narrow_tables or len(table.columns) > _MOST_KEPT_COLUMNS or not self._paths.get(table.name):
            return None
        if table.name not in self._kept:
            kept = [column.name for column in table.columns if not column.is_bulky]
            is_small = sum(file.metadata.num_rows for _, file in self._files(table)) * len(kept) <= _MOST_KEPT_CELLS
            self._kept[table.name] = self._read(table, kept).unify_dictionaries().combine_chunks() if is_small else None
        rows, wanted = self._kept[table.name], table.schema.names if columns is None else columns
        return rows.select(wanted) if rows is not None and set(wanted) <= set(rows.schema.names) else None

    def _read(self, table: Table, columns: Sequence[str] | None) -> pa.Table:
        parts = [
            with_added_columns(file.read(columns, use_threads=False), table, columns, path)
            for path, file in self._files(table)
        ]
        if not parts:
            return table.schema.empty_table().select(columns or table.schema.names)
        return pa.concat_tables(parts)

    def head(self, table: Table, rows: int, columns: Sequence[str]) -> pa.Table:
        """At most so many rows from the start."""
        for path, file in self._files(table):
            for batch in file.iter_batches(rows, [0][: file.num_row_groups], columns, use_threads=False):
                return with_added_columns(pa.Table.from_batches([batch]), table, columns, path)
        return table.schema.empty_table().select(columns)

    def _files(self, table: Table) -> Iterator[tuple[str, pq.ParquetFile]]:
        strings = [column.name for column in table.columns if column.type == pa.string()]
        for path in self._paths.get(table.name, ()):
            if path not in self._opened:
                file = self._open(path)
                try:
                    self._opened[path] = pq.ParquetFile(file, read_dictionary=strings, pre_buffer=False)
                except KeyError:  # PyArrow wants every one of these columns to be in the file.
                    present = set(strings).intersection(pq.read_schema(file).names)
                    self._opened[path] = pq.ParquetFile(file, read_dictionary=present, pre_buffer=False)
            yield path, self._opened[path]

    def _open(self, path: str) -> IO[bytes] | pa.BufferReader:
        file = self.enter_context(storage_for(path).open(path))
        if file.seek(0, os.SEEK_END) > _SMALL_BYTES:
            return file
        with file:
            file.seek(0)
            return pa.BufferReader(file.read())


class ShardWriter:
    """Writes a file under `<folder>/<table>/` for each table that is given rows. Files appear only at `finish`."""

    def __init__(self, folder: str, split: str, shard: str | None) -> None:
        self._folder, self._split, self._shard = folder, split, shard
        self._open: dict[str, OpenFile] = {}

    def write(self, table: Table, rows: pa.Table | Mapping[str, Any]) -> None:
        """Add at least one row group, so give many rows at once. Columns are cast to their declared types."""
        rows = table.rows_to_write(columns_of(rows) if isinstance(rows, pa.Table) else rows)
        if rows.num_rows:
            self.start(table, rows)
            self._open[table.name].write(rows)

    def start(self, table: Table, sample: pa.Table) -> None:
        """Give a table its file, encoded to suit the sample, even if no rows follow."""
        if table.name not in self._open:
            self._open[table.name] = OpenFile(table, f"{self._folder}/{table.name}/split={self._split}", sample)

    def finish(self) -> dict[str, FileRecord]:
        return {name: self._open.pop(name).finish(self._split, self._shard) for name in list(self._open)}

    def discard(self) -> None:
        """Forget all that was written."""
        while self._open:
            self._open.popitem()[1].discard()


def columns_of(rows: pa.Table) -> dict[str, pa.ChunkedArray]:
    return dict(zip(rows.column_names, rows.columns, strict=True))
