"""Where everything lies in a lake, and the lake's format version.

Each public table has a folder at the lake's root. The *bookkeeping*, which is all else that a run keeps, is private and
lies in `_graphlake/`. Most of it is *records*: JSON files with a checksum.
"""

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

FORMAT_VERSION = 6
BOOKKEEPING = "_graphlake"
SNAPSHOTS = "_snapshots"
SNAPSHOT_RECORD = "snapshot.json"
# A folder that holds only these is empty to its owner.
IGNORED_NAMES = frozenset({".DS_Store", "lost+found", ".gitkeep", ".gitignore"})

T = TypeVar("T")


class DamagedRecordError(GraphlakeError):
    """A JSON file under `_graphlake/` is not as it was written. A run moves it away and rebuilds it."""

    def __init__(self, path: str, cause: Exception) -> None:
        super().__init__(path, cause)
        self.path = path

    def __str__(self) -> str:
        return f"{self.path} is damaged ({self.args[1]}). To rebuild it: graphlake run"


class _FormatFile(msgspec.Struct):
    """The content of `format.json`."""

    version: int


class SnapshotRecord(msgspec.Struct):
    """The record of a snapshot. It is written last and deleted first, so a snapshot that has one is whole."""

    taken: datetime
    version: str


@dataclass(frozen=True)
class LakeFolder:
    """The place of a lake, on a disk or on S3. It knows the lake's paths, and loads and saves its records."""

    root: str

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> Self:
        """Return the lake at a path, or the place where one can be made.

        Raises:
            GraphlakeError: The path holds something else, or a lake of a newer release.
        """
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
        """Return the lake at a path. Raises GraphlakeError as `at` does, and also if there is no lake."""
        lake = cls.at(path)
        if not lake.exists:
            raise GraphlakeError(f"There is no lake at {lake.root}. Make one with: graphlake run SOURCE --lake DIR")
        return lake

    @property
    def live(self) -> Self:
        """The lake that this folder is a snapshot of, or else this folder itself."""
        outer, folder = posixpath.split(posixpath.dirname(self.storage.resolve(self.root)))
        around = type(self)(outer)
        return around if folder == SNAPSHOTS and around.exists else self

    @property
    def storage(self) -> Storage:
        return storage_for(self.root)

    @property
    def exists(self) -> bool:
        """Whether a lake is here. Any one of three records shows that, so a lake survives the loss of the others."""
        return not {"format.json", "settings.json", "manifests"}.isdisjoint(self.storage.children(self.private()))

    def format_version(self) -> int | None:
        """Return the version in `format.json`, or None if there is none. Raises GraphlakeError if it is damaged."""
        try:
            stored = self.load("format.json", _FormatFile)
        except DamagedRecordError as error:  # It may be a newer release's, so a person decides.
            raise GraphlakeError(f"{error.path} is damaged. Delete it; the next run writes it again.") from error
        return stored.version if stored else None

    def save_format_version(self, version: int) -> None:
        self.save("format.json", _FormatFile(version), with_checksum=False)

    def require_readable(self, version: int) -> None:
        """Raise GraphlakeError if a format version is newer than this release."""
        if version > FORMAT_VERSION:
            raise GraphlakeError(
                f"{self.root} has format version {version}, written by a newer graphlake; "
                f"this one reads up to version {FORMAT_VERSION}. Upgrade graphlake."
            )

    def lock(self, on_wait: Callable[[], None]) -> AbstractContextManager[object]:
        """Return the lock that whoever changes the lake holds. `on_wait` is called if another holder has it.

        Raises:
            GraphlakeError: This folder is a snapshot.
        """
        if (live := self.live) is not self:
            raise GraphlakeError(
                f"{self.root} is a snapshot, which never changes. Use the lake {live.root}, or a copy of this folder."
            )
        return self.storage.lock(self.private("lock"), on_wait, self.root)

    def private(self, name: str = "") -> str:
        """Return the path of `_graphlake/<name>`."""
        return f"{self.root}/{BOOKKEEPING}/{name}".removesuffix("/")

    def local(self, name: str) -> str:
        """Return a private path on this machine, for what only works on a real file system."""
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
        """Return the record that makes this folder a whole snapshot, if it has one."""
        return self.load(SNAPSHOT_RECORD, SnapshotRecord)

    def settings(self) -> LakeSettings:
        return self.load("settings.json", LakeSettings) or LakeSettings()

    def save_settings(self, settings: LakeSettings) -> None:
        if settings != self.load("settings.json", LakeSettings):
            self.save("settings.json", settings, with_checksum=False)

    def load(self, name: str, record_type: type[T]) -> T | None:
        """Read the record `_graphlake/<name>`. Return None if it is not there.

        Raises:
            DamagedRecordError: The file is not as it was written.
        """
        path = self.private(name)
        try:
            return checked_json.decode(self.storage.read(path), record_type)
        except FileNotFoundError:
            return None
        except ValueError as error:
            raise DamagedRecordError(path, error) from error

    def save(self, name: str, record: object, *, with_checksum: bool = True, durable: bool = True) -> None:
        """Replace the record `_graphlake/<name>` in one step. One that is not `durable` may not survive a power cut."""
        self.storage.write(self.private(name), checked_json.encode(record, with_checksum=with_checksum), durable)
