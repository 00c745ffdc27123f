"""Supplying what the Parquet files of older releases lack, so that their readers see today's tables."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from graphlake.lake.manifest import FileRecord
from graphlake.lake.portable_digest import portable_digest_of
from graphlake.lake.schema import Table
from graphlake.storage import storage_for
from graphlake.util.digest import content_digest

T = TypeVar("T")

_RENAMED_TABLES = {f"nnet3_{name}": name for name in ("commands", "buffers", "buffer_accesses", "graph_memory")}
"""Version 1 ingested Kaldi's rows into internal tables, and a later stage copied them to the public ones."""


def with_added_columns(rows: pa.Table, table: Table, columns: Sequence[str], path: str) -> pa.Table:
    """Add the columns that a table declares and that its file is too old to have. Most of them are null.

    Args:
        rows: What was read from the file.
        table: The table, as it is declared today.
        columns: The columns that were asked for.
        path: Where the file lies, which tells its collection.
    """
    present = set(rows.schema.names)
    for position, name in enumerate(columns):
        if name not in present and name in table.schema.names:
            value = pa.scalar(_value_in_older_rows(table.name, name, path), table.schema.field(name).type)
            values = pa.repeat(value, rows.num_rows)
            values = values.dictionary_encode() if value.type == pa.string() else values  # As strings are read.
            rows = rows.add_column(min(position, rows.num_columns), name, values)
    return rows


def _value_in_older_rows(table: str, column: str, path: str) -> object:
    if (table, column) == ("graph_memory", "kind"):  # Version 1 had only Kaldi's computations and TPU graphs.
        return "scheduled" if path.split("/")[-3] == "collection=kaldi-nnet3" else "estimate"
    return None


def by_present_names(by_table: Mapping[str, T]) -> dict[str, T]:
    """Return a shard's files by their tables' names of today. A renamed table's file wins over the copy made of it."""
    return {**by_table, **{new: by_table[old] for old, new in _RENAMED_TABLES.items() if old in by_table}}


def portable_digest(path: str, record: FileRecord) -> str | None:
    """Return the portable digest of a file that holds paths. Versions 1 and 2 did not record it.

    It is None if it must be computed, and the file is missing or damaged.
    """
    if record.portable:
        return record.portable
    with suppress(FileNotFoundError), storage_for(path).open(path) as file:
        if content_digest(file) == record.checksum:
            return portable_digest_of(pq.ParquetFile(file, pre_buffer=False))
    return None
