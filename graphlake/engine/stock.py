"""Rows that the lake has of files that cannot be read again. They are carried over if whole, and else set aside."""

from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from graphlake.errors import GraphlakeError
from graphlake.lake.folder import DamagedRecordError, LakeFolder
from graphlake.lake.manifest import FileRecord
from graphlake.lake.migrations.rows import by_present_names
from graphlake.lake.parquet import ShardReader, ShardWriter
from graphlake.lake.schema import Table
from graphlake.lake.state import StoredFile, StoredShard
from graphlake.storage import storage_for
from graphlake.util.columns import rows_of_graphs
from graphlake.util.digest import digest_of
from graphlake.util.text import listed

if TYPE_CHECKING:
    from graphlake.engine.format import Format


class Aside(msgspec.Struct, frozen=True, omit_defaults=True):
    """Graphs that have left the tables because some of their rows are lost. The rest waits in a folder."""

    name: str
    held: dict[str, str]
    files: dict[str, FileRecord]
    """By table, those that would make them whole."""
    lacking: list[str]
    former_id: str = ""
    """The id that the rows have, if their file has got another since."""

    def folder(self, lake: LakeFolder) -> str:
        return lake.private(f"aside/{self.name}")

    def path_of(self, lake: LakeFolder, collection: str, table: str, file: FileRecord) -> str:
        return f"{self.folder(lake)}/{table}/collection={collection}/{file.name}"

    def report(self, lake: LakeFolder, collection: str, split: str) -> str:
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
class Stock:
    held: dict[str, str]
    """The version of each file that it has the rows of, by graph id."""
    files: dict[str, StoredFile]
    """By the table that each is for."""
    related: dict[str, StoredFile]
    """All tables' files of the same graphs. What was derived from lost rows cannot be rebuilt either."""
    is_outdated: bool
    aside: Aside | None = None
    folder: str = ""
    former_id: str = ""
    """The id that the rows have, if their file has got another since. They are then of that one file."""

    @classmethod
    def published(cls, stage: "Format", held: dict[str, str], shard: StoredShard, *, is_outdated: bool) -> Self:
        """Whichever stage wrote each table, under whichever name."""
        stored = by_present_names(shard.files)
        files = {table.name: stored[table.name] for table in stage.writes if table.name in stored}
        return cls(held, files, shard.files, is_outdated)

    @classmethod
    def set_aside(cls, lake: LakeFolder, collection: str, aside: Aside) -> Self:
        files = {t: StoredFile(aside.path_of(lake, collection, t, file), file) for t, file in aside.files.items()}
        return cls(aside.held, files, {}, True, aside, aside.folder(lake), aside.former_id)

    def renamed(self, file_id: str) -> Self:
        """Offer the rows of its one file under a new id."""
        [(old_id, version)] = self.held.items()
        return replace(self, held={file_id: version}, former_id=self.former_id or old_id)

    def has_been_tended(self) -> bool:
        """Whether somebody has restored what was lacking, or given up the rest."""
        exists = storage_for(self.folder).exists
        return self.is_given_up() or all(exists(file.path) for file in self.files.values())

    def lacking(self) -> list[str]:
        return [table for table, file in self.files.items() if not file.is_intact()]

    def carry(self, output: ShardWriter, stage: "Format", file_ids: Container[str]) -> None:
        with ShardReader({table: [file.path] for table, file in self.files.items()}) as reader:
            for table in stage.writes:
                for batch in reader.batches(table):
                    rows = self._with_new_id(batch) if self.former_id else batch
                    rows = rows_of_graphs(rows, lambda graph_id: stage.file_of(graph_id, self.held) in file_ids)
                    _require_no_nulls(table, rows)
                    output.write(table, rows)

    def _with_new_id(self, rows: pa.Table) -> pa.Table:
        [file_id] = self.held
        graph_ids = pc.utf8_replace_slice(rows["graph_id"].cast(pa.string()), 0, len(self.former_id), file_id)
        return rows.set_column(rows.column_names.index("graph_id"), "graph_id", graph_ids)

    def is_given_up(self) -> bool:
        """Whether it had been set aside, and somebody has deleted its folder."""
        return self.aside is not None and not storage_for(self.folder).exists(self.folder)

    def remainder(self, collection: str, held: dict[str, str], lacking: list[str]) -> Aside:
        """Describe what is left of the files `held`, which have lost their rows in the tables `lacking`."""
        records = {table: file.record for table, file in self.files.items()}
        name = self.aside.name if self.aside else digest_of(collection, records)[:12]
        return Aside(name, held, records, lacking, self.former_id)

    def put_aside(self, lake: LakeFolder, collection: str, aside: Aside) -> None:
        storage = lake.storage
        for table, file in (self.related | self.files).items():
            target = aside.path_of(lake, collection, table, file.record) + ".damaged" * (table in aside.lacking)
            if target != file.path and storage.exists(file.path):
                (storage.move if self.aside else storage.copy)(file.path, target)
        graph_ids = "".join(f"{graph_id}\n" for graph_id in aside.held)
        storage.write(f"{aside.folder(lake)}/graphs.txt", graph_ids.encode())
        lake.save(f"aside/{aside.name}/{collection}.json", aside)


def asides_on_disk(lake: LakeFolder, collection: str) -> Iterator[Aside]:
    """Read the record that each folder of set-aside rows has of itself, for when the manifest is lost."""
    for name in lake.storage.children(lake.private("aside")):
        with suppress(DamagedRecordError, NotADirectoryError):
            if aside := lake.load(f"aside/{name}/{collection}.json", Aside):
                yield aside


def unknown_file(split: str, shard: str) -> FileRecord:
    """Stand for a file that was lost together with its record. No file can match it."""
    return FileRecord(f"split={split}/lost-{digest_of(shard)[:12]}.parquet", rows=1, size=0, digest="")


def _require_no_nulls(table: Table, rows: pa.Table) -> None:
    """Refuse to carry rows into a column that was added after they were stored, and that takes no nulls."""
    for column in table.columns:
        if rows[column.name].null_count and not column.nullable:
            raise GraphlakeError(
                f"{table.name}.{column.name} is new and takes no nulls, so it needs every source file."
            )
