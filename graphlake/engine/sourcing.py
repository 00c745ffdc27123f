"""The ingest that all formats share: it cuts source files into shards, rejects bad ones, and loses no rows.

`plan_sources` gives each shard a `SourceBatch`. `ingest_sources` reads it in a worker, and returns `SourceNotes`, which
the manifest keeps for the next run's plan.
"""

from collections import defaultdict
from collections.abc import Iterator, Set
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

import msgspec

from graphlake.engine.stage import Planning, Shard, Task
from graphlake.engine.stored_rows import Quarantine, StoredRows
from graphlake.errors import BadFileError
from graphlake.lake.folder import LakeFolder
from graphlake.lake.manifest import Manifest, ShardRecord
from graphlake.sources.catalog import Rejection, SourceFile, SourceUnavailableError
from graphlake.util.release import reader_digest

if TYPE_CHECKING:
    from graphlake.engine.format import Format


class SourceNotes(msgspec.Struct, omit_defaults=True):
    """What became of each source file of one shard. The manifest keeps it as the shard's notes."""

    held: dict[str, str] = {}
    """For each file that has rows in the tables, by its id, the version of the content that they come from."""
    rejected: list[Rejection] = []
    warnings: list[str] = []
    pending: list[str] = []
    """The ids of files to read again once a source offers them: they were out of reach, or their rows are outdated."""
    moved: list[str] = []
    """The ids of files whose rows are right, but still name a former path. They too are read again when possible."""
    quarantines: list[Quarantine] = msgspec.field(default_factory=list, name="aside")
    rejected_by: str = ""
    """The `reader_digest` of the installation that rejected the files. Any other installation tries them again."""


def notes_of(shard: ShardRecord) -> SourceNotes:
    return msgspec.convert(shard.notes, SourceNotes)


def notes_in(manifest: Manifest | None) -> Iterator[tuple[str, SourceNotes]]:
    """Yield the split and the notes of each shard of a format's manifest."""
    if manifest:
        yield from ((shard.split, notes_of(shard)) for shard in manifest.shards)


@dataclass(frozen=True)
class SourceBatch:
    """The source files of one shard, with what the lake already has of them. It is the shard's payload."""

    lake: LakeFolder
    files: list[SourceFile]
    earlier: SourceNotes
    """What became of the files when the shard was last done."""
    stored_rows: list[StoredRows]
    """The rows to fall back on for a file that cannot be read, the best first."""
    too_large: Set[str] = frozenset()
    """The ids of the files that have run a worker out of memory."""
    is_dry_run: bool = False


class _OutOfMemoryError(BadFileError):
    """A file does not fit in a worker's memory. It may fit in the next run."""


def plan_sources(planning: Planning) -> list[Shard]:
    """Group a collection's source files into the shards that their format names."""
    stage, state, collection = cast("Format", planning.stage), planning.state, planning.collection
    sources = planning.source_files()
    offered = {file.path for file in sources.found}
    groups: dict[tuple[str, str], list[SourceFile]] = defaultdict(list)
    for file in sources.catalog.files:
        groups[file.split, stage.shard_name(collection, *file.key)].append(file)
    previous = planning.manifest_of(stage.graphs)
    records = {(record.split, record.name): record for record in previous.shards} if previous else {}
    every_table = [table for manifest in state.manifests(collection).values() for table in manifest.tables]
    published = {(shard.split, shard.name): shard for shard in state.shards(collection, every_table)}
    is_current = previous is not None and stage.made(previous) and previous.options == planning.options
    shards = []
    for (split, name), files in groups.items():
        # The rows of a file that has just got a new id are in the shard of its former one.
        former_id = sources.former_ids.get(files[0].key)
        key = split, stage.shard_name(collection, split, former_id) if former_id else name
        earlier = notes_of(records[key]) if key in records else SourceNotes()
        is_resolved = any(quarantine.is_resolved(state.lake, collection) for quarantine in earlier.quarantines)
        is_due = is_resolved or _is_worth_retrying([file for file in files if file.path in offered], earlier)
        stored = [quarantine.stored_rows(state.lake, collection) for quarantine in earlier.quarantines]
        if key in published and earlier.held:
            is_outdated = not is_current or records[key].provisional
            stored.insert(0, StoredRows(earlier.held, published[key].files, is_outdated))
        if former_id:
            stored = [rows.renamed(files[0].graph_id) for rows in stored]
            earlier.pending = [files[0].graph_id for _ in earlier.pending]
        identity = [(file.path, file.graph_id, file.version) for file in files]
        batch = SourceBatch(state.lake, files, earlier, stored)
        shards.append(Shard(split, name, identity, sum(file.blob.size for file in files), payload=batch, is_due=is_due))
    return shards


