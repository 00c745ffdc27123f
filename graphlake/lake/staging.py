"""Where a stage's finished shards wait, and how they become the collection's tables.

Writing `commit.json` is the point of no return: whoever holds the lock next carries out the rest.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from graphlake.lake.folder import LakeFolder
from graphlake.lake.manifest import FileRecord, Manifest, ShardRecord
from graphlake.lake.parquet import ShardWriter
from graphlake.lake.schema import Table
from graphlake.naming import default_split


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

    def save_receipt(self, record: ShardRecord) -> None:
        self.lake.save(f"{self._name}/{record.fingerprint}.json", record)

    def finished_shards(self) -> Iterator[ShardRecord]:
        """What an interrupted run left complete."""
        staged = self.lake.storage.walk(self.folder).files
        for name in sorted(path.removeprefix(f"{self.folder}/") for path in staged):
            if name.endswith(".json") and (record := self.lake.load(f"{self._name}/{name}", ShardRecord)):
                sizes = {f"{self.folder}/{table}/{file.name}": file.size for table, file in record.files.items()}
                if all(path in staged and staged[path].size == size for path, size in sizes.items()):
                    yield record

    def stage_placeholder(self, table: Table) -> FileRecord:
        output = ShardWriter(self.folder, f"split={default_split(self.collection)}/empty.parquet")
        output.start(table, table.schema.empty_table())
        return output.finish()[table.name]

    def publish(self, tables: Iterable[Table], manifest: Manifest) -> None:
        self.lake.save(f"{self._name}/commit.json", manifest)
        self._carry_out(tables, manifest)

    def resume_publishing(self, tables: Iterable[Table]) -> None:
        if manifest := self.lake.load(f"{self._name}/commit.json", Manifest):
            self._carry_out(tables, manifest)

    def _carry_out(self, tables: Iterable[Table], manifest: Manifest) -> None:
        storage, replaced = self.lake.storage, {}
        staged_tables = storage.children(self.folder)
        for table in tables:
            live, staged = self.lake.collection_folder(table, self.collection), f"{self.folder}/{table.name}"
            names = [file.name for file in manifest.files(table)]
            if table.name in staged_tables or storage.walk(live).files.keys() != {f"{live}/{name}" for name in names}:
                scratch = self.lake.private(f"retired/{self.collection}/{table.name}")
                storage.replace_folder(live, names, staged, scratch)
                replaced[live] = names
        self.lake.save_manifest(self.stage_name, self.collection, manifest)
        for live, names in replaced.items():
            storage.drop_replaced(live, names)
        storage.remove(f"{self.folder}/commit.json")
        storage.remove(self.folder)


def unfinished_publications(lake: LakeFolder) -> list[Staging]:
    commits = (path for path in lake.storage.walk(lake.private("staging")).files if path.endswith("/commit.json"))
    return [Staging(lake, stage, collection) for *_, collection, stage, _ in (path.split("/") for path in commits)]


def recover(lake: LakeFolder, tables_by_stage: Mapping[str, Iterable[Table]]) -> None:
    for staging in unfinished_publications(lake):
        staging.resume_publishing(tables_by_stage[staging.stage_name])


def remove_retired(lake: LakeFolder) -> None:
    """Delete replaced folders. This waits for the end of a run, so that a reader who is listing one sees all of it."""
    if not unfinished_publications(lake):
        lake.storage.remove(lake.private("retired"))
