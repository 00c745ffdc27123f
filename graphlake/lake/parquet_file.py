"""Writing one Parquet file, encoded to suit its rows."""

import base64
import posixpath
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from graphlake.lake.encoding import DELTA, Encoding, path_of
from graphlake.lake.manifest import FileRecord, file_name
from graphlake.lake.portable_digest import holds_paths, portable_digest_of
from graphlake.lake.schema import Column, Table
from graphlake.storage import storage_for
from graphlake.util.digest import content_digest
from graphlake.util.scratch import scratch_file

ROW_GROUP_ROWS = 1 << 17
_LONG_LIST = 512
# With fewer rows, numbers are smaller and faster to write and to read without a dictionary page.
_FEW_ROWS = 1 << 12
# With fewer values in each column, zstd saves nothing over Snappy, and is slower to set up.
_FEW_VALUES = 1 << 8
_FEW_CHANGES = 0.15


def open_writer(file: IO[bytes], schema: pa.Schema, encoding: Encoding, stored_schema: pa.Schema) -> pq.ParquetWriter:
    """Start a Parquet file with the settings that all of a lake's files share.

    Args:
        file: Where to write.
        schema: That of the rows that will be given, whose strings may come as dictionaries.
        encoding: How to store the columns.
        stored_schema: The table's schema with its descriptions, which the file records for its readers.
    """
    writer = pq.ParquetWriter(
        file,
        schema,
        compression=encoding.compression,
        use_dictionary=sorted(encoding.dictionary),
        column_encoding=dict.fromkeys(sorted(encoding.delta), DELTA),
        write_statistics=sorted(encoding.statistics),
        write_batch_size=1 << 16,
        max_rows_per_page=ROW_GROUP_ROWS,  # Each page has a price, and only its bytes need a limit.
        # Version 2 leaves the levels of lists uncompressed, and fewer readers know it.
        data_page_version="1.0",
        store_schema=False,
    )
    description = (stored_schema.metadata or {}).get(b"description", b"")
    writer.add_key_value_metadata(
        {"description": description, "ARROW:schema": base64.b64encode(stored_schema.serialize())}
    )
    return writer


def append_rows(writer: pq.ParquetWriter, rows: pa.Table) -> None:
    writer.write_table(rows if rows.schema.equals(writer.schema) else rows.cast(writer.schema), ROW_GROUP_ROWS)


