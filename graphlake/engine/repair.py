"""Mending a lake's bookkeeping from its tables, which may be the only copy of the graphs."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress

import msgspec
import pyarrow as pa

from graphlake.engine.format import Format
from graphlake.engine.registry import Registry
from graphlake.engine.rejections import rejections_in
from graphlake.engine.sourcing import SourceNotes, notes_in
from graphlake.engine.stage import Stage
from graphlake.engine.staging import settled
from graphlake.engine.stock import Stock
from graphlake.errors import GraphlakeError
from graphlake.lake.folder import FORMAT_VERSION, DamagedRecordError, LakeFolder
from graphlake.lake.inventory import move_to_strays, stray_files
from graphlake.lake.manifest import FileRecord, Manifest, ShardRecord, TableRecord, version_of
from graphlake.lake.parquet import ShardReader
from graphlake.lake.schema import Table
from graphlake.lake.settings import LakeSettings
from graphlake.lake.snapshot import Snapshot, StoredFile, with_schemas
from graphlake.sources.catalog import Catalog, Key, SourceFile, load_catalog
from graphlake.util.digest import content_digest

Warn = Callable[[str], None]

_PUBLISHED_NAME = re.compile(r"split=([^/]+)/(?:(?:[a-z]+-)?([0-9a-f]{32})-[0-9a-f]+|[0-9a-f]{32}|empty)\.parquet")


def repaired(lake: LakeFolder, registry: Registry, warn: Warn) -> Snapshot:
    """As `settled`, with what was damaged or lost of the bookkeeping made anew, and no stray file in a table."""
    while True:
        try:
            snapshot = settled(lake)
            lake.settings()
            snapshot.all_manifests()
            for collection in registry.collections:
                load_catalog(lake, collection)
            break
        except DamagedRecordError as error:
            warn(f"{error.path} is damaged; moved to {move_to_strays(lake, error.path)}")
    strays = stray_files(snapshot, registry.tables)
    for collection, stage in registry.format_of.items() if strays else ():
        is_lost = not snapshot.manifest_of(collection, stage.graphs.name)
        if is_lost and _rebuild_manifest(snapshot, stage, collection, strays):
            warn(f"The record of {collection}'s graphs was lost, and has been rebuilt from its tables.")
            strays = stray_files(snapshot, registry.tables)
    for path in strays:
        warn(f"{path} is no part of the lake; moved to {move_to_strays(lake, path)}")
    if snapshot.collections and not lake.storage.exists(lake.private("settings.json")):
        manifests = (manifest for by_stage in snapshot.all_manifests().values() for manifest in by_stage.values())
        options = {name: value for manifest in manifests for name, value in manifest.options.items()}
        lake.save_settings(LakeSettings(options=options))
        warn(f"{lake.root} has lost its settings. Its graphs stay; to have it follow a source, run that again.")
    return snapshot


def held_versions(manifest: Manifest | None) -> dict[Key, str]:
    """Of each file that has rows in the tables, or set aside."""
    return {
        (split, graph_id): version
        for split, notes in notes_in(manifest)
        for held in (*(aside.held for aside in notes.aside), notes.held)
        for graph_id, version in held.items()
    }


def stored_catalog(snapshot: Snapshot, stage: Format, collection: str) -> Catalog:
    """With an entry for every file that has rows, whatever has become of the catalog: only a decision deletes."""
    catalog = load_catalog(snapshot.lake, collection) or Catalog(refused=rejections_in(snapshot, collection))
    manifest = snapshot.manifest_of(collection, stage.graphs.name)
    held = held_versions(manifest)
    if not (unlisted := held.keys() - {file.key for file in catalog.files}):
        return catalog
    asides = (aside for _, notes in notes_in(manifest) for aside in notes.aside)
    files = [Stock.set_aside(snapshot.lake, collection, aside).files[stage.graphs.name] for aside in asides]
    paths = {
        (file.split, graph_id): row["source_path"]
        for file in (*files, *snapshot.files(collection, stage.graphs.name))
        if file.is_intact()
        for graph_id, row in _rows_by_file(stage, file.path)
    }
    restored = (SourceFile.known_by_rows(paths.get(key, "/".join(key)), key, held[key]) for key in unlisted)
    made_up = set(map("/".join, held))  # No scan would ever take back a rejection of such a path.
    refused = [rejection for rejection in catalog.refused if rejection.source_path not in made_up]
    return Catalog(sorted([*catalog.files, *restored], key=lambda file: file.key), refused)


def _rows_by_file(stage: Format, path: str) -> Iterator[tuple[str, dict[str, str]]]:
    with ShardReader({stage.graphs.name: [path]}) as reader:
        yield from ((stage.file_id_of(row["graph_id"]), row) for row in reader.read(stage.graphs).to_pylist())


def _rebuild_manifest(snapshot: Snapshot, stage: Format, collection: str, strays: list[str]) -> bool:
    """From the files in its tables. A shard that fails the stage's checks stays among the strays."""
    shards: dict[tuple[str, str], dict[str, StoredFile]] = defaultdict(dict)
    placeholders = {}
    for table in stage.writes:
        folder = snapshot.lake.collection_folder(table, collection)
        for path in (path for path in strays if path.startswith(f"{folder}/")):
            with suppress(OSError, pa.ArrowException, GraphlakeError):
                file, graph_id = _examined(snapshot.lake, table, folder, path)
                if graph_id is None:
                    placeholders[table.name] = file.record
                else:
                    name = stage.shard_name(collection, file.split, stage.file_id_of(graph_id))
                    shards[file.split, name].setdefault(table.name, file)
    known = {file.key: file.version for file in (load_catalog(snapshot.lake, collection) or Catalog()).files}
    records = []
    for (split, name), files in sorted(shards.items()):
        if stage.graphs.name in files and _passes_checks(stage, files):
            rows = _rows_by_file(stage, files[stage.graphs.name].path)
            held = {id_: row.get("fingerprint") or known.get((split, id_), "unknown") for id_, row in rows}
            notes = msgspec.to_builtins(SourceNotes(held))
            records.append(ShardRecord(split, name, "", {t: file.record for t, file in files.items()}, notes=notes))
    if records:
        tables = {table.name: TableRecord(table.name, table.internal, b"") for table in stage.writes}
        manifest = Manifest(records, placeholders, {}, tables, version_of(records), 0, format=FORMAT_VERSION)
        snapshot.save(collection, stage.name, manifest)
        snapshot.save(collection, stage.name, with_schemas(snapshot, collection, manifest))
    return bool(records)


def _examined(lake: LakeFolder, table: Table, folder: str, path: str) -> tuple[StoredFile, str | None]:
    """A file's record, and one of its graphs if it has any."""
    name = path.removeprefix(f"{folder}/")
    with lake.storage.open(path) as content, ShardReader({table.name: [path]}) as reader:
        record = FileRecord(name, reader.num_rows(table), content.seek(0, 2), content_digest(content))
        if not (match := _PUBLISHED_NAME.fullmatch(name)) or match[2] not in (None, record.digest):
            raise GraphlakeError(f"{path} is not as a run published it.")
        return StoredFile(path, record), next(iter(reader.head(table, 1, ["graph_id"])["graph_id"].to_pylist()), None)


def _passes_checks(stage: Stage, files: dict[str, StoredFile]) -> bool:
    with (
        suppress(OSError, LookupError, ValueError, pa.ArrowException),
        ShardReader({table: [file.path] for table, file in files.items()}) as reader,
    ):
        return not any(finding for check in stage.all_checks if check.blocking for finding in check.find(reader))
    return False
