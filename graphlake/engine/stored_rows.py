"""Keeping the rows of source files that cannot be read again, because they are away or have turned bad.

When such a file's shard is redone, its *stored rows* are carried over into the new Parquet files. If some of them are
lost, its graphs would be incomplete, so they leave the tables and their other rows go into *quarantine*: a folder under
`_graphlake/aside/`. They wait there until the user restores what is lost, runs the source again or deletes the folder.
"""

from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

import msgspec
import pyarrow as pa

from graphlake.errors import GraphlakeError
from graphlake.lake.folder import DamagedRecordError, LakeFolder
from graphlake.lake.manifest import FileRecord
from graphlake.lake.migrations.rows import by_present_names
from graphlake.lake.parquet import ShardWriter
from graphlake.lake.schema import SOURCE_PATH
from graphlake.lake.state import StoredFile, open_files
from graphlake.util.columns import label_positions, labels, rows_of_graphs, texts
from graphlake.util.digest import digest_of
from graphlake.util.text import listed

if TYPE_CHECKING:
    from graphlake.engine.format import Format


class Quarantine(msgspec.Struct, frozen=True, omit_defaults=True):
    """The record of graphs that have left the tables because some of their rows are lost."""

    name: str
    """The name of the folder that holds their other rows."""
    held: dict[str, str]
    """The version of each source file that the rows come from, by its id."""
    files: dict[str, FileRecord]
    """By table, the Parquet files that would make the graphs whole."""
    lacking: list[str]
    """The tables whose file is missing or damaged."""
    former_ids: dict[str, str] = {}
    """The id that a file's rows have, by the file's present id, where that has changed since."""

    def folder(self, lake: LakeFolder) -> str:
        return lake.private(f"aside/{self.name}")

    def path_of(self, lake: LakeFolder, collection: str, table: str, file: FileRecord) -> str:
        return f"{self.folder(lake)}/{table}/collection={collection}/{file.name}"

    def stored_rows(self, lake: LakeFolder, collection: str) -> "StoredRows":
        files = {
            table: StoredFile(self.path_of(lake, collection, table, file), file) for table, file in self.files.items()
        }
        return StoredRows(self.held, files, is_outdated=True, quarantine=self, former_ids=self.former_ids)

    def is_resolved(self, lake: LakeFolder, collection: str) -> bool:
        """Return whether the user has put back the lost files, or has deleted the folder to drop the graphs."""
        paths = (self.path_of(lake, collection, table, file) for table, file in self.files.items())
        return not lake.storage.exists(self.folder(lake)) or all(map(lake.storage.exists, paths))

    def report(self, lake: LakeFolder, collection: str, split: str) -> str:
        """Say which graphs lack what, and what the user can do about it."""
        lost = f"{' and '.join(self.lacking)} of {listed(sorted(self.held), 5)}"
        if all(self.files[table].digest for table in self.lacking):
            wanted = " and ".join(self.path_of(lake, collection, table, self.files[table]) for table in self.lacking)
            restore = f"restore {wanted} from a backup and run"
        else:  # Nothing says any more which file would complete them.
            restore = "restore the whole lake from a backup"
        return (
            f"{collection}/{split}: the lake has lost the {lost}, "
            f"and no source has them. Their other rows are set aside in {self.folder(lake)}. "
            f"Run their source again, or {restore}. To give them up, delete that folder."
        )


