"""Bringing the Parquet files of older format versions to today's.

Since version 3, a file's name says its split, and its encoding is one that fastparquet reads right. Since version 5, a
table with graph ids has the graph key. A record keeps its `digest`, so nothing that was derived from its file becomes
due.

The files to migrate are known by their names and their table's schema. They are written again first, out of readers'
sight. Then the new files join the old ones, behind markers. Saving `migration.json` is the point of no return: whoever
holds the lock next changes the manifests over and deletes the old files. So the manifests name existing files at every
moment.
"""

import logging
import re
from typing import IO

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import replace

from graphlake.lake.encoding import DELTA, Encoding
from graphlake.lake.folder import LakeFolder
from graphlake.lake.graph_key import lacks_graph_key, rows_with_graph_key, schema_with_graph_key
from graphlake.lake.inventory import stray_files
from graphlake.lake.manifest import FileRecord, Manifest, TableRecord, file_name
from graphlake.lake.migrations.manifests import upgraded
from graphlake.lake.parquet_file import append_rows, open_writer, row_groups_in
from graphlake.lake.portable_digest import portable_digest_of
from graphlake.lake.replacing import mark, remove_leftovers
from graphlake.lake.state import LakeState
from graphlake.storage.base import map_in_threads
from graphlake.util.digest import content_digest

_log = logging.getLogger(__name__)

_COMMIT = "migration.json"
_WORKSPACE = "staging/_migration"
_FORMAT_1_NAME = re.compile(r"split=[^/]+/[0-9a-f]{32}\.parquet")
_CURRENT_NAME = re.compile(r"split=[^/]+/[a-z]+-[0-9a-f]{32}-(?P<shard_mark>[0-9a-f]{12})\.parquet")
_ANY_NAME = re.compile(r"split=[^/]+/(?:(?:[a-z]+-)?(?P<checksum>[0-9a-f]{32})-[0-9a-f]+|[0-9a-f]{32}|empty)\.parquet")

_Move = tuple[str, str, str, int]
"""A file's old path, its new path, where its new bytes are now (in the old file or the workspace), and their size."""


class _Commit(msgspec.Struct):
    """What is left to do once the new files are in place. Paths are relative to the lake, which may be moved."""

    manifests: list[tuple[str, str, Manifest]]
    """Each new manifest, after its collection and its stage."""
    old_files: list[str]
    markers: list[str]


def is_published_name(name: str, checksum: str) -> bool:
    """Return whether this release or an earlier one could have given this name to a file with this checksum."""
    match = _ANY_NAME.fullmatch(name)
    return match is not None and match["checksum"] in (None, checksum)


def shard_mark_in(name: str) -> str | None:
    """Return the `shard_mark` in a file's name, or None if the name is from before version 3."""
    match = _CURRENT_NAME.fullmatch(name)
    return match["shard_mark"] if match else None


def migrate_files(state: LakeState) -> None:
    """Migrate the files that need it, if there are any. The caller holds the lock.

    Raises:
        GraphlakeError: A table's folder is a link.
    """
    # A migration that an earlier release began brings the files only to that release's format.
    if begun := state.lake.load(_COMMIT, _Commit):
        _refuse_links(state)
        _finish(state, begun)
    outdated = [
        (collection, stage, manifest)
        for collection, manifests in state.all_manifests().items()
        for stage, manifest in manifests.items()
        if _outdated_tables(manifest)
    ]
    if outdated:
        _refuse_links(state)
        if commit := _add_new_files(state.lake, outdated):
            _finish(state, commit)


def _outdated_tables(manifest: Manifest) -> set[str]:
    return {
        name
        for name, table in manifest.tables.items()
        if table.lacks_graph_key or not all(_CURRENT_NAME.fullmatch(file.name) for file in manifest.files(name))
    }


def _refuse_links(state: LakeState) -> None:
    stray_files(state, [])  # It refuses a table whose folders are links, which would lead outside the lake.


def _finish(state: LakeState, commit: _Commit) -> None:
    lake = state.lake
    for collection, stage, manifest in commit.manifests:
        state.save(collection, stage, upgraded(lake, collection, stage, manifest))
    remove_leftovers(lake.storage, [f"{lake.root}/{path}" for path in (*commit.old_files, *commit.markers)])
    lake.storage.remove(lake.private(_WORKSPACE))
    lake.storage.remove(lake.private(_COMMIT))


def _add_new_files(lake: LakeFolder, outdated: list[tuple[str, str, Manifest]]) -> _Commit | None:
    """Put the new files beside the old ones, and save the commit. There is none if all the old files are missing."""
    moves: list[_Move] = []
    manifests = [(c, stage, _migrated_manifest(lake, c, manifest, moves)) for c, stage, manifest in outdated]
    if not moves:
        return None
    old_files = [old for old, *_ in moves]
    markers = mark(lake.storage, old_files, lake.private(_WORKSPACE))
    copies = [(content, new, size) for _, new, content, size in moves]
    map_in_threads(lake.storage, lambda copy: lake.storage.copy(*copy), copies)
    root = f"{lake.root}/"
    commit = _Commit(manifests, [p.removeprefix(root) for p in old_files], [p.removeprefix(root) for p in markers])
    lake.save(_COMMIT, commit)
    return commit


