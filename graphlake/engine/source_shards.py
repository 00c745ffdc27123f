"""Cutting a collection's source files into shards.

A file's rows are looked for in whichever shard has them, so a file keeps its rows when it gets another shard or id.
"""

from collections import defaultdict
from collections.abc import Mapping, Set
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

from graphlake.engine.bundles import bundles_of, is_bundle
from graphlake.engine.source_notes import SourceNotes, notes_of
from graphlake.engine.stage import Planning, Shard
from graphlake.engine.stored_rows import Quarantine, StoredRows
from graphlake.lake.folder import LakeFolder
from graphlake.sources.catalog import Key, SourceFile
from graphlake.util.release import reader_digest

if TYPE_CHECKING:
    from graphlake.engine.format import Format


@dataclass(frozen=True)
class SourceBatch:
    """The source files of one shard, with what the lake already has of them. It is the shard's payload."""

    lake: LakeFolder
    shard_name: str
    files: list[SourceFile]
    earlier: SourceNotes
    """What became of the files when they were last read. Its `held` and `rejected_by` are not filled in."""
    stored_rows: list[StoredRows]
    """The rows to fall back on for a file that cannot be read, the best first."""
    too_large: Set[str] = frozenset()
    """The ids of the files that have run a worker out of memory."""
    is_dry_run: bool = False


def plan_sources(planning: Planning) -> list[Shard]:
    """Group a collection's source files into the shards that their format names, or into bundles."""
    stage, sources = cast("Format", planning.stage), planning.source_files()
    files, offered = sources.catalog.files, {file.path for file in sources.found}
    published = _Published(planning, sources.former_ids)
    bundles = published.bundles_for(files) if stage.bundles_small_files else {}
    groups: dict[tuple[str, str], list[SourceFile]] = defaultdict(list)
    for file in files:
        groups[file.split, bundles.get(file.key) or stage.shard_name(planning.collection, *file.key)].append(file)
    shards = []
    for (split, name), group in groups.items():
        batch = published.batch_of(name, group)
        is_resolved = any(each.is_resolved(batch.lake, planning.collection) for each in batch.earlier.quarantines)
        is_due = is_resolved or any(published.is_worth_retrying(file) for file in group if file.path in offered)
        identity = [(file.path, file.graph_id, file.version) for file in group]
        shards.append(Shard(split, name, identity, sum(file.blob.size for file in group), payload=batch, is_due=is_due))
    return shards


class _Published:
    """What a format's manifest says of each source file, under the id that the file has now."""

    def __init__(self, planning: Planning, former_ids: Mapping[Key, str]) -> None:
        stage, state, self._collection = cast("Format", planning.stage), planning.state, planning.collection
        self._lake, manifest = state.lake, planning.manifest_of(stage.graphs)
        self._rows: dict[Key, list[StoredRows]] = defaultdict(list)
        self._shard_of: dict[Key, str] = {}
        self._quarantine_of: dict[Key, Quarantine] = {}
        self._pending, self._moved = set[Key](), set[Key]()
        self._notes_on_rejected: dict[str, SourceNotes] = {}
        if not manifest:
            return
        every_table = [table for each in state.manifests(self._collection).values() for table in each.tables]
        files_of = {(shard.split, shard.name): shard.files for shard in state.shards(self._collection, every_table)}
        is_current = stage.made(manifest) and manifest.options == planning.options
        new_ids: dict[str, dict[str, str]] = defaultdict(dict)
        for (split, new_id), former_id in former_ids.items():
            new_ids[split][former_id] = new_id
        for record in manifest.shards:
            notes, renames = notes_of(record), new_ids[record.split]
            stored = [quarantine.stored_rows(self._lake, self._collection) for quarantine in notes.quarantines]
            if files := files_of.get((record.split, record.name)):
                stored.insert(0, StoredRows(notes.held, files, is_outdated=not is_current or record.provisional))
            for rows in (each.renamed(renames) for each in stored):
                for key in ((record.split, file_id) for file_id in rows.held):
                    self._rows[key].append(rows)
                    self._shard_of[key] = record.name
                    if rows.quarantine:
                        self._quarantine_of[key] = rows.quarantine
            self._pending.update((record.split, renames.get(file_id, file_id)) for file_id in notes.pending)
            self._moved.update((record.split, file_id) for file_id in notes.moved)
            self._notes_on_rejected |= {rejection.source_path: notes for rejection in notes.rejected}

    def bundles_for(self, files: list[SourceFile]) -> dict[Key, str]:
        """Name the files' bundles. Files that share a quarantine stay together, since one shard must answer for it."""
        staying = {key: self._shard_of[key] for key in self._quarantine_of if is_bundle(self._shard_of[key])}
        return bundles_of(files, self._shard_of) | staying

    def batch_of(self, shard_name: str, files: list[SourceFile]) -> SourceBatch:
        """Gather what the lake has of the files of a new shard."""
        distinct = {id(rows): rows for file in files for rows in self._rows.get(file.key, ())}
        stored = sorted(distinct.values(), key=lambda rows: rows.quarantine is not None)
        rejected = [(file.path, self._notes_on_rejected[file.path]) for file in files if self._was_rejected(file)]
        earlier = SourceNotes(
            rejected=[each for path, notes in rejected for each in notes.rejected if each.source_path == path],
            pending=[file.graph_id for file in files if file.key in self._pending],
            quarantines=[rows.quarantine for rows in stored if rows.quarantine],
        )
        return SourceBatch(self._lake, shard_name, files, earlier, stored)

    def is_worth_retrying(self, file: SourceFile) -> bool:
        """Return whether a file is pending, has moved, or was rejected by another installation."""
        if self._was_rejected(file) and self._notes_on_rejected[file.path].rejected_by != reader_digest():
            return True
        return file.key in self._pending or file.key in self._moved

    def _was_rejected(self, file: SourceFile) -> bool:
        return file.path in self._notes_on_rejected
