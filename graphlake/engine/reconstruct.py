"""Making a collection's lost ingest manifest anew from the files in its tables.

Files may have been lost with the manifest. A shard gets a stand-in record for each file that it lacks. The run then
treats it like any shard with a missing file: it reads the source again, or else sets the graphs aside.
"""

import posixpath
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from graphlake.engine.format import Format
from graphlake.engine.rejections import rejections_in
from graphlake.engine.sourcing import SourceNotes
from graphlake.engine.stock import asides_on_disk, unknown_file
from graphlake.errors import GraphlakeError
from graphlake.lake.folder import FORMAT_VERSION, LakeFolder
from graphlake.lake.manifest import FileRecord, Manifest, ShardRecord, TableRecord, version_of
from graphlake.lake.migrations.files import is_published_name
from graphlake.lake.parquet import ShardReader
from graphlake.lake.schema import Table
from graphlake.lake.state import LakeState, StoredFile
from graphlake.sources.catalog import Catalog, load_catalog
from graphlake.storage import storage_for
from graphlake.util.digest import content_digest

_UNKNOWN_VERSION = "unknown"

_ShardKey = tuple[str, str]
"""A shard's split and name."""
_Files = dict[str, StoredFile]
"""By table."""


def reconstruct_manifest(state: LakeState, stage: Format, collection: str, paths: list[str]) -> bool:
    """Make the manifest from those of `paths` that lie in the stage's tables. Returns whether there was any graph."""
    lake = state.lake
    catalog = load_catalog(lake, collection) or Catalog()
    file_ids = {file.graph_id for file in catalog.files}
    files, placeholders = _files_by_shard(lake, stage, collection, paths, file_ids)
    versions = {file.key: file.version for file in catalog.files}
    notes: dict[_ShardKey, SourceNotes] = defaultdict(SourceNotes)
    for key, of_shard in files.items():
        for file_id, fingerprint in _files_with_rows(stage, of_shard, file_ids):
            notes[key].held[file_id] = fingerprint or versions.get((key[0], file_id), _UNKNOWN_VERSION)
    for aside in asides_on_disk(lake, collection):
        split = StoredFile("", aside.files[stage.graphs.name]).split
        notes[split, stage.shard_name(collection, split, next(iter(aside.held)))].aside.append(aside)
    # The catalog also lists the graphs of which no file is left. Once later stages exist, it has been ingested.
    if any(manifest.inputs for manifest in state.manifests(collection).values()):
        rejected = {rejection.source_path for rejection in rejections_in(state, collection)}
        for file in catalog.files:
            key = file.split, stage.shard_name(collection, *file.key)
            if file.path not in rejected and stage.graphs.name not in files[key]:
                notes[key].held.setdefault(file.graph_id, file.version)
    records = [_shard_record(stage, collection, key, files[key], notes[key]) for key in sorted(notes)]
    if records:
        every_file = [*files.values(), placeholders]
        tables = {table.name: _table_record(table, every_file) for table in stage.writes}
        manifest = Manifest(
            records,
            {table: file.record for table, file in placeholders.items()},
            inputs={},
            tables=tables,
            version=version_of(records),
            stage_version=0,
            options={},
            format=FORMAT_VERSION,
            holds=stage.collections[collection],
        )
        state.save(collection, stage.name, manifest)
    return bool(records)


def _files_by_shard(
    lake: LakeFolder, stage: Format, collection: str, paths: list[str], file_ids: set[str]
) -> tuple[dict[_ShardKey, _Files], _Files]:
    """The intact files with rows, and by table those without. It adds to `file_ids`, since the catalog may be lost."""
    shards: dict[_ShardKey, _Files] = defaultdict(dict)
    placeholders = {}
    for table in stage.writes:
        folder = lake.collection_folder(table, collection)
        for path in (path for path in paths if path.startswith(f"{folder}/")):
            with suppress(OSError, pa.ArrowException, GraphlakeError):
                file, graph_id = _examined(lake, table, folder, path)
                if graph_id is None:
                    placeholders[table.name] = file
                else:
                    if table is stage.graphs and _is_named_after_its_source(table, path):
                        file_ids.add(graph_id)
                    name = stage.shard_name(collection, file.split, stage.file_of(graph_id, file_ids))
                    shards[file.split, name].setdefault(table.name, file)
    return shards, placeholders


def _examined(lake: LakeFolder, table: Table, folder: str, path: str) -> tuple[StoredFile, str | None]:
    """A file's record, and one of its graphs if it has any."""
    name = path.removeprefix(f"{folder}/")
    with lake.storage.open(path) as content, ShardReader({table.name: [path]}) as reader:
        record = FileRecord(name, reader.num_rows(table), content.seek(0, 2), content_digest(content))
        if not is_published_name(name, record.digest):
            raise GraphlakeError(f"{path} is not as a run published it.")
        return StoredFile(path, record), next(iter(reader.head(table, 1, ["graph_id"])["graph_id"].to_pylist()), None)


def _is_named_after_its_source(graphs: Table, path: str) -> bool:
    """Whether the id of the first graph in a file of this table ends in its source file's stem."""
    with ShardReader({graphs.name: [path]}) as reader:
        [row] = reader.head(graphs, 1, ["graph_id", "source_path"]).to_pylist()
    return bool(posixpath.basename(row["source_path"]).startswith(f"{posixpath.basename(row['graph_id'])}."))


def _files_with_rows(stage: Format, files: _Files, file_ids: set[str]) -> Iterator[tuple[str, str | None]]:
    """The id of each source file that has rows in a shard, and its fingerprint if the rows give that."""
    with _reader_of(files) as reader:
        if stage.graphs.name in files:
            for row in reader.read(stage.graphs).to_pylist():
                yield stage.file_of(row["graph_id"], file_ids), row.get("fingerprint")
            return
        for table in stage.writes:
            for graph_id in reader.read(table, ["graph_id"])["graph_id"].cast(pa.string()).unique().to_pylist():
                yield stage.file_of(graph_id, file_ids), None


def _table_record(table: Table, every_file: list[_Files]) -> TableRecord:
    """Describe a table as its files have it, since an earlier release may have written them."""
    for path in (files[table.name].path for files in every_file if table.name in files):
        with storage_for(path).open(path) as file:
            return TableRecord.of(table.name, table.internal, pq.read_schema(file))
    return TableRecord.of(table.name, table.internal, table.schema)


def _shard_record(stage: Format, collection: str, key: _ShardKey, files: _Files, notes: SourceNotes) -> ShardRecord:
    records = {table: file.record for table, file in files.items()}
    if notes.held:
        records |= {table: unknown_file(*key) for table in _lost_tables(stage, collection, files)}
    return ShardRecord(*key, "", records, notes=msgspec.to_builtins(notes))


def _lost_tables(stage: Format, collection: str, files: _Files) -> list[str]:
    if stage.graphs.name not in files:
        return [stage.graphs.name]
    with suppress(OSError, LookupError, ValueError, pa.ArrowException), _reader_of(files) as reader:
        needed = (table.name for implied in stage.implied_tables for table in implied(collection, reader))
        if lost := [name for name in dict.fromkeys(needed) if name not in files]:
            return lost
        if not any(finding for check in stage.all_checks if check.blocking for finding in check.find(reader)):
            return []
    return [stage.graphs.name]  # Its files do not belong together, so the list of its graphs cannot be trusted.


def _reader_of(files: _Files) -> ShardReader:
    return ShardReader({table: [file.path] for table, file in files.items()})
