"""Where a build's finished shards wait, and how they become the collection's tables.

A *checkpoint* is the record of a finished shard, saved beside its staged files. An interrupted run resumes from these.
Writing `commit.json` is the point of no return: whoever holds the lock next carries out the rest.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from graphlake.lake.folder import FORMAT_VERSION, DamagedRecordError, LakeFolder
from graphlake.lake.manifest import FileRecord, Manifest, ShardRecord
from graphlake.lake.migrations.files import migrate_files
from graphlake.lake.migrations.manifests import migrate
from graphlake.lake.parquet import ShardWriter
from graphlake.lake.replacing import remove_folder, remove_leftovers, replace_folder
from graphlake.lake.schema import Table
from graphlake.lake.state import LakeState, StoredFile
from graphlake.util.digest import digest_of


@dataclass(frozen=True)
class Staging:
    """The staging folder of one stage in one collection holds its new files until they are published."""

    lake: LakeFolder
    stage_name: str
    collection: str

    @property
    def folder(self) -> str:
        return self.lake.private(self._name)

    @property
    def _name(self) -> str:
        return f"staging/{self.collection}/{self.stage_name}"

    def path_of(self, table: str, file: FileRecord) -> str:
        return f"{self.folder}/{table}/{file.name}"

    def save_checkpoint(self, tables: Sequence[Table], record: ShardRecord) -> None:
        [name] = _checkpoint_names(tables, [record.fingerprint])
        self.lake.save(f"{self._name}/{name}", record, durable=False)

    def checkpoints(self, tables: Sequence[Table], fingerprints: Iterable[str]) -> dict[str, ShardRecord]:
        """Return the records of those of these shards that an interrupted run left whole, by fingerprint."""
        finished = {}
        for name in _checkpoint_names(tables, fingerprints).intersection(self.lake.storage.children(self.folder)):
            with suppress(DamagedRecordError):  # A power cut may leave half a checkpoint. Its shard runs again.
                record = self.lake.load(f"{self._name}/{name}", ShardRecord)
                if record and all(self._is_intact(table, file) for table, file in record.files.items()):
                    finished[record.fingerprint] = record
        return finished

    def _is_intact(self, table: str, file: FileRecord) -> bool:
        return StoredFile(self.path_of(table, file), file).is_intact()

    def stage_placeholder(self, table: Table, split: str) -> FileRecord:
        """Write the file without rows that lets readers open a table which would otherwise have none."""
        output = ShardWriter(self.folder, self.collection, split, None)
        output.start(table, table.stored_schema.empty_table())
        return output.finish()[table.name]

    def publish(self, state: LakeState, manifest: Manifest) -> None:
        """Commit a manifest, and make the collection's folders hold its files."""
        self.lake.storage.make_durable(self.folder, ".parquet", self.lake.root)
        self.lake.save(f"{self._name}/commit.json", manifest)
        self.finish_publishing(state, manifest)

    def finish_publishing(self, state: LakeState, manifest: Manifest) -> None:
        """Carry out a manifest that is committed. Calling this again finishes an interrupted call."""
        storage, scratch, leftovers = self.lake.storage, self.lake.private(f"retired/{self.collection}"), []
        staged_tables, published = storage.children(self.folder), dict(state.manifests(self.collection))
        for table in manifest.tables.values():
            live, staged = self.lake.collection_folder(table, self.collection), f"{self.folder}/{table.name}"
            names = [file.name for file in manifest.files(table.name)]
            if storage.move_as_new_folder(staged, live, names):
                continue
            if table.name in staged_tables or storage.walk(live).files.keys() != {f"{live}/{name}" for name in names}:
                leftovers += replace_folder(storage, live, names, staged, f"{scratch}/{table.name}")
        previous = published.pop(self.stage_name, None)
        for stage, other in published.items():
            if taken := other.tables.keys() & manifest.tables.keys():
                state.save(self.collection, stage, other.without(taken))
        state.save(self.collection, self.stage_name, manifest)
        remove_leftovers(storage, leftovers)
        dropped = [table for name, table in previous.tables.items() if name not in manifest.tables] if previous else []
        for table in dropped:
            remove_folder(storage, self.lake.collection_folder(table, self.collection), f"{scratch}/{table.name}")
        storage.remove(f"{self.folder}/commit.json")
        storage.remove(self.folder)


def _checkpoint_names(tables: Sequence[Table], fingerprints: Iterable[str]) -> set[str]:
    """The names cover the columns and the lake's format, so that files staged in another shape are never published."""
    signatures = [table.signature for table in tables]
    return {f"{digest_of(fingerprint, signatures)}.{FORMAT_VERSION}.json" for fingerprint in fingerprints}


def settled(lake: LakeFolder) -> LakeState:
    """Bring a lake to this release's format, and finish every publication. The caller holds the lock."""
    migrate(lake)
    state = LakeState(lake)
    for collection, stage in lake.unfinished_commits():
        if manifest := lake.load(f"staging/{collection}/{stage}/commit.json", Manifest):
            Staging(lake, stage, collection).finish_publishing(state, manifest)
    migrate_files(state)
    return state
