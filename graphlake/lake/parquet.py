"""Reading and writing the Parquet files of one shard, which has one file for each table that it has rows in."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from graphlake.lake.graph_key import rows_with_graph_key
from graphlake.lake.manifest import FileRecord
from graphlake.lake.migrations.rows import with_added_columns
from graphlake.lake.parquet_file import OpenFile, row_groups_in
from graphlake.lake.schema import Table
from graphlake.storage import storage_for

Files = Mapping[str, Sequence[str]]
"""The paths of some Parquet files, by table name."""

# A file up to this size is read with one call, and needs no descriptor afterwards.
_SMALL_BYTES = 1 << 20
_MOST_CACHED_COLUMNS = 8
_MOST_CACHED_CELLS = 10 << 20


class ShardReader(ExitStack):
    """Reads tables from a given set of files. Use it in a `with` block, which closes them.

    It gives every column that a table declares, whichever release wrote the files. Strings come dictionary-encoded. A
    table without files has no rows.

    Args:
        files: The files of each table.
        keep_narrow_tables: Whether a small table of few columns is decoded only once, which suits a stage's checks.
    """

    def __init__(self, files: Files, *, keep_narrow_tables: bool = False) -> None:
        super().__init__()
        self._paths, self._may_cache = files, keep_narrow_tables
        self._opened: dict[str, pq.ParquetFile] = {}
        self._cache: dict[str, pa.Table] = {}

    def num_rows(self, table: Table) -> int:
        return sum(self._file(table, path).metadata.num_rows for path in self._paths.get(table.name, ()))

    def splits(self, table: Table) -> Iterator[str]:
        """Yield the split of each of a table's rows, which only their files' folders say."""
        for path in self._paths.get(table.name, ()):
            yield from [path.split("/")[-2].removeprefix("split=")] * self._file(table, path).metadata.num_rows

    def read(self, table: Table, columns: Sequence[str] | None = None) -> pa.Table:
        """Return all of a table's rows, with the given columns or else with all that it declares."""
        columns = table.schema.names if columns is None else columns
        rows = self._cached(table, columns)
        return self._read(table, columns) if rows is None else rows

    def batches(self, table: Table, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """Yield about one row group at a time, for tables that may not fit in memory."""
        paths, columns = self._paths.get(table.name, ()), table.schema.names if columns is None else columns
        if (rows := self._cached(table, columns)) is not None:
            yield rows
            return
        for path in paths:
            with ShardReader({}) as passing:  # This reader would keep them all open.
                file = (self if len(paths) == 1 or path in self._opened else passing)._file(table, path)
                for rows in row_groups_in(file, columns):
                    yield with_added_columns(rows, table, columns, path)

    def head(self, table: Table, rows: int, columns: Sequence[str]) -> pa.Table:
        """Return at most so many rows from the start of the first file that has any."""
        for path in self._paths.get(table.name, ()):
            file = self._file(table, path)
            for batch in file.iter_batches(rows, [0][: file.num_row_groups], columns, use_threads=False):
                return with_added_columns(pa.Table.from_batches([batch]), table, columns, path)
        return table.schema.empty_table().select(columns)

    def _read(self, table: Table, columns: Sequence[str]) -> pa.Table:
        parts = [
            with_added_columns(self._file(table, path).read(columns, use_threads=False), table, columns, path)
            for path in self._paths.get(table.name, ())
        ]
        return pa.concat_tables(parts) if parts else table.stored_schema.empty_table().select(columns)

    def _cached(self, table: Table, columns: Sequence[str]) -> pa.Table | None:
        """Return the rows from the cache, after filling it. Return None if they are not worth keeping there."""
        if not self._may_cache or len(table.columns) > _MOST_CACHED_COLUMNS or not self._paths.get(table.name):
            return None
        kept = [column.name for column in table.columns if not column.is_bulky]
        if table.name not in self._cache and self.num_rows(table) * len(kept) <= _MOST_CACHED_CELLS:
            self._cache[table.name] = self._read(table, kept).unify_dictionaries().combine_chunks()
        rows = self._cache.get(table.name)
        return rows.select(columns) if rows is not None and set(columns) <= set(rows.schema.names) else None

    def _file(self, table: Table, path: str) -> pq.ParquetFile:
        if path not in self._opened:
            file = self.enter_context(storage_for(path).open(path))
            if file.seek(0, os.SEEK_END) <= _SMALL_BYTES:
                file.seek(0)
                with file as whole:
                    file = pa.BufferReader(whole.read())
            strings = {column.name for column in table.columns if column.type == pa.string()}
            try:
                self._opened[path] = pq.ParquetFile(file, read_dictionary=strings, pre_buffer=False)
            except KeyError:  # PyArrow wants every one of these columns to be in the file.
                strings &= set(pq.read_schema(file).names)
                self._opened[path] = pq.ParquetFile(file, read_dictionary=strings, pre_buffer=False)
        return self._opened[path]


class ShardWriter:
    """Writes a file under `<folder>/<table>/` for each table that is given rows. Files appear only at `finish`.

    Args:
        folder: Where the files go, usually a stage's staging folder.
        collection: The shard's collection.
        split: The shard's split.
        shard: The shard's name, or None for the file that stands for a table without rows.
    """

    def __init__(self, folder: str, collection: str, split: str, shard: str | None) -> None:
        self._folder, self._collection, self._split, self._shard = folder, collection, split, shard
        self._open: dict[str, OpenFile] = {}

    def write(self, table: Table, rows: pa.Table | Mapping[str, Any]) -> None:
        """Add rows to a table. Each call adds at least one row group, so give many rows at once.

        Args:
            table: The table's declaration.
            rows: An Arrow table, or the values of each column by its name. They are cast to the declared types.
        """
        rows = table.rows_to_write(columns_of(rows) if isinstance(rows, pa.Table) else rows)
        if rows.num_rows:
            if table.gets_graph_key:
                rows = rows_with_graph_key(rows, self._collection, self._split)
            self.start(table, rows)
            self._open[table.name].write(rows)

    def transaction(self) -> AbstractContextManager[None]:
        """Enclose the writes of one source file. A writer that holds rows back drops them if the block raises."""
        return nullcontext()

    def flush(self) -> None:
        """Write the rows that were held back."""

    def start(self, table: Table, sample: pa.Table) -> None:
        """Give a table its file, encoded to suit the sample, even if no rows follow."""
        if table.name not in self._open:
            self._open[table.name] = OpenFile(table, f"{self._folder}/{table.name}/split={self._split}", sample)

    def finish(self) -> dict[str, FileRecord]:
        """Complete the files, and return their records by table name."""
        return {name: self._open.pop(name).finish(self._split, self._shard) for name in list(self._open)}

    def discard(self) -> None:
        """Forget all that was written and not finished."""
        while self._open:
            self._open.popitem()[1].discard()


def columns_of(rows: pa.Table) -> dict[str, pa.ChunkedArray]:
    return dict(zip(rows.column_names, rows.columns, strict=True))
