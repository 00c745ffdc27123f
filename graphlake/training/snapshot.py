"""One version of a collection, pinned by its manifests while runs go on changing the lake."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa

from graphlake.digest import content_digest
from graphlake.errors import GraphlakeError, LakeChangedError
from graphlake.lake.folder import LakeFolder
from graphlake.lake.manifest import FileRecord, Manifest
from graphlake.lake.parquet import ShardReader
from graphlake.lake.schema import Table
from graphlake.lake.stage import Stage
from graphlake.stages.registry import STAGES
from graphlake.storage import storage_for


@dataclass(frozen=True)
class PinnedShard:
    files: dict[str, tuple[str, FileRecord]]
    """Path and record, by table name."""

    @contextmanager
    def open(self, *tables: Table, by_size: bool = False) -> Iterator[ShardReader]:
        """Of the files as they were pinned, or not at all. `by_size` spares reading them whole for their digests."""
        files = {table.name: self.files[table.name] for table in tables if table.name in self.files}
        try:
            for path, record in files.values():
                if not _is_unchanged(path, record, by_size):
                    raise _changed(path)
            with ShardReader({name: [path] for name, (path, _) in files.items()}) as reader:
                yield reader
        except FileNotFoundError as error:
            raise _changed(error.filename or str(error)) from None
        except (pa.ArrowInvalid, OSError) as error:
            paths = ", ".join(path for path, _ in files.values())
            raise GraphlakeError(f"Cannot read {paths}: {error}") from error

    def rows(self, table: Table) -> int:
        return self.files[table.name][1].rows

    def digest(self, table: Table) -> str:
        return self.files[table.name][1].digest


def _is_unchanged(path: str, record: FileRecord, by_size: bool) -> bool:
    with storage_for(path).open(path) as file:
        return file.seek(0, os.SEEK_END) == record.size if by_size else content_digest(file) == record.digest


def _changed(path: str) -> LakeChangedError:
    return LakeChangedError(
        f"{path} has changed or gone since the dataset was opened. After a run, open the dataset again. "
        "If there was none, the file is damaged, and `graphlake run` rebuilds it."
    )


class Snapshot:
    """Some tables of a collection, all of which were built from the same version of the sources."""

    def __init__(self, lake: LakeFolder, collection: str) -> None:
        self._lake, self.collection = lake, collection
        self._manifests: dict[str, Manifest] = {}

    def shards(self, split: str, tables: Sequence[Table]) -> list[PinnedShard]:
        """For tables whose stages cut the collection alike."""
        files: dict[str, dict[str, tuple[str, FileRecord]]] = defaultdict(dict)
        for table in tables:
            for shard in self._pin(STAGES.writer_of(table), table).shards:
                if shard.split == split and (file := shard.files.get(table.name)):
                    files[shard.name][table.name] = (self._lake.path_of(table, self.collection, file), file)
        return [PinnedShard(by_table) for by_table in files.values()]

    def _pin(self, stage: Stage, wanted: Table) -> Manifest:
        if stage.name not in self._manifests:
            inputs = {
                upstream.name: self._pin(upstream, wanted).version
                for upstream in STAGES.upstream_of(stage)
                if self.collection in upstream.collections
            }
            manifest = self._lake.manifest(stage.name, self.collection)
            if manifest is None or manifest.inputs != inputs:
                raise LakeChangedError(
                    f"{self._lake.root}: {wanted.name} of {self.collection} is missing or out of date. "
                    "Wait for the run that is under way, or finish it with `graphlake run`. Then try again."
                )
            self._manifests[stage.name] = manifest
        return self._manifests[stage.name]
