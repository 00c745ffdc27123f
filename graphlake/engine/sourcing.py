"""What every stage that reads source files does: shard them, reject the bad ones, and lose none of their rows."""

from collections import defaultdict
from collections.abc import Iterator, Set
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

import msgspec

from graphlake.engine.stage import Planning, Shard, Task
from graphlake.engine.stock import Aside, Stock
from graphlake.errors import BadFileError
from graphlake.lake.folder import LakeFolder
from graphlake.lake.manifest import Manifest, ShardRecord
from graphlake.sources.catalog import Rejection, SourceFile, SourceUnavailableError
from graphlake.util.release import reader_digest

if TYPE_CHECKING:
    from graphlake.engine.format import Format


class SourceNotes(msgspec.Struct, omit_defaults=True):
    held: dict[str, str] = {}
    """By a file's graph id, the version of the content that its rows come from."""
    rejected: list[Rejection] = []
    warnings: list[str] = []
    pending: list[str] = []
    """Files to read again once a source offers them: they were out of reach, or their rows are an older release's."""
    aside: list[Aside] = []
    judge: str = ""
    """The `reader_digest` that rejected them."""


def notes_of(shard: ShardRecord) -> SourceNotes:
    return msgspec.convert(shard.notes, SourceNotes)


def notes_in(manifest: Manifest | None) -> Iterator[tuple[str, SourceNotes]]:
    """The split and the notes of each shard."""
    for shard in manifest.shards if manifest else []:
        yield shard.split, notes_of(shard)


@dataclass(frozen=True)
class SourceBatch:
    """The payload of a shard that reads sources."""

    lake: LakeFolder
    files: list[SourceFile]
    earlier: SourceNotes
    stock: list[Stock]
    """Where the lake has rows of these files."""
    too_large: Set[str] = frozenset()
    is_dry_run: bool = False


def plan_sources(planning: Planning) -> list[Shard]:
    stage, state, collection = cast("Format", planning.stage), planning.state, planning.collection
    intake = planning.intake()
    groups: dict[tuple[str, str], list[SourceFile]] = defaultdict(list)
    for file in intake.catalog.files:
        groups[file.split, stage.shard_name(collection, *file.key)].append(file)
    previous = planning.manifest_of(stage.graphs)
    records = {(record.split, record.name): record for record in (previous.shards if previous else [])}
    every_table = [table for manifest in state.manifests(collection).values() for table in manifest.tables]
    stored = {(shard.split, shard.name): shard for shard in state.shards(collection, every_table)}
    is_current = previous is not None and stage.made(previous)
    shards = []
    for shard_key, files in groups.items():
        # The rows of a file that has just got a new id are in the shard of its former one.
        former_id = intake.former_ids.get(files[0].key)
        key = (files[0].split, stage.shard_name(collection, files[0].split, former_id)) if former_id else shard_key
        earlier = notes_of(records[key]) if key in records else SourceNotes()
        stock = [Stock.set_aside(state.lake, collection, aside) for aside in earlier.aside]
        is_due = any(each.has_been_tended() for each in stock) or _is_worth_another_look(files, earlier, intake.offered)
        if key in stored and earlier.held:
            is_sound = is_current and not records[key].provisional
            stock.insert(0, Stock.published(stage, earlier.held, stored[key], is_outdated=not is_sound))
        if former_id:
            stock = [each.renamed(files[0].graph_id) for each in stock]
            earlier.pending = [files[0].graph_id for _ in earlier.pending]
        identity = [(file.path, file.graph_id, file.version) for file in files]
        batch = SourceBatch(state.lake, files, earlier, stock)
        shards.append(Shard(*shard_key, identity, sum(file.blob.size for file in files), payload=batch, is_due=is_due))
    return shards


def _is_worth_another_look(files: list[SourceFile], earlier: SourceNotes, offered: Set[str]) -> bool:
    is_misjudged = earlier.rejected and earlier.judge != reader_digest()
    doubted = {rejection.source_path for rejection in earlier.rejected if is_misjudged}
    return any(file.path in offered and (file.graph_id in earlier.pending or file.path in doubted) for file in files)


def ingest_sources(task: Task) -> SourceNotes:
    batch: SourceBatch = task.payload
    stage = cast("Format", task.stage)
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
    for stock in batch.stock:
        wanted = {id_: version for id_, version in stock.held.items() if id_ in failures and id_ not in notes.held}
        if wanted and (lacking := stock.lacking()):
            if not stock.is_given_up():
                notes.aside.append(aside := stock.remainder(task.collection, wanted, lacking))
                if not batch.is_dry_run:
                    stock.put_aside(batch.lake, task.collection, aside)
        elif wanted:
            stock.carry(task.output, stage, wanted)
            notes.held |= wanted
            outdated |= wanted.keys() if stock.is_outdated else set()
    for file, failure in failures.values():
        _note_failure(notes, batch, file, failure, is_outdated=file.graph_id in outdated)
    notes.judge = reader_digest() if notes.rejected else ""
    return notes


class _OutOfMemoryError(BadFileError):
    pass


def _note_failure(
    notes: SourceNotes, batch: SourceBatch, file: SourceFile, failure: BadFileError, *, is_outdated: bool
) -> None:
    may_pass, cause = isinstance(failure, SourceUnavailableError | _OutOfMemoryError), str(failure)
    has_its_rows = notes.held.get(file.graph_id) == file.version
    # Without a fingerprint, it is the scan that finds the file readable again.
    if may_pass and file.fingerprint and (is_outdated or not has_its_rows):
        notes.pending.append(file.graph_id)
    aside = next((aside for aside in notes.aside if file.graph_id in aside.held), None)
    if (may_pass and has_its_rows) or not (file.blob.file or aside):
        return
    if aside:
        cause = f"the lake has lost its rows in {' and '.join(aside.lacking)}, and {cause}"
    elif isinstance(failure, SourceUnavailableError) and file.fingerprint and not batch.earlier.aside:
        cause = next((known.cause for known in batch.earlier.rejected if known.source_path == file.path), cause)
    notes.rejected.append(Rejection(file.path, file.split, cause))