def _is_worth_retrying(files: list[SourceFile], earlier: SourceNotes) -> bool:
    """Return whether any of the files is pending, has moved, or was rejected by another installation."""
    rejected = {rejection.source_path for rejection in earlier.rejected}
    if any(file.path in rejected for file in files) and earlier.rejected_by != reader_digest():
        return True
    return any(file.graph_id in earlier.pending or file.graph_id in earlier.moved for file in files)


def ingest_sources(task: Task) -> SourceNotes:
    """Read a shard's source files. One that cannot be read is rejected, and keeps the rows that the lake has of it."""
    batch: SourceBatch = task.payload
    stage, lake = cast("Format", task.stage), batch.lake
    notes, failures = SourceNotes(), {}
    readers = stage.readers_of(task, batch.files)
    for file in batch.files:
        try:
            if file.graph_id in batch.too_large:
                raise _OutOfMemoryError("it does not fit in memory; the next run tries again")
            if not file.blob.file:
                raise SourceUnavailableError("no source offers it")
            notes.warnings += [f"{file.path}: {warning}" for warning in readers[file].read(file)]
            notes.held[file.graph_id] = file.version
        except BadFileError as error:
            failures[file.graph_id] = file, error.with_traceback(None)
    for reader in dict.fromkeys(readers.values()):
        reader.flush()
    if not notes.held:
        task.output.discard()

    outdated = set(batch.earlier.pending)
    for rows in batch.stored_rows:
        wanted = {id_: version for id_, version in rows.held.items() if id_ in failures and id_ not in notes.held}
        # The user deletes a quarantine's folder to drop its graphs.
        if not wanted or (rows.quarantine and not lake.storage.exists(rows.quarantine.folder(lake))):
            continue
        if quarantine := rows.quarantine_for(stage, task.collection, wanted):
            notes.quarantines.append(quarantine)
            if not batch.is_dry_run:
                rows.put_into(quarantine, lake, task.collection)
        else:
            rows.carry_over(task.output, stage, wanted)
            notes.held |= wanted
            # The shard's fingerprint has the new path, so nothing else would make it due when the source returns.
            away = [file for id_, (file, failure) in failures.items() if id_ in wanted and _is_temporary(failure)]
            paths = rows.source_paths(stage)
            notes.moved += [file.graph_id for file in away if file.fingerprint and file.path not in paths]
            if rows.is_outdated:
                outdated |= wanted.keys()
    for file, failure in failures.values():
        _note_failure(notes, batch.earlier, file, failure, is_outdated=file.graph_id in outdated)
    notes.rejected_by = reader_digest() if notes.rejected else ""
    return notes


def _is_temporary(failure: BadFileError) -> bool:
    return isinstance(failure, SourceUnavailableError | _OutOfMemoryError)


def _note_failure(
    notes: SourceNotes, earlier: SourceNotes, file: SourceFile, failure: BadFileError, *, is_outdated: bool
) -> None:
    """Record whether a file that could not be read is rejected, and whether it is to be tried again."""
    cause = str(failure)
    is_temporary = _is_temporary(failure)
    has_its_rows = notes.held.get(file.graph_id) == file.version
    # Without a fingerprint, it is the scan that finds the file readable again.
    if is_temporary and file.fingerprint and (is_outdated or not has_its_rows):
        notes.pending.append(file.graph_id)
    quarantine = next((each for each in notes.quarantines if file.graph_id in each.held), None)
    if (is_temporary and has_its_rows) or not (file.blob.file or quarantine):
        return
    if quarantine:
        cause = f"the lake has lost its rows in {' and '.join(quarantine.lacking)}, and {cause}"
    elif isinstance(failure, SourceUnavailableError) and file.fingerprint and not earlier.quarantines:
        cause = next((known.cause for known in earlier.rejected if known.source_path == file.path), cause)
    notes.rejected.append(Rejection(file.path, file.split, cause))
