"""Manifests: the record of what one stage has published for one collection.

A manifest lists the stage's shards, and each shard its Parquet files. It also describes its tables, so that a reader
needs neither the stage nor its plugin.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, Self

import msgspec
import pyarrow as pa
from msgspec.structs import replace

from graphlake.lake.graph_key import lacks_graph_key, schema_with_graph_key
from graphlake.lake.schema import Table
from graphlake.lake.splits import split_word
from graphlake.util.digest import digest_of


class FileRecord(msgspec.Struct, frozen=True, omit_defaults=True):
    """The record of one Parquet file of a table."""

    name: str
    """Its path within the collection's folder, as `file_name` gives it."""
    rows: int
    size: int
    digest: str
    """The digest of the bytes that its stage wrote. It stands for the rows in whatever is derived from them."""
    reencoded: str = ""
    """The digest of its present bytes, if a migration has written its rows again."""
    portable: str = ""
    """The portable digest of its rows, if they name source files."""

    @property
    def split(self) -> str:
        return self.name.partition("/")[0].removeprefix("split=")

    @property
    def checksum(self) -> str:
        """The digest that the file has if it is intact."""
        return self.reencoded or self.digest


class ShardRecord(msgspec.Struct, frozen=True):
    """The record of one finished shard: what it was built from, its files, and what the checks found."""

    split: str
    name: str
    fingerprint: str
    """A digest of the shard's inputs, the stage's version and its options."""
    files: dict[str, FileRecord]
    """Its files, by table. A table for which the shard has no rows has no entry."""
    findings: dict[str, list[str]] = {}
    """What each check found, by the key of each one that found something."""
    notes: Any = None
    """What the stage's `execute` returned."""
    provisional: bool = False
    """Whether `verify` has found its rows wrong, so that the next run does it again."""
    pool: str = ""
    """The shard of derived tables that it shares with other small ones, if any."""


class TableRecord(msgspec.Struct, frozen=True):
    """What a manifest says of one of its tables: enough to find and to read it without its declaration."""

    name: str
    internal: bool
    arrow_schema: bytes
    """The serialized schema, without descriptions. It has no columns if it was lost with all of the files."""

    @classmethod
    def of(cls, name: str, internal: bool, schema: pa.Schema) -> Self:
        return cls(name, internal, pa.schema(field.remove_metadata() for field in schema).serialize().to_pybytes())

    @property
    def schema(self) -> pa.Schema:
        return pa.ipc.read_schema(pa.py_buffer(self.arrow_schema))

    @property
    def lacks_graph_key(self) -> bool:
        """Whether its files are too old to have the graph key, which they would get today."""
        return not self.internal and lacks_graph_key(self.schema)

    def is_like(self, table: Table) -> bool:
        """Return whether the table was published as it is declared now. The graph key is left to the migration."""
        return self.internal == table.internal and _schema_today(self).equals(table.stored_schema)


@lru_cache(maxsize=1024)
def _schema_today(table: TableRecord) -> pa.Schema:
    """Return a table's schema with the graph key. Planning asks for the same few thousands of times."""
    return table.schema if table.internal else schema_with_graph_key(table.schema)


class Manifest(msgspec.Struct, frozen=True):
    """The record of what one stage has published for one collection, and of what that was built from."""

    shards: list[ShardRecord]
    placeholders: dict[str, FileRecord]
    """The file without rows of each table that would otherwise have none."""
    inputs: dict[str, str]
    """The version of each upstream stage's manifest that this one was built from."""
    tables: dict[str, TableRecord]
    version: str
    """A digest of the files' content. Later stages record it in their `inputs`."""
    stage_version: int
    options: dict[str, Any]
    format: int
    """The version of the lake's format."""
    code: str = ""
    """A digest of the plugin file that declares the stage. It is empty for a built-in stage."""
    holds: tuple[str, ...] = ()
    """What the collection holds, in the words of its format's declaration. Only a format's manifest has any."""

    def has_as_declared(self, table: Table) -> bool:
        """Say whether it has the table, with the declared columns."""
        return table.name in self.tables and self.tables[table.name].is_like(table)

    def files(self, table: str) -> Iterator[FileRecord]:
        yield from (shard.files[table] for shard in self.shards if table in shard.files)
        if table in self.placeholders:
            yield self.placeholders[table]

    def rows(self, table: str) -> int:
        return sum(file.rows for file in self.files(table))

    def size(self, table: str) -> int:
        return sum(file.size for file in self.files(table))

    def without(self, tables: set[str]) -> Self:
        """Return what is left once another stage writes these tables. This stage is then due to be built again."""

        def rest(by_table: dict[str, Any]) -> dict[str, Any]:
            return {name: value for name, value in by_table.items() if name not in tables}

        shards = [replace(shard, files=rest(shard.files)) for shard in self.shards]
        return replace(
            self, shards=shards, placeholders=rest(self.placeholders), tables=rest(self.tables), stage_version=0
        )


def version_of(shards: list[ShardRecord]) -> str:
    """Return the `version` of a manifest that has these shards."""
    return digest_of([(s.split, s.name + s.pool, {t: file.digest for t, file in s.files.items()}) for s in shards])


def file_name(split: str, shard: str | None, rows: int, checksum: str) -> str:
    """Return a file's path within its collection's folder. It holds the checksum, so it stands for one content only."""
    # Hugging Face datasets fails on a split without rows, so it must leave out a file that has none.
    word = split_word(split) if rows else "empty"
    return f"split={split}/{word}-{checksum}-{shard_mark(shard)}.parquet"


def shard_mark(shard: str | None) -> str:
    """Return the end of the names of a shard's files, which is the same in all its tables."""
    return digest_of(shard)[:12]