def row_groups_in(file: pq.ParquetFile, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
    return (file.read_row_group(group, columns, use_threads=False) for group in range(file.num_row_groups))


def _preferred_encoding(table: Table, sample: pa.Table, compression: str) -> Encoding:
    """Choose the encoding that suits the sample best, of those that every Parquet reader knows."""
    dictionary: list[str] = []
    delta: list[str] = []
    for column in table.columns:
        if pa.types.is_list(column.type):
            # zstd alone does well on long lists, in little more than half the time.
            if _list_values(sample[column.name]) < _LONG_LIST * sample.num_rows:
                # Differences take half as much room again as a dictionary, and three quarters of the time.
                is_narrow = column.type.value_type in (pa.uint16(), pa.int32())
                (delta if is_narrow else dictionary).append(path_of(column.name, column.type))
        elif column.repetitive:
            if _dictionary_pays(column, sample):
                dictionary.append(column.name)
        elif pa.types.is_int32(column.type) or pa.types.is_int64(column.type):
            delta.append(column.name)
    encoding = Encoding(compression, frozenset(dictionary), frozenset(delta), frozenset(table.key))
    return encoding.with_graph_key() if table.gets_graph_key else encoding


def _dictionary_pays(column: Column, sample: pa.Table) -> bool:
    if not (pa.types.is_floating(column.type) or pa.types.is_integer(column.type)):
        return True
    if sample.num_rows <= ROW_GROUP_ROWS // 2:
        return not 0 < sample.num_rows < _FEW_ROWS
    # zstd alone writes long runs of one value in a fraction of the time. In shorter row groups it is slower to read.
    values, places = sample[column.name].to_numpy(), np.arange(1, sample.num_rows, 61)
    return bool(np.count_nonzero(values[places] != values[places - 1]) > len(places) * _FEW_CHANGES)


def _is_tiny(table: Table, rows: pa.Table) -> bool:
    lists = (rows[column.name] for column in table.columns if pa.types.is_list(column.type))
    return rows.num_rows < _FEW_VALUES and all(_list_values(column) < _FEW_VALUES for column in lists)


def _list_values(column: pa.ChunkedArray) -> int:
    return sum(len(chunk.flatten()) for chunk in column.chunks)


def _row_groups(rows: pa.Table) -> list[pa.Table]:
    return [rows.slice(start, ROW_GROUP_ROWS) for start in range(0, rows.num_rows, ROW_GROUP_ROWS)]


class _DiscardedError(Exception):
    """Raised inside the block that creates a file, so that the file never appears."""


class OpenFile:
    """One Parquet file that a `ShardWriter` is writing.

    It holds a tiny first batch back, because a file that has no more is compressed in another way. So rows must not
    change once they are given.
    """

    def __init__(self, table: Table, folder: str, sample: pa.Table) -> None:
        self._table, self._sample = table, sample
        self._rows, self._name = 0, ""
        self._held: list[pa.Table] = []
        self._writer: pq.ParquetWriter | None = None
        self._stack = ExitStack()
        created = storage_for(folder).create_in(folder, lambda: self._name, durable=False)  # Publishing sees to that.
        self._file: IO[bytes] = self._stack.enter_context(created)

    def write(self, rows: pa.Table) -> None:
        if self._writer is not None:
            encoding = self._encoding.safe_for(_row_groups(rows))
            append_rows(self._writer if encoding == self._encoding else self._start_again(self._writer, encoding), rows)
        elif not self._held and _is_tiny(self._table, rows):
            self._held = [rows]
        else:
            self._start("zstd", rows, [*self._held, rows])
        self._rows += rows.num_rows

    def finish(self, split: str, shard: str | None) -> FileRecord:
        """Complete the file, give it its name, and return its record."""
        with self._stack:
            (self._writer or self._start("snappy", self._sample, self._held)).close()
            size, digest = self._file.tell(), content_digest(self._file)
            name = file_name(split, shard, self._rows, digest)
            self._name = posixpath.basename(name)
            has_paths = self._rows and holds_paths(self._table.schema)
            portable = portable_digest_of(pq.ParquetFile(self._file, pre_buffer=False)) if has_paths else ""
            return FileRecord(name, self._rows, size, digest, portable=portable)

    def discard(self) -> None:
        # Only an exception keeps a file from appearing. Closing may raise its own, as on a full disk.
        with suppress(_DiscardedError, OSError), self._stack:
            raise _DiscardedError

    def _start(self, compression: str, sample: pa.Table, batches: list[pa.Table]) -> pq.ParquetWriter:
        preferred = _preferred_encoding(self._table, max(self._sample, sample, key=len), compression)
        writer = self._open(preferred.safe_for(group for rows in batches for group in _row_groups(rows)), sample.schema)
        for rows in batches:
            append_rows(writer, rows)
        self._sample, self._held = None, []
        return writer

    def _start_again(self, writer: pq.ParquetWriter, encoding: Encoding) -> pq.ParquetWriter:
        """Write the rows so far once more, because PyArrow cannot change a column's encoding within a file."""
        writer.close()
        with scratch_file() as earlier:
            self._file.seek(0)
            shutil.copyfileobj(self._file, earlier)
            self._file.seek(0)
            self._file.truncate()
            written = pq.ParquetFile(earlier, pre_buffer=False)
            writer = self._open(encoding, writer.schema)
            for rows in row_groups_in(written):
                append_rows(writer, rows)
        return writer

    def _open(self, encoding: Encoding, schema: pa.Schema) -> pq.ParquetWriter:
        self._writer = self._stack.enter_context(open_writer(self._file, schema, encoding, self._table.stored_schema))
        self._encoding: Encoding = encoding
        return self._writer
