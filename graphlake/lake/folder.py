"""Where everything is in a lake, and its format version."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Self, TypeVar

import msgspec

from graphlake.errors import GraphlakeError
from graphlake.lake.manifest import FileRecord, Manifest, ShardRecord
from graphlake.lake.schema import Table
from graphlake.lake.settings import Settings
from graphlake.storage import absolute, storage_for
from graphlake.storage.base import Storage

FORMAT_VERSION = 1
BOOKKEEPING = "_graphlake"
# A folder that holds only these is empty to its owner.
LITTER = frozenset({".DS_Store", "lost+found", ".gitkeep", ".gitignore"})

T = TypeVar("T")


class _Format(msgspec.Struct):
    version: int


@dataclass(frozen=True)
class LakeFolder:
    root: str

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> Self:
        """A lake that this release can read, or a place where one can be made."""
        lake = cls(absolute(path))
        try:
            names = set(lake.storage.children(lake.root)) - LITTER
        except NotADirectoryError:
            raise GraphlakeError(f"{lake.root} is a file, but a lake is a folder.") from None
        stored = lake.load("format.json", _Format)
        if stored is None and (others := sorted(names - {BOOKKEEPING})):
            raise GraphlakeError(
                f"{lake.root} is not a lake, and holds other files (such as {others[0]}). Choose a new or empty folder."
            )
        if stored and stored.version > FORMAT_VERSION:
            raise GraphlakeError(
                f"{lake.root} has format version {stored.version}, written by a newer graphlake; "
                f"this one reads up to version {FORMAT_VERSION}. Upgrade graphlake."
            )
        return lake

    @classmethod
    def existing(cls, path: str | os.PathLike[str]) -> Self:
        lake = cls.at(path)
        if not lake.exists:
            raise GraphlakeError(f"There is no lake at {lake.root}. Make one with: graphlake run SOURCE --lake DIR")
        return lake

    @property
    def storage(self) -> Storage:
        return storage_for(self.root)

    @property
    def exists(self) -> bool:
        return self.storage.exists(self.private("format.json"))

    def create(self) -> None:
        if not self.exists:
            self.save("format.json", _Format(FORMAT_VERSION))

    def lock(self, on_wait: Callable[[], None]) -> AbstractContextManager[object]:
        """Held by whoever changes the lake."""
        return self.storage.lock(self.private("lock"), on_wait, self.root)

    def private(self, name: str) -> str:
        return f"{self.root}/{BOOKKEEPING}/{name}"

    def local(self, name: str) -> str:
        """A private place on this machine, for what only works on a real file system."""
        return f"{self.storage.local_folder(self.root)}/{BOOKKEEPING}/{name}"

    def table_folder(self, table: Table) -> str:
        return self.private(f"tables/{table.name}") if table.internal else f"{self.root}/{table.name}"

    def collection_folder(self, table: Table, collection: str) -> str:
        return f"{self.table_folder(table)}/collection={collection}"

    def path_of(self, table: Table, collection: str, file: FileRecord) -> str:
        return f"{self.collection_folder(table, collection)}/{file.name}"

    def paths_of(self, table: Table, collection: str, manifest: Manifest) -> list[str]:
        return [self.path_of(table, collection, file) for file in manifest.files(table)]

    def files_of(
        self, tables: Iterable[Table], collection: str, shards: Sequence[ShardRecord]
    ) -> tuple[dict[str, list[str]], int]:
        """These shards' paths by table name, and their size in bytes."""
        paths, size = {}, 0
        for table in tables:
            if files := [shard.files[table.name] for shard in shards if table.name in shard.files]:
                paths[table.name] = [self.path_of(table, collection, file) for file in files]
                size += sum(file.size for file in files)
        return paths, size

    def settings(self) -> Settings:
        return self.load("settings.json", Settings) or Settings()

    def save_settings(self, settings: Settings) -> None:
        if settings != self.settings():
            self.save("settings.json", settings)

    def manifest(self, stage_name: str, collection: str) -> Manifest | None:
        return self.load(f"manifests/{collection}/{stage_name}.json", Manifest)

    def save_manifest(self, stage_name: str, collection: str, manifest: Manifest) -> None:
        self.save(f"manifests/{collection}/{stage_name}.json", manifest)

    def collections(self) -> list[str]:
        """Those for which anything has been published."""
        return [name for name in self.storage.children(self.private("manifests")) if name not in LITTER]

    def load(self, name: str, record_type: type[T]) -> T | None:
        try:
            return msgspec.json.decode(self.storage.read(self.private(name)), type=record_type)
        except FileNotFoundError:
            return None
        except msgspec.DecodeError as error:
            raise GraphlakeError(
                f"{self.private(name)} is damaged ({error}). Restore it, or delete it and run the sources again."
            ) from error

    def save(self, name: str, record: object) -> None:
        self.storage.write(self.private(name), msgspec.json.encode(record))
