"""A lake as its manifests have it: which files each table has, and whether the table lags.

A table *lags* in a collection if it was never built there, or was built from anything but what the lake now holds. A
*pool* is a group of small shards, which share one file in each derived table.
"""

import os
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import pyarrow as pa

from graphlake.errors import GraphlakeError, LakeChangedError
from graphlake.lake.folder import LakeFolder
from graphlake.lake.manifest import FileRecord, Manifest, TableRecord
from graphlake.lake.migrations.manifests import load_manifest, upgraded
from graphlake.lake.migrations.rows import portable_digest
from graphlake.lake.parquet import ShardReader
from graphlake.lake.portable_digest import holds_paths
from graphlake.lake.schema import Table
from graphlake.storage import storage_for
from graphlake.storage.base import map_in_threads
from graphlake.util.digest import content_digest, digest_of

_ATTEMPTS = 5


@dataclass(frozen=True)
class StoredFile:
    """A Parquet file of a table: where it lies, and what its manifest says of it."""

    path: str
    record: FileRecord

    @property
    def split(self) -> str:
        return self.record.split

    def is_intact(self, *, by_size: bool = False) -> bool:
        """Return whether the file is there and has its checksum, or with `by_size` just its size."""
        try:
            with storage_for(self.path).open(self.path) as file:
                if by_size:
                    return file.seek(0, os.SEEK_END) == self.record.size
                return content_digest(file) == self.record.checksum
        except FileNotFoundError:
            return False


@dataclass(frozen=True)
class StoredShard:
    """The published files that hold the same graphs in several tables."""

    split: str
    name: str
    files: dict[str, StoredFile]
    """Its file in each table that it has rows in. The files of its pool have other graphs' rows too."""
    pool: str
    """The name of its pool, or its own name if it is in none."""

    @property
    def size(self) -> int:
        return sum(file.record.size for file in self.files.values())

    @property
    def paths(self) -> dict[str, list[str]]:
        return {table: [file.path] for table, file in self.files.items()}

    @contextmanager
    def open(self, *tables: Table, by_size: bool = False) -> Iterator[ShardReader]:
        """Check the files of the given tables, by default all, and give a reader of them.

        Raises:
            LakeChangedError: A file is gone, or is not as it was published. `by_size` compares only its size.
            GraphlakeError: A file cannot be read.
        """
        files = {name: file for name, file in self.files.items() if not tables or any(t.name == name for t in tables)}
        try:
            for file in files.values():
                if not file.is_intact(by_size=by_size):
                    raise changed(file.path)
            with open_files(files) as reader:
                yield reader
        except FileNotFoundError as error:
            raise changed(error.filename or str(error)) from None
        except (pa.ArrowInvalid, OSError) as error:
            raise GraphlakeError(f"Cannot read {', '.join(file.path for file in files.values())}: {error}") from error


def open_files(files: Mapping[str, StoredFile]) -> ShardReader:
    """Return a reader of one file for each table. It does not check that they are intact."""
    return ShardReader({table: [file.path] for table, file in files.items()})


def changed(path: str) -> LakeChangedError:
    """Return the error for a published file that is gone or is not as its manifest says."""
    return LakeChangedError(
        f"{path} has changed or gone. After a run, open the dataset again, or pin the lake again. "
        "If there was none, the file is damaged, and `graphlake run` rebuilds it."
    )


