"""The ingest that all formats share: it reads a shard's source files, rejects bad ones, and loses no rows.

`ingest_sources` reads a `SourceBatch` in a worker. It returns `SourceNotes`, which the manifest keeps for the next
run's plan.
"""

from collections import defaultdict
from dataclasses import replace
from typing import TYPE_CHECKING, cast

from graphlake.engine.bundles import is_bundle
from graphlake.engine.source_notes import SourceNotes
from graphlake.engine.source_shards import SourceBatch
from graphlake.engine.stage import Task
from graphlake.errors import BadFileError
from graphlake.lake.in_memory import BufferedWriter
from graphlake.sources.catalog import Rejection, SourceFile, SourceUnavailableError
from graphlake.util.release import reader_digest

if TYPE_CHECKING:
    from graphlake.engine.format import FileReader, Format

_Failures = dict[str, tuple[SourceFile, BadFileError]]
"""The files that could not be read, each with its error, by their ids."""


class _OutOfMemoryError(BadFileError):
    """A file does not fit in a worker's memory. It may fit in the next run."""


def ingest_sources(task: Task) -> SourceNotes:
    """Read a shard's source files. One that cannot be read is rejected, and keeps the rows that the lake has of it."""
    batch: SourceBatch = task.payload
    if is_bundle(batch.shard_name):
        task = replace(task, output=BufferedWriter(task.output))
    notes = SourceNotes()
    failures = _read_files(task, notes)
    if not notes.held:
        task.output.discard()
    outdated = {*batch.earlier.pending, *_keep_stored_rows(task, notes, failures)}
    task.output.flush()
    for file, failure in failures.values():
        _note_failure(notes, batch.earlier, file, failure, is_outdated=file.graph_id in outdated)
    notes.rejected_by = reader_digest() if notes.rejected else ""
    return notes


def _read_files(task: Task, notes: SourceNotes) -> _Failures:
    """Write the rows of the files that can be read, and note them as held."""
    batch: SourceBatch = task.payload
    files_by_reader: dict[FileReader, list[SourceFile]] = defaultdict(list)
    for file, reader in cast("Format", task.stage).readers_of(task, batch.files).items():
        files_by_reader[reader].append(file)
    failures: _Failures = {}
    # A reader may hold rows back. It finishes before the next begins, so that all tables list the graphs in one order.
    for reader, files in files_by_reader.items():
        for file in files:
            try:
                if file.graph_id in batch.too_large:
                    raise _OutOfMemoryError("it does not fit in memory; the next run tries again")
                if not file.blob.file:
                    raise SourceUnavailableError("no source offers it")
                with task.output.transaction():
                    notes.warnings += [f"{file.path}: {warning}" for warning in reader.read(file)]
                notes.held[file.graph_id] = file.version
            except BadFileError as error:
                failures[file.graph_id] = file, error.with_traceback(None)
        reader.flush()
    return failures


def _keep_stored_rows(task: Task, notes: SourceNotes, failures: _Failures) -> set[str]:
    """Carry over the rows of the files that failed, or put them in quarantine. Return the ids of the outdated ones."""
    batch: SourceBatch = task.payload
    stage, lake, outdated = cast("Format", task.stage), batch.lake, set[str]()
    for rows in batch.stored_rows:
        wanted = {id_: version for id_, version in rows.held.items() if id_ in failures and id_ not in notes.held}
        # The user deletes a quarantine's folder to drop its graphs.
        if not wanted or (rows.quarantine and not lake.storage.exists(rows.quarantine.folder(lake))):
            continue
        if quarantine := rows.quarantine_for(stage, task.collection, batch.shard_name, wanted):
            notes.quarantines.append(quarantine)
            if not batch.is_dry_run:
                rows.put_into(quarantine, lake, task.collection)
            continue
        with task.output.transaction():
            rows.carry_over(task.output, stage, wanted)
        notes.held |= wanted
        # The shard's fingerprint has the new path, so nothing else would make it due when the source returns.
        away = [file for id_, (file, failure) in failures.items() if id_ in wanted and _is_temporary(failure)]
        paths = rows.source_paths(stage)
        notes.moved += [file.graph_id for file in away if file.fingerprint and file.path not in paths]
        if rows.is_outdated:
            outdated |= wanted.keys()
    return outdated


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