@dataclass(frozen=True)
class StoredRows:
    """The rows that the lake has of one shard's source files, either in its tables or in quarantine."""

    held: dict[str, str]
    """The version of each source file that the rows come from, by its id."""
    files: dict[str, StoredFile]
    """The Parquet files, by table. Derived tables are among them, since they cannot be rebuilt from lost rows."""
    is_outdated: bool
    """Whether today's code might read the source files otherwise."""
    quarantine: Quarantine | None = None
    former_ids: Mapping[str, str] = field(default_factory=dict)
    """The id that a file's rows have, by the file's present id, where that has changed since."""

    def renamed(self, new_ids: Mapping[str, str]) -> Self:
        """Offer the rows under the new ids that some source files have got. Those are given by the old ones."""
        if not new_ids:
            return self
        held = {new_ids.get(file_id, file_id): version for file_id, version in self.held.items()}
        ids_in_rows = {new_ids.get(file_id, file_id): self.former_ids.get(file_id, file_id) for file_id in self.held}
        return replace(self, held=held, former_ids={new: old for new, old in ids_in_rows.items() if new != old})

    def ingested(self, stage: "Format") -> dict[str, StoredFile]:
        """Return the files of the tables that the format writes today, whichever stage wrote them."""
        files = by_present_names(self.files)
        return {table.name: files[table.name] for table in stage.writes if table.name in files}

    def source_paths(self, stage: "Format") -> set[str]:
        """Return the paths that the rows name as their source files."""
        with open_files(self.ingested(stage)) as reader:
            return set(texts(reader.read(stage.graphs, [SOURCE_PATH.name]), SOURCE_PATH.name))

    def carry_over(self, output: ShardWriter, stage: "Format", file_ids: Container[str]) -> None:
        """Write the rows of some of the source files to a shard's new files.

        Raises:
            GraphlakeError: A table has gained a column that takes no nulls since the rows were stored.
        """
        present_ids = {self.former_ids.get(file_id, file_id): file_id for file_id in self.held}

        def is_wanted(graph_id: str) -> bool:
            return present_ids.get(stage.file_of(graph_id, present_ids), "") in file_ids

        def new_id(graph_id: str) -> str:
            file_id = stage.file_of(graph_id, present_ids)
            return present_ids[file_id] + graph_id.removeprefix(file_id)

        with open_files(self.ingested(stage)) as reader:
            for table in stage.writes:
                for batch in reader.batches(table):
                    rows = rows_of_graphs(batch, is_wanted)
                    if self.former_ids:
                        rows = _with_new_ids(rows, new_id)
                    if new := [c.name for c in table.columns if not c.nullable and rows[c.name].null_count]:
                        raise GraphlakeError(
                            f"{table.name}.{new[0]} is new and takes no nulls, so it needs every source file."
                        )
                    output.write(table, rows)

    def quarantine_for(self, stage: "Format", collection: str, shard: str, held: dict[str, str]) -> Quarantine | None:
        """Return the quarantine that the source files `held` of a shard need, or None if all their rows are intact."""
        files = self.ingested(stage)
        lacking = [table for table, file in files.items() if not file.is_intact()]
        records = {table: file.record for table, file in files.items()}
        name = self.quarantine.name if self.quarantine else digest_of(collection, shard, records)[:12]
        former_ids = {file_id: former for file_id, former in self.former_ids.items() if file_id in held}
        return Quarantine(name, held, records, lacking, former_ids) if lacking else None

    def put_into(self, quarantine: Quarantine, lake: LakeFolder, collection: str) -> None:
        """Fill the quarantine's folder with the files that are left, a list of the graphs, and its own record."""
        storage = lake.storage
        for table, file in by_present_names(self.files).items():
            suffix = ".damaged" if table in quarantine.lacking else ""
            target = quarantine.path_of(lake, collection, table, file.record) + suffix
            if target != file.path and storage.exists(file.path):
                (storage.move if self.quarantine else storage.copy)(file.path, target)
        graph_ids = "".join(f"{graph_id}\n" for graph_id in quarantine.held)
        storage.write(f"{quarantine.folder(lake)}/graphs.txt", graph_ids.encode())
        lake.save(f"aside/{quarantine.name}/{collection}.json", quarantine)


def _with_new_ids(rows: pa.Table, new_id: Callable[[str], str]) -> pa.Table:
    old_ids = rows["graph_id"].unique().to_pylist()
    new_ids = labels(list(map(new_id, old_ids)), label_positions(rows, "graph_id", old_ids))
    return rows.set_column(rows.column_names.index("graph_id"), "graph_id", new_ids)


def quarantines_on_disk(lake: LakeFolder, collection: str) -> Iterator[Quarantine]:
    """Read the record that each quarantine's folder has of itself, for when the manifest is lost."""
    for name in lake.storage.children(lake.private("aside")):
        with suppress(DamagedRecordError, NotADirectoryError):
            if quarantine := lake.load(f"aside/{name}/{collection}.json", Quarantine):
                yield quarantine