class LakeState:
    """What a lake's manifests say. It is the one way to a lake's files, for readers and for runs.

    A collection's manifests are read at their first use, and then stay as they are unless `save` changes them. They are
    always in today's format, whichever release wrote them.
    """

    def __init__(self, lake: LakeFolder) -> None:
        self.lake = lake
        self._manifests: dict[str, dict[str, Manifest]] = {}

    @classmethod
    def of_one_moment(cls, lake: LakeFolder) -> Self:
        """Read all manifests as they were at one moment, without the lock.

        What is the same at two readings was so between them. Raises LakeChangedError if a run keeps changing them.
        """
        earlier = cls(lake)
        for _ in range(_ATTEMPTS):
            state = cls(lake)
            if earlier.all_manifests() == state.all_manifests():
                return state
            earlier = state
        raise LakeChangedError(f"A run is changing {lake.root}. Try again when it has ended.")

    @cached_property
    def _folders(self) -> list[str]:
        return self.lake.collections()

    @property
    def collections(self) -> list[str]:
        """The collections for which anything has been published."""
        return sorted(name for name in {*self._folders, *self._manifests} if self.manifests(name))

    def all_manifests(self) -> dict[str, dict[str, Manifest]]:
        return {collection: self.manifests(collection) for collection in self.collections}

    def manifests(self, collection: str) -> dict[str, Manifest]:
        """Return a collection's manifests, by stage name. Raises DamagedRecordError if one is damaged."""
        if collection not in self._manifests:
            stages = self.lake.stages(collection) if collection in self._folders else []
            loaded = map_in_threads(self.lake.storage, partial(self._load, collection), stages)
            self._manifests[collection] = {stage: found for stage, found in zip(stages, loaded, strict=True) if found}
        return self._manifests[collection]

    def _load(self, collection: str, stage: str) -> Manifest | None:
        stored = load_manifest(self.lake, f"manifests/{collection}/{stage}.json")
        return stored and upgraded(self.lake, collection, stage, stored)

    def save(self, collection: str, stage: str, manifest: Manifest) -> None:
        """Replace a stage's manifest, or delete it if the new one has no tables. The caller holds the lock."""
        name = f"manifests/{collection}/{stage}.json"
        if manifest.tables:
            self.lake.save(name, manifest)
            self.manifests(collection)[stage] = manifest
        else:
            self.lake.storage.remove(self.lake.private(name))
            self.manifests(collection).pop(stage, None)

    def holds(self, collection: str) -> frozenset[str]:
        """Return what a collection holds, as its format declared it. Readers ask this, and never go by its name."""
        return frozenset(word for manifest in self.manifests(collection).values() for word in manifest.holds)

    def collections_holding(self, word: str) -> list[str]:
        return [collection for collection in self.collections if word in self.holds(collection)]

    def writer_of(self, collection: str, table: str) -> str | None:
        """Return the name of the stage that published a table in a collection, if any did."""
        return next((stage for stage, found in self.manifests(collection).items() if table in found.tables), None)

    def manifest_of(self, collection: str, table: str) -> Manifest | None:
        """Return the manifest that lists a table in a collection, if any does."""
        return self.manifests(collection).get(self.writer_of(collection, table) or "")

    def options_of(self, collection: str, table: str) -> dict[str, Any]:
        """Return the options with which a table was built."""
        return manifest.options if (manifest := self.manifest_of(collection, table)) else {}

    def tables(self) -> dict[str, TableRecord]:
        """Return the tables of all collections, by name."""
        manifests = (manifest for by_stage in self.all_manifests().values() for manifest in by_stage.values())
        return {name: table for manifest in manifests for name, table in manifest.tables.items()}

    def public_tables(self) -> list[str]:
        return [name for name, table in self.tables().items() if not table.internal]

    @property
    def version(self) -> str:
        """A digest of all public rows, which does not depend on where the sources or the lake lie."""
        if self.lake.live is not self.lake and (snapshot := self.lake.snapshot_record()):
            return snapshot.version  # A snapshot keeps it, however a later release computes versions.
        tables, collections = sorted(self.public_tables()), self.collections
        return digest_of([part for table in tables for c in collections for part in self._version_parts(c, table)])

    def _version_parts(self, collection: str, table: str) -> list[tuple[str, str, str, str]]:
        files = [file for file in self.files(collection, table) if file.record.rows]
        digests = [file.record.checksum for file in files]
        if files and holds_paths(self.schema_of(collection, table)):
            digests = map_in_threads(self.lake.storage, partial(self._portable_digest, collection), files)
        return [(table, collection, file.split, digest) for file, digest in zip(files, digests, strict=True)]

    def _portable_digest(self, collection: str, stored: StoredFile) -> str:
        """Return a file's portable digest. A file that is lost before that is known goes by its checksum."""
        if digest := portable_digest(stored.path, stored.record):
            return digest
        if LakeState(self.lake).manifests(collection) != self.manifests(collection):
            raise changed(stored.path)
        return stored.record.checksum

    def files(self, collection: str, table: str) -> list[StoredFile]:
        """List a table's files in a collection. A table without rows has one file, which stands for it."""
        if not (manifest := self.manifest_of(collection, table)):
            return []
        folder = self.lake.collection_folder(manifest.tables[table], collection)
        return [StoredFile(f"{folder}/{file.name}", file) for file in manifest.files(table)]

    def shards(self, collection: str, tables: Iterable[str]) -> list[StoredShard]:
        """List the shards that have rows in any of the tables. Stages that cut a collection alike share shards."""
        files: dict[tuple[str, str], dict[str, StoredFile]] = defaultdict(dict)
        pools = {}
        for table in tables:
            if manifest := self.manifest_of(collection, table):
                folder = self.lake.collection_folder(manifest.tables[table], collection)
                for shard in manifest.shards:
                    if file := shard.files.get(table):
                        files[shard.split, shard.name][table] = StoredFile(f"{folder}/{file.name}", file)
                        if shard.pool:
                            pools[shard.split, shard.name] = shard.pool
        shared = {key: files.pop(key, {}) for key in {(split, pool) for (split, _), pool in pools.items()}}
        shards = []
        for split, name in sorted(files):
            pool = pools.get((split, name), name)
            shards.append(StoredShard(split, name, files[split, name] | shared.get((split, pool), {}), pool))
        return shards

    def _recipe_of(self, collection: str, table: str) -> str:
        """Digest all that the rows of a table that is derived graph by graph depend on, beside the ingested rows."""
        manifests, stages = self.manifests(collection), [self.writer_of(collection, table) or ""]
        for stage in stages:
            stages += manifests[stage].inputs if stage in manifests else ()
        return digest_of(
            [(found.stage_version, found.options, found.code) for found in map(manifests.get, stages) if found]
        )

    def contents(self, collection: str, shard: StoredShard) -> dict[str, str]:
        """Return, by table, a digest that changes whenever a shard's rows do.

        The file of a pool also changes with the other shards in it, so its table's recipe stands for it.
        """
        digests = {table: file.record.digest for table, file in shard.files.items()}
        for table in digests:
            if shard.pool != shard.name and (manifest := self.manifest_of(collection, table)) and manifest.inputs:
                digests[table] = self._recipe_of(collection, table)
        return digests

    def schema_of(self, collection: str, table: str) -> pa.Schema | None:
        """Return the schema that a table's files have in a collection, or None if it was never built there."""
        manifest = self.manifest_of(collection, table)
        return manifest.tables[table].schema if manifest else None

    def collections_without_graph_key(self, table: str) -> list[str]:
        """List the collections whose files of a table are too old to have the graph key, so readers must add it."""
        manifests = {collection: self.manifest_of(collection, table) for collection in self.collections}
        return [collection for collection, found in manifests.items() if found and found.tables[table].lacks_graph_key]

    def lags(self, collection: str, table: str) -> bool:
        """Return whether a table was never built, or was built from anything but what the lake now holds."""
        return self._stage_lags(collection, self.writer_of(collection, table))

    def _stage_lags(self, collection: str, stage: str | None) -> bool:
        manifests = self.manifests(collection)
        return stage not in manifests or any(
            self._stage_lags(collection, upstream) or manifests[upstream].version != version
            for upstream, version in manifests[stage].inputs.items()
        )

    def require_current(self, collection: str, tables: Iterable[str]) -> None:
        """Raise LakeChangedError, with the command that mends it, if one of the tables lags."""
        for table in tables:
            if not self.writer_of(collection, table) and self.lake.snapshot_record():
                raise GraphlakeError(f"The snapshot {self.lake.root} has no table {table}, which is newer than it.")
            if self.lags(collection, table):
                command = shlex.join(["graphlake", "run", "--lake", self.lake.root, "--collection", collection])
                raise LakeChangedError(
                    f"The table {table} of {collection} is missing or out of date. If a run is under way, try again "
                    f"when it has ended. Otherwise, build it with: {command}"
                )
