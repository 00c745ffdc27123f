"""Bringing the files of format versions 1 and 2 to version 3.

Every file gets a name that says its split, and one that fastparquet would read wrongly is encoded anew. This needs no
source and no declaration. A record keeps its `digest`, so nothing that was derived from its file becomes due.

The files to migrate are known by their names. They are read and encoded first, out of readers' sight. Then the new
files join the old ones, behind markers. Saving `migration.json` is the point of no return: whoever holds the lock next
changes the manifests over and deletes the old files. So the manifests name existing files at every moment.
"""

import logging
import re
from typing import NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from graphlake.lake.encoding import Encoding
from graphlake.lake.file_names import file_name
from graphlake.lake.folder import LakeFolder
from graphlake.lake.inventory import stray_files
from graphlake.lake.manifest import FileRecord, Manifest
from graphlake.lake.migrations.manifests import upgraded
from graphlake.lake.parquet_file import copy_row_groups, open_writer
from graphlake.lake.portable_digest import holds_paths, portable_digest_of
from graphlake.lake.replacing import Leftovers, mark
from graphlake.lake.state import LakeState, StoredFile
from graphlake.storage.base import map_in_threads
from graphlake.util.digest import content_digest

_log = logging.getLogger(__name__)

_COMMIT = "migration.json"
_WORKSPACE = "staging/_migration"
_FORMAT_1_NAME = re.compile(r"split=[^/]+/[0-9a-f]{32}\.parquet")
_CURRENT_NAME = re.compile(r"split=[^/]+/[a-z]+-[0-9a-f]{32}-[0-9a-f]{12}\.parquet")
_ANY_NAME = re.compile(r"split=[^/]+/(?:(?:[a-z]+-)?(?P<checksum>[0-9a-f]{32})-[0-9a-f]+|[0-9a-f]{32}|empty)\.parquet")

_StageManifest = tuple[str, str, Manifest]
"""A collection, a stage, and the stage's manifest in that collection."""


class _Move(NamedTuple):
    """One file's change of name."""

    old: str
    new: str
    content: str
    """Where the new file's bytes are: in the old file, or in the workspace."""
    size: int


class _Commit(msgspec.Struct):
    """What is left to do once the new files are in place. Paths are relative to the lake, which may be moved."""

    manifests: list[_StageManifest]
    old_files: list[str]
    markers: list[str]


def is_published_name(name: str, checksum: str) -> bool:
    """Return whether this release or an earlier one could have given this name to a file with this checksum."""
    match = _ANY_NAME.fullmatch(name)
    return match is not None and match["checksum"] in (None, checksum)


def migrate_files(state: LakeState) -> None:
    """Migrate the files that have an old name, if there are any. The caller holds the lock."""
    lake = state.lake
    commit, outdated = lake.load(_COMMIT, _Commit), _outdated_manifests(state)
    if not commit and not outdated:
        return
    stray_files(state, [])  # It refuses a table whose folders are links, which would lead outside the lake.
    if commit := commit or _add_new_files(lake, outdated):
        for collection, stage, manifest in commit.manifests:
            state.save(collection, stage, upgraded(lake, collection, stage, manifest))
        old_files, markers = ([f"{lake.root}/{path}" for path in paths] for paths in (commit.old_files, commit.markers))
        Leftovers(old_files, markers).remove(lake.storage)
        lake.storage.remove(lake.private(_WORKSPACE))
        lake.storage.remove(lake.private(_COMMIT))


def _outdated_manifests(state: LakeState) -> list[_StageManifest]:
    return [
        (collection, stage, manifest)
        for collection, manifests in state.all_manifests().items()
        for stage, manifest in manifests.items()
        if not all(_CURRENT_NAME.fullmatch(file.name) for table in manifest.tables for file in manifest.files(table))
    ]


