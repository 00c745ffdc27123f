"""Where everything is in a lake, and its format version."""

import os
import posixpath
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime
from typing import Self, TypeVar

import msgspec

from graphlake.errors import GraphlakeError
from graphlake.lake.manifest import TableRecord
from graphlake.lake.schema import Table
from graphlake.lake.settings import LakeSettings
from graphlake.storage import absolute, storage_for
from graphlake.storage.base import Storage
from graphlake.util import checked_json

FORMAT_VERSION = 4
BOOKKEEPING = "_graphlake"
SNAPSHOTS = "_snapshots"
SNAPSHOT_RECORD = "snapshot.json"
# A folder that holds only these is empty to its owner.
IGNORED_NAMES = frozenset({".DS_Store", "lost+found", ".gitkeep", ".gitignore"})

T = TypeVar("T")


class DamagedRecordError(GraphlakeError):
    """A JSON file under `_graphlake/` is not as it was written. A run moves it away and rebuilds it."""

    def __init__(self, message: str, path: str = "") -> None:
        super().__init__(message)
        self.path = path

    @classmethod
    def of(cls, path: str, cause: Exception) -> Self:
        return cls(f"{path} is damaged ({cause}). To rebuild it: graphlake run", path)


class _FormatFile(msgspec.Struct):
    version: int


class SnapshotRecord(msgspec.Struct):
    """The record of a named snapshot. It is written last and deleted first, so a snapshot that has one is whole."""

    taken: datetime
    version: str


@dataclass(frozen=True)
class LakeFolder:
    root: str

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> Self:
        """A lake that this release can read, or a place where one can be made."""
        lake = cls(absolute(path))
        try:
            others = sorted(set(lake.storage.children(lake.root)) - IGNORED_NAMES - {BOOKKEEPING})
        except NotADirectoryError:
            raise GraphlakeError(f"{lake.root} is a file, but a lake is a folder.") from None
        if (version := lake.format_version()) is None and others and not lake.exists:
            raise GraphlakeError(
                f"{lake.root} is not a lake, and holds other files (such as {others[0]}). Choose a new or empty folder."
            )
        lake.require_readable(version or 1)
        return lake

    @classmethod
    def existing(cls, path: str | os.PathLike[str]) -> Self:
        lake = cls.at(path)
        if not lake.exists:
            raise GraphlakeError(f"There is no lake at {lake.root}. Make one with: graphlake run SOURCE --lake DIR")
        return lake

    @property
    def live(self) -> Self:
        """The lake that it is a named snapshot of, or else itself."""
        outer, folder = posixpath.split(posixpath.dirname(self.storage.resolve(self.root)))
        return lake if folder == SNAPSHOTS and (lake := type(self)(outer)).exists else self

    @property
    def storage(self) -> Storage:
        return storage_for(self.root)

    @property
    def exists(self) -> bool:
        """Any of these tells a lake, so that it survives the loss of the others."""
        return not {"format.json", "settings.json", "manifests"}.isdisjoint(self.storage.children(self.private()))

    def format_version(self) -> int | None:
        try:
            stored = self.load("format.json", _FormatFile)
        except DamagedRecordError as error:  # It may be a newer release's, so a person decides.
            raise GraphlakeError(f"{error.path} is damaged. Delete it; the next run writes it again.") from error
        return stored.version if stored else None

    def save_format_version(self, version: int) -> None:
        self.save("format.json", _FormatFile(version), with_checksum=False)

    def require_readable(self, version: int) -> None:
        if version > FORMAT_VERSION:
            raise GraphlakeError(
                f"{self.root} has format version {version}, written by a newer graphlake; "
                f"this one reads up to version {FORMAT_VERSION}. Upgrade graphlake."
            )

    def lock(self, on_wait: Callable[[], None]) -> AbstractContextManager[object]:
        """Held by whoever changes the lake."""
        if (live := self.live) is not self:
            raise GraphlakeError(
                f"{self.root} is a snapshot, which never changes. Use the lake {live.root}, or a copy of this folder."
            )
        return self.storage.lock(self.private("lock"), on_wait, self.root)

    def private(self, name: str = "") -> str:
        return f"{self.root}/{BOOKKEEPING}/{name}".removesuffix("/")

    def local(self, name: str) -> str:
        """A private place on this machine, for what only works on a real file system."""
        return f"{self.storage.local_folder(self.root)}/{BOOKKEEPING}/{name}"

    def table_folder(self, table: Table | TableRecord) -> str:
        return self.private(f"tables/{table.name}") if table.internal else f"{self.root}/{table.name}"

    def collection_folder(self, table: Table | TableRecord, collection: str) -> str:
        return f"{self.table_folder(table)}/collection={collection}"

    def collections(self) -> list[str]:
        """List the collections that have a folder of manifests."""
        return [name for name in self.storage.children(self.private("manifests")) if name not in IGNORED_NAMES]

    def stages(self, collection: str) -> list[str]:
        """List the stages that have a manifest in a collection."""
        names = self.storage.children(self.private(f"manifests/{collection}"))
        return [name.removesuffix(".json") for name in names if name.endswith(".json") and not name.startswith(".")]

    def unfinished_commits(self) -> list[tuple[str, str]]:
        """List the collection and the stage of each publication that has been committed and not carried out."""
        paths = (path.split("/") for path in self.storage.walk(self.private("staging")).files)
        return [(collection, stage) for *_, collection, stage, name in paths if name == "commit.json"]

    def snapshot_record(self) -> SnapshotRecord | None:
        return self.load(SNAPSHOT_RECORD, SnapshotRecord)

    def settings(self) -> LakeSettings:
        return self.load("settings.json", LakeSettings) or LakeSettings()

    def save_settings(self, settings: LakeSettings) -> None:
        if settings != self.load("settings.json", LakeSettings):
            self.save("settings.json", settings, with_checksum=False)

    def load(self, name: str, record_type: type[T]) -> T | None:
        path = self.private(name)
        try:
            return checked_json.decode(self.storage.read(path), record_type)
        except FileNotFoundError:
            return None
        except ValueError as error:
            raise DamagedRecordError.of(path, error) from error

    def save(self, name: str, record: object, *, with_checksum: bool = True, durable: bool = True) -> None:
        self.storage.write(self.private(name), checked_json.encode(record, with_checksum=with_checksum), durable)
