"""Making a collection's lost ingest manifest anew from the files in its tables.

Files may have been lost with the manifest. A shard gets a stand-in record for each file that it lacks. The run then
treats it like any shard with a missing file: it reads the source again, or else puts the graphs into quarantine.
"""

import os
import posixpath
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from graphlake.engine.bundles import bundle_name, is_bundle
from graphlake.engine.format import Format
from graphlake.engine.rejections import rejections_in
from graphlake.engine.source_notes import SourceNotes
from graphlake.engine.stored_rows import quarantines_on_disk
from graphlake.lake.folder import FORMAT_VERSION, LakeFolder
from graphlake.lake.manifest import FileRecord, Manifest, ShardRecord, TableRecord, shard_mark, version_of
from graphlake.lake.migrations.files import is_published_name, shard_mark_in
from graphlake.lake.schema import Table
from graphlake.lake.state import LakeState, StoredFile, open_files
from graphlake.sources.catalog import Catalog, load_catalog
from graphlake.util.digest import content_digest

_ShardKey = tuple[str, str]
"""A shard's split and name."""
_Files = dict[str, StoredFile]
"""A shard's files, by table."""


def reconstruct_manifest(state: LakeState, stage: Format, collection: str, paths: list[str]) -> bool:
    """Save a manifest made from those of `paths` that lie in the stage's tables. Return whether any graph was found."""
    catalog = load_catalog(state.lake, collection) or Catalog()
    file_ids = {file.graph_id for file in catalog.files}
    files: dict[_ShardKey, _Files] = defaultdict(dict)
    schemas, placeholders = {}, {}
    for table, file, schema, row in _intact_files(state.lake, stage, collection, paths):
        schemas[table.name] = schema
        if not row:
            placeholders[table.name] = file.record
            continue
        if table is stage.graphs:  # The catalog may be lost too.
            file_ids.update(_ids_of_whole_files(table, file))
        shard = stage.shard_name(collection, file.split, stage.file_of(row["graph_id"], file_ids))
        if stage.bundles_small_files and (mark := shard_mark_in(file.record.name)) not in (None, shard_mark(shard)):
            shard = bundle_name(mark)  # Its own name is lost, and any will do that all its files share.
        files[file.split, shard].setdefault(table.name, file)

    versions = {file.key: file.version for file in catalog.files}
    notes: dict[_ShardKey, SourceNotes] = defaultdict(SourceNotes)
    for key, of_shard in files.items():
        for graph_id, fingerprint in _graphs_in(stage, of_shard):
            file_id = stage.file_of(graph_id, file_ids)
            notes[key].held[file_id] = fingerprint or versions.get((key[0], file_id), "unknown")
    for quarantine in quarantines_on_disk(state.lake, collection):
        split = quarantine.files[stage.graphs.name].split
        shard = stage.shard_name(collection, split, next(iter(quarantine.held)))
        if stage.bundles_small_files and len(quarantine.held) > 1:
            shard = bundle_name(quarantine.name)
        notes[split, shard].quarantines.append(quarantine)
    bundled = {
        (split, file_id)
        for (split, shard), of_shard in notes.items()
        if is_bundle(shard)
        for held in (of_shard.held, *(quarantine.held for quarantine in of_shard.quarantines))
        for file_id in held
    }
    # The catalog also lists the graphs of which no file is left. Once later stages exist, it has been ingested.
    if any(manifest.inputs for manifest in state.manifests(collection).values()):
        rejected = {rejection.source_path for rejection in rejections_in(state, collection)}
        for source in catalog.files:
            key = source.split, stage.shard_name(collection, *source.key)
            if source.path not in rejected and source.key not in bundled and stage.graphs.name not in files[key]:
                notes[key].held.setdefault(source.graph_id, source.version)

    if shards := [_shard_record(stage, collection, key, files[key], notes[key]) for key in sorted(notes)]:
        tables = {
            t.name: TableRecord.of(t.name, t.internal, schemas.get(t.name, t.stored_schema)) for t in stage.writes
        }
        version, holds = version_of(shards), stage.collections[collection]
        # No stage has the version 0, so the next run does every shard again.
        manifest = Manifest(shards, placeholders, {}, tables, version, 0, {}, FORMAT_VERSION, holds=holds)
        state.save(collection, stage.name, manifest)
    return bool(shards)


def _intact_files(
    lake: LakeFolder, stage: Format, collection: str, paths: list[str]
) -> Iterator[tuple[Table, StoredFile, pa.Schema, dict[str, str] | None]]:
    """Yield each file that is as a run published it, with its table, its schema and its first row if it has any."""
    for table in stage.writes:
        folder = f"{lake.collection_folder(table, collection)}/"
        for path in (path for path in paths if path.startswith(folder)):
            with suppress(OSError, pa.ArrowException), lake.storage.open(path) as content:
                parquet, name = pq.ParquetFile(content), path.removeprefix(folder)
                record = FileRecord(
                    name, parquet.metadata.num_rows, content.seek(0, os.SEEK_END), content_digest(content)
                )
                if is_published_name(name, record.digest):
                    rows = (batch.to_pylist()[0] for batch in parquet.iter_batches(1, columns=["graph_id"]))
                    yield table, StoredFile(path, record), parquet.schema_arrow, next(rows, None)


def _ids_of_whole_files(graphs: Table, file: StoredFile) -> Iterator[str]:
    """Yield the ids of the graphs that are named after their source file. Each is also that file's id."""
    with open_files({graphs.name: file}) as reader:
        for row in reader.read(graphs, ["graph_id", "source_path"]).to_pylist():
            if posixpath.basename(row["source_path"]).startswith(f"{posixpath.basename(row['graph_id'])}."):
                yield row["graph_id"]


def _graphs_in(stage: Format, files: _Files) -> Iterator[tuple[str, str | None]]:
    """Yield the id of each graph that has rows in a shard, and its source file's fingerprint if the rows give that."""
    with open_files(files) as reader:
        if stage.graphs.name in files:
            yield from ((row["graph_id"], row.get("fingerprint")) for row in reader.read(stage.graphs).to_pylist())
            return
        for table in stage.writes:
            for graph_id in reader.read(table, ["graph_id"])["graph_id"].cast(pa.string()).unique().to_pylist():
                yield graph_id, None


def _shard_record(stage: Format, collection: str, key: _ShardKey, files: _Files, notes: SourceNotes) -> ShardRecord:
    split, name = key
    records = {table: file.record for table, file in files.items()}
    if notes.held:
        # No file can match this stand-in, since it has no digest.
        lost = FileRecord(f"split={split}/lost-{shard_mark(name)}.parquet", rows=1, size=0, digest="")
        records |= dict.fromkeys(_lost_tables(stage, collection, files), lost)
    return ShardRecord(split, name, "", records, notes=msgspec.to_builtins(notes))


def _lost_tables(stage: Format, collection: str, files: _Files) -> list[str]:
    """List the tables in which a shard has no file, although its other rows say that it must have one."""
    if stage.graphs.name not in files:
        return [stage.graphs.name]
    with suppress(OSError, LookupError, ValueError, pa.ArrowException), open_files(files) as reader:
        needed = (table.name for implied in stage.implied_tables for table in implied(collection, reader))
        if lost := [name for name in dict.fromkeys(needed) if name not in files]:
            return lost
        if not any(finding for check in stage.all_checks if check.blocking for finding in check.find(reader)):
            return []
    return [stage.graphs.name]  # Its files do not belong together, so the list of its graphs cannot be trusted.
