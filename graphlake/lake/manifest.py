"""The record of what a stage has published for a collection."""

from collections.abc import Iterator
from typing import Any

import msgspec

from graphlake.digest import digest_of
from graphlake.lake.schema import Table


class FileRecord(msgspec.Struct, frozen=True):
    name: str
    """Relative to the collection's folder: `split=<s>/<fingerprint>.parquet`."""
    rows: int
    size: int
    digest: str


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
    """Something outside the fingerprint went wrong, such as a read, so the next run tries again."""

    @property
    def version(self) -> str:
        """What later stages depend on."""
        return digest_of(self.fingerprint, {table: file.digest for table, file in self.files.items()})


class Manifest(msgspec.Struct, frozen=True):
    shards: list[ShardRecord]
    placeholders: dict[str, FileRecord]
    """The file without rows of each table that would otherwise have none."""
    inputs: dict[str, str]
    """The version of each upstream stage's manifest that this one was built from."""

    @property
    def version(self) -> str:
        return digest_of([shard.version for shard in self.shards])

    def files(self, table: Table) -> Iterator[FileRecord]:
        yield from (shard.files[table.name] for shard in self.shards if table.name in shard.files)
        if table.name in self.placeholders:
            yield self.placeholders[table.name]

    def rows(self, table: Table) -> int:
        return sum(file.rows for file in self.files(table))

    def size(self, table: Table) -> int:
        return sum(file.size for file in self.files(table))

    def findings(self, check_key: str) -> list[str]:
        return [f"{shard.split}/{finding}" for shard in self.shards for finding in shard.findings.get(check_key, [])]
