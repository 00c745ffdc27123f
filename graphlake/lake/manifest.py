"""The record of what a stage has published for a collection. It needs no declaration to be understood."""

from collections.abc import Iterator
from typing import Any, Self

import msgspec
import pyarrow as pa

from graphlake.lake.schema import Table
from graphlake.util.digest import digest_of


class FileRecord(msgspec.Struct, frozen=True, omit_defaults=True):
    """One Parquet file of a table."""

    name: str
    """Relative to the collection's folder, as `file_name` gives it."""
    rows: int
    size: int
    digest: str
    """Of the bytes that its stage wrote. It stands for the rows in whatever is derived from them."""
    reencoded: str = ""
    """The digest of its present bytes, if a migration has written the same rows in another encoding."""
    portable: str = ""
    """The `PortableDigest` of its rows, if they hold paths."""

    @property
    def split(self) -> str:
        return self.name.partition("/")[0].removeprefix("split=")

    @property
    def checksum(self) -> str:
        """The digest that the file has if it is intact."""
        return self.reencoded or self.digest


class ShardRecord(msgspec.Struct, frozen=True):
    split: str
    name: str
    fingerprint: str
    """Of the shard's inputs, the stage's version and its options."""
    files: dict[str, FileRecord]
    """By table. A table for which the shard has no rows has no entry."""
    findings: dict[str, list[str]] = {}
    """By the key of each check that found something."""
    notes: Any = None
    """What the stage's `execute` returned."""
    provisional: bool = False
    """Its rows are in doubt, so the next run does it again."""
    pool: str = ""
    """The shard of derived tables that it shares with other small ones, if any."""


class TableRecord(msgspec.Struct, frozen=True):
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

    def is_like(self, table: Table) -> bool:
        return self.internal == table.internal and self.schema.equals(table.schema)


class Manifest(msgspec.Struct, frozen=True):
    shards: list[ShardRecord]
    placeholders: dict[str, FileRecord]
    """The file without rows of each table that would otherwise have none."""
    inputs: dict[str, str]
    """The version of each upstream stage's manifest that this one was built from."""
    tables: dict[str, TableRecord]
    version: str
    """Of the files' content."""
    stage_version: int
    options: dict[str, Any]
    format: int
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

    def without(self, tables: set[str]) -> "Manifest":
        """What is left once another stage writes these tables. The stage is then due to be built again."""
        shards = [msgspec.structs.replace(shard, files=_without(shard.files, tables)) for shard in self.shards]
        return msgspec.structs.replace(
            self,
            shards=shards,
            placeholders=_without(self.placeholders, tables),
            tables=_without(self.tables, tables),
            stage_version=0,
        )


def version_of(shards: list[ShardRecord]) -> str:
    return digest_of([(s.split, s.name + s.pool, {t: file.digest for t, file in s.files.items()}) for s in shards])


def _without(by_table: dict[str, Any], tables: set[str]) -> dict[str, Any]:
    return {name: value for name, value in by_table.items() if name not in tables}