def _migrated_manifest(lake: LakeFolder, collection: str, manifest: Manifest, moves: list[_Move]) -> Manifest:
    """Return the manifest with its files' new records, and add the files to `moves`.

    A table with a missing or damaged file keeps its old schema, so a copy that is put back is migrated then.
    """
    outdated, incomplete = _outdated_tables(manifest), set[str]()

    def migrated(files: dict[str, FileRecord], shard: str | None) -> dict[str, FileRecord]:
        records = dict(files)
        for name in sorted(outdated.intersection(files)):
            records[name], is_intact = _migrated_file(
                lake, collection, manifest.tables[name], files[name], shard, moves
            )
            if not is_intact:
                incomplete.add(name)
        return records

    _log.info("Migrating the files of %s in %s.", ", ".join(manifest.tables), collection)
    shards = map_in_threads(lake.storage, lambda s: replace(s, files=migrated(s.files, s.name)), manifest.shards)
    placeholders = migrated(manifest.placeholders, None)
    keyed = {
        name: TableRecord.of(name, table.internal, schema_with_graph_key(table.schema))
        for name, table in manifest.tables.items()
        if table.lacks_graph_key and name not in incomplete
    }
    return replace(manifest, shards=shards, placeholders=placeholders, tables=manifest.tables | keyed)


def _migrated_file(
    lake: LakeFolder, collection: str, table: TableRecord, record: FileRecord, shard: str | None, moves: list[_Move]
) -> tuple[FileRecord, bool]:
    """Return a file's new record and whether the file is intact. Add it to `moves` if it changes.

    A missing file keeps its record. A damaged one is only renamed: it must stay damaged, and within the sight of
    readers, which fail on it.
    """
    folder = lake.collection_folder(table, collection)
    path = content = f"{folder}/{record.name}"
    try:
        file = lake.storage.open(path)
    except FileNotFoundError:
        return record, False
    with file:
        if is_intact := content_digest(file) == record.checksum:
            parquet = pq.ParquetFile(file, pre_buffer=False)
            needs_key = not table.internal and lacks_graph_key(parquet.schema_arrow)
            encoding, is_safe = _safe_encoding(parquet, record.name)
            if needs_key or not is_safe:
                content, record = _write_again(lake, file, record, encoding, collection if needs_key else None)
            else:
                record = replace(record, portable=portable_digest_of(parquet))
    record = replace(record, name=file_name(record.split, shard, record.rows, record.checksum))
    if (new_path := f"{folder}/{record.name}") != path:
        moves.append((path, new_path, content, record.size))
    return record, is_intact


def _safe_encoding(parquet: pq.ParquetFile, name: str) -> tuple[Encoding, bool]:
    """Return the nearest encoding to a file's that every reader gets right, and whether the file has that already."""
    schema = parquet.schema_arrow
    if not parquet.metadata.num_rows:
        return Encoding("snappy", frozenset(), frozenset(), frozenset()), True
    group = parquet.metadata.row_group(0)
    chunks = [group.column(number) for number in range(group.num_columns)]
    present = Encoding(
        compression=chunks[0].compression,
        dictionary=frozenset(chunk.path_in_schema for chunk in chunks if chunk.has_dictionary_page),
        delta=frozenset(chunk.path_in_schema for chunk in chunks if DELTA in chunk.encodings),
        statistics=frozenset(chunk.path_in_schema for chunk in chunks if chunk.is_stats_set),
    )
    columns = present.delta_columns(schema)
    safe = present.safe_for(row_groups_in(parquet, columns) if columns else ())
    # Format 1 has data pages of version 2, in which fastparquet also misreads lists and nulls.
    has_lists_or_nulls = any(field.nullable or pa.types.is_nested(field.type) for field in schema)
    return safe, safe == present and not (has_lists_or_nulls and _FORMAT_1_NAME.fullmatch(name))


def _write_again(
    lake: LakeFolder, old: IO[bytes], record: FileRecord, encoding: Encoding, collection: str | None
) -> tuple[str, FileRecord]:
    """Write a file's rows to the workspace, and return the new file's path and record.

    If a collection is given, the rows gain their graph key in it.
    """
    parquet, folder, checksum = pq.ParquetFile(old, pre_buffer=False), lake.private(_WORKSPACE), ""
    stored_schema, row_groups = parquet.schema_arrow, row_groups_in(parquet)
    schema = stored_schema
    if collection is not None:
        schema = rows_with_graph_key(stored_schema.empty_table(), collection, record.split).schema
        row_groups = (rows_with_graph_key(rows, collection, record.split) for rows in row_groups)
        stored_schema, encoding = schema_with_graph_key(stored_schema), encoding.with_graph_key()
    with lake.storage.create_in(folder, lambda: checksum) as file:
        with open_writer(file, schema, encoding, stored_schema) as writer:
            for rows in row_groups:
                append_rows(writer, rows)
        size, checksum = file.tell(), content_digest(file)
        portable = portable_digest_of(pq.ParquetFile(file, pre_buffer=False))
    return f"{folder}/{checksum}", replace(record, reencoded=checksum, size=size, portable=portable)
