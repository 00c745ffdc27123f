"""Where a stage's finished shards wait, and how they become the collection's tables.

Writing `commit.json` is the point of no return: whoever holds the lock next carries out the rest.
"""

from contextlib import suppress
from dataclasses import dataclass

from graphlake.lake.folder import FORMAT_VERSION, DamagedRecordError, LakeFolder
from graphlake.lake.manifest import FileRecord, Manifest, ShardRecord
from graphlake.lake.migrations.files import migrate_files
from graphlake.lake.migrations.manifests import migrate
from graphlake.lake.parquet import ShardWriter
from graphlake.lake.replacing import remove_folder, replace_folder
from graphlake.lake.schema import Table
from graphlake.lake.state import LakeState, StoredFile


@dataclass(frozen=True)
class Staging:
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

    def save_receipt(self, name: str, record: ShardRecord) -> None:
        self.lake.save(f"{self._name}/{_receipt_file(name)}", record, durable=False)

    def finished_shards(self, names: set[str]) -> dict[str, ShardRecord]:
        """What an interrupted run left whole, of the shards with these receipts."""
        finished = {}
        for receipt in set(map(_receipt_file, names)).intersection(self.lake.storage.children(self.folder)):
            with suppress(DamagedRecordError):
                record = self.lake.load(f"{self._name}/{receipt}", ShardRecord)
                if record and all(
                    StoredFile(self.path_of(*file), file[1]).is_intact() for file in record.files.items()
                ):
                    finished[record.fingerprint] = record
        return finished

    def stage_placeholder(self, table: Table, split: str) -> FileRecord:
        output = ShardWriter(self.folder, split, None)
        output.start(table, table.schema.empty_table())
        return output.finish()[table.name]

    def publish(self, state: LakeState, manifest: Manifest) -> None:
        self.lake.storage.make_durable(self.folder, ".parquet")
        self.lake.save(f"{self._name}/commit.json", manifest)
        self._carry_out(state, manifest)

    def resume_publishing(self, state: LakeState) -> None:
        if manifest := self.lake.load(f"{self._name}/commit.json", Manifest):
            self._carry_out(state, manifest)

    def _scratch_for(self, table: str) -> str:
        return self.lake.private(f"retired/{self.collection}/{table}")

    def _carry_out(self, state: LakeState, manifest: Manifest) -> None:
        storage, leftovers = self.lake.storage, []
        staged_tables, published = storage.children(self.folder), dict(state.manifests(self.collection))
        for table in manifest.tables.values():
            live, staged = self.lake.collection_folder(table, self.collection), f"{self.folder}/{table.name}"
            names = [file.name for file in manifest.files(table.name)]
            if table.name in staged_tables or storage.walk(live).files.keys() != {f"{live}/{name}" for name in names}:
                leftovers.append(replace_folder(storage, live, names, staged, self._scratch_for(table.name)))
        previous = published.pop(self.stage_name, None)
        for stage, other in published.items():
            if taken := other.tables.keys() & manifest.tables.keys():
                state.save(self.collection, stage, other.without(taken))
        state.save(self.collection, self.stage_name, manifest)
        for of_table in leftovers:
            of_table.remove(storage)
        for table in previous.tables.values() if previous else ():
            if table.name not in manifest.tables:
                remove_folder(
                    storage, self.lake.collection_folder(table, self.collection), self._scratch_for(table.name)
                )
        storage.remove(f"{self.folder}/commit.json")
        storage.remove(self.folder)


def _receipt_file(name: str) -> str:
    """It holds the format version, so that files staged in an earlier format are never published."""
    return f"{name}.{FORMAT_VERSION}.json"


def unfinished_publications(lake: LakeFolder) -> list[Staging]:
    return [Staging(lake, stage, collection) for collection, stage in lake.unfinished_commits()]


def settled(lake: LakeFolder) -> LakeState:
    """The lake in this release's format, with every publication finished. The caller holds the lock."""
    migrate(lake)
    state = LakeState(lake)
    for staging in unfinished_publications(lake):
        staging.resume_publishing(state)
    migrate_files(state)
    return state


def remove_retired(lake: LakeFolder) -> None:
    """Delete replaced folders. This waits for the end of a run, so that a reader who is listing one sees all of it."""
    if not unfinished_publications(lake):
        lake.storage.remove(lake.private("retired"))