def _add_new_files(lake: LakeFolder, outdated: list[_StageManifest]) -> _Commit | None:
    """Put the new files beside the old ones, and save the commit. There is none if all the old files are missing."""
    manifests, moves = [], []
    for collection, stage, manifest in outdated:
        _log.info("Migrating the files of the stage %s in %s.", stage, collection)
        migrated, its_moves = _migrated_manifest(lake, collection, manifest)
        manifests.append((collection, stage, migrated))
        moves += its_moves
    if not moves:
        return None
    old_files = [move.old for move in moves]
    markers = mark(lake.storage, old_files, lake.private(_WORKSPACE))
    map_in_threads(lake.storage, lambda move: lake.storage.copy(move.content, move.new, move.size), moves)
    commit = _Commit(manifests, _relative(lake, old_files), _relative(lake, markers))
    lake.save(_COMMIT, commit)
    return commit


def _relative(lake: LakeFolder, paths: list[str]) -> list[str]:
    return [path.removeprefix(f"{lake.root}/") for path in paths]


def _migrated_manifest(lake: LakeFolder, collection: str, manifest: Manifest) -> tuple[Manifest, list[_Move]]:
    records: dict[tuple[str, FileRecord], FileRecord] = {}
    moves = []

    def migrate(item: tuple[str, FileRecord, str | None]) -> None:
        table, old, shard = item
        folder = lake.collection_folder(manifest.tables[table], collection)
        new, content = _migrated_file(lake, StoredFile(f"{folder}/{old.name}", old), shard)
        records[table, old] = new
        if new != old:
            moves.append(_Move(f"{folder}/{old.name}", f"{folder}/{new.name}", content, new.size))

    def migrated(files: dict[str, FileRecord]) -> dict[str, FileRecord]:
        return {table: records[table, file] for table, file in files.items()}

    of_shards = [(table, file, shard.name) for shard in manifest.shards for table, file in shard.files.items()]
    placeholders = [(table, file, None) for table, file in manifest.placeholders.items()]
    map_in_threads(lake.storage, migrate, [*of_shards, *placeholders])
    shards = [msgspec.structs.replace(shard, files=migrated(shard.files)) for shard in manifest.shards]
    return msgspec.structs.replace(manifest, shards=shards, placeholders=migrated(manifest.placeholders)), moves


def _migrated_file(lake: LakeFolder, stored: StoredFile, shard: str | None) -> tuple[FileRecord, str]:
    """The file's new record, and the path of its content.

    A missing file keeps its record, so a copy that is put back is migrated then. A damaged one is only renamed: it
    must stay damaged, and within the sight of readers, which fail on it.
    """
    record, content = stored.record, stored.path
    if _CURRENT_NAME.fullmatch(record.name):
        return record, content
    try:
        file = lake.storage.open(stored.path)
    except FileNotFoundError:
        return record, content
    with file:
        if record.rows and content_digest(file) == record.checksum:
            parquet = pq.ParquetFile(file, pre_buffer=False)
            if holds_paths(parquet.schema_arrow):
                record = msgspec.structs.replace(record, portable=portable_digest_of(parquet))
            if encoding := _better_encoding(parquet, record.name):
                content, checksum, size = _encode_anew(lake, parquet, encoding)
                record = msgspec.structs.replace(record, reencoded=checksum, size=size)
    return msgspec.structs.replace(record, name=file_name(stored.split, shard, record.rows, record.checksum)), content


def _better_encoding(parquet: pq.ParquetFile, name: str) -> Encoding | None:
    """None if every reader gets the file right as it is."""
    present, schema = Encoding.of_file(parquet.metadata), parquet.schema_arrow
    columns = present.delta_columns(schema)
    groups = range(parquet.num_row_groups if columns else 0)
    safe = present.safe_for(parquet.read_row_group(group, columns, use_threads=False) for group in groups)
    # Format 1 has data pages of version 2, in which fastparquet also misreads lists and nulls.
    has_unsafe_pages = _FORMAT_1_NAME.fullmatch(name) and any(
        field.nullable or pa.types.is_nested(field.type) for field in schema
    )
    return safe if safe != present or has_unsafe_pages else None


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
