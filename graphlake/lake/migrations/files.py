"""Bringing the Parquet files of format versions 1 and 2 to version 3.

Every file gets a name that says its split, and one that fastparquet would read wrongly is encoded anew. A record keeps
its `digest`, so nothing that was derived from its file becomes due.

The files to migrate are known by their names. They are read and encoded first, out of readers' sight. Then the new
files join the old ones, behind markers. Saving `migration.json` is the point of no return: whoever holds the lock next
changes the manifests over and deletes the old files. So the manifests name existing files at every moment.
"""

import logging
import re

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import replace

from graphlake.lake.encoding import DELTA, Encoding
from graphlake.lake.folder import LakeFolder
from graphlake.lake.inventory import stray_files
from graphlake.lake.manifest import FileRecord, Manifest, file_name
from graphlake.lake.migrations.manifests import upgraded
from graphlake.lake.parquet_file import copy_row_groups, open_writer
from graphlake.lake.portable_digest import holds_paths, portable_digest_of
from graphlake.lake.replacing import mark, remove_leftovers
from graphlake.lake.state import LakeState
from graphlake.storage.base import map_in_threads
from graphlake.util.digest import content_digest

_log = logging.getLogger(__name__)

_COMMIT = "migration.json"
_WORKSPACE = "staging/_migration"
_FORMAT_1_NAME = re.compile(r"split=[^/]+/[0-9a-f]{32}\.parquet")
_CURRENT_NAME = re.compile(r"split=[^/]+/[a-z]+-[0-9a-f]{32}-[0-9a-f]{12}\.parquet")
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


def migrate_files(state: LakeState) -> None:
    """Migrate the files that have an old name, if there are any. The caller holds the lock.

    Raises:
        GraphlakeError: A table's folder is a link.
    """
    lake = state.lake
    commit = lake.load(_COMMIT, _Commit)
    outdated = [
        (collection, stage, manifest)
        for collection, manifests in state.all_manifests().items()
        for stage, manifest in manifests.items()
        if not all(_CURRENT_NAME.fullmatch(file.name) for table in manifest.tables for file in manifest.files(table))
    ]
    if not commit and not outdated:
        return
    stray_files(state, [])  # It refuses a table whose folders are links, which would lead outside the lake.
    if commit := commit or _add_new_files(lake, outdated):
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
    """Return the manifest with its files' new records, and add the files to `moves`."""

    def migrated(files: dict[str, FileRecord], shard: str | None) -> dict[str, FileRecord]:
        folders = {table: lake.collection_folder(manifest.tables[table], collection) for table in files}
        return {table: _migrated_file(lake, folders[table], file, shard, moves) for table, file in files.items()}

    _log.info("Migrating the files of %s in %s.", ", ".join(manifest.tables), collection)
    shards = map_in_threads(lake.storage, lambda s: replace(s, files=migrated(s.files, s.name)), manifest.shards)
    return replace(manifest, shards=shards, placeholders=migrated(manifest.placeholders, None))


def _migrated_file(
    lake: LakeFolder, folder: str, record: FileRecord, shard: str | None, moves: list[_Move]
) -> FileRecord:
    """Return a file's new record, and add the file to `moves`.

    A missing file keeps its record, so a copy that is put back is migrated then. A damaged one is only renamed: it
    must stay damaged, and within the sight of readers, which fail on it.
    """
    path = content = f"{folder}/{record.name}"
    if _CURRENT_NAME.fullmatch(record.name):
        return record
    try:
        file = lake.storage.open(path)
    except FileNotFoundError:
        return record
    with file:
        if record.rows and content_digest(file) == record.checksum:
            parquet = pq.ParquetFile(file, pre_buffer=False)
            if holds_paths(parquet.schema_arrow):
                record = replace(record, portable=portable_digest_of(parquet))
            if encoding := _better_encoding(parquet, record.name):
                content, checksum, size = _encode_anew(lake, parquet, encoding)
                record = replace(record, reencoded=checksum, size=size)
    record = replace(record, name=file_name(record.split, shard, record.rows, record.checksum))
    moves.append((path, f"{folder}/{record.name}", content, record.size))
    return record


def _better_encoding(parquet: pq.ParquetFile, name: str) -> Encoding | None:
    """Return the encoding to write a file in again, or None if every reader gets it right as it is."""
    group, schema = parquet.metadata.row_group(0), parquet.schema_arrow
    chunks = [group.column(number) for number in range(group.num_columns)]
    present = Encoding(
        compression=chunks[0].compression,
        dictionary=frozenset(chunk.path_in_schema for chunk in chunks if chunk.has_dictionary_page),
        delta=frozenset(chunk.path_in_schema for chunk in chunks if DELTA in chunk.encodings),
        statistics=frozenset(chunk.path_in_schema for chunk in chunks if chunk.is_stats_set),
    )
    columns = present.delta_columns(schema)
    groups = range(parquet.num_row_groups if columns else 0)
    safe = present.safe_for(parquet.read_row_group(group, columns, use_threads=False) for group in groups)
    # Format 1 has data pages of version 2, in which fastparquet also misreads lists and nulls.
    has_lists_or_nulls = any(field.nullable or pa.types.is_nested(field.type) for field in schema)
    return safe if safe != present or (has_lists_or_nulls and _FORMAT_1_NAME.fullmatch(name)) else None


def _encode_anew(lake: LakeFolder, parquet: pq.ParquetFile, encoding: Encoding) -> tuple[str, str, int]:
    """Write the same rows to the workspace, and return the new file's path, checksum and size."""
    folder, checksum = lake.private(_WORKSPACE), ""
    stored = parquet.metadata.metadata
    metadata = {key.decode(): stored[key] for key in sorted(stored, reverse=True)}  # As `Table.stored_schema` has it.
    with lake.storage.create_in(folder, lambda: checksum) as file:
        with open_writer(file, parquet.schema_arrow, encoding, metadata) as writer:
            copy_row_groups(parquet, writer)
        size, checksum = file.tell(), content_digest(file)
    return f"{folder}/{checksum}", checksum, size
