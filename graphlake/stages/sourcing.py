"""What every stage that reads source files does: shard them, reject the bad ones, and keep their last good rows."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import msgspec

from graphlake.digest import content_digest
from graphlake.errors import BadFileError
from graphlake.lake.columns import label_positions
from graphlake.lake.manifest import Manifest
from graphlake.lake.schema import Table
from graphlake.lake.stage import Job, Planning, Shard
from graphlake.sources.catalog import Rejection, SourceFile, SourceUnavailableError
from graphlake.storage import storage_for


class SourceNotes(msgspec.Struct):
    held: dict[str, str] = {}
    """By a file's graph id, the version of the content that its rows come from."""
    rejected: list[Rejection] = []
    warnings: list[str] = []


def notes_in(manifest: Manifest | None) -> Iterator[tuple[str, SourceNotes]]:
    """The split and the notes of each shard."""
    for shard in manifest.shards if manifest else []:
        yield shard.split, msgspec.convert(shard.notes, SourceNotes)


@dataclass(frozen=True)
class _Payload:
    files: list[SourceFile]
    tables: tuple[Table, ...]
    previously_held: dict[str, str]
    previous_digests: dict[str, str]


def plan_sources(planning: Planning, shard_name: Callable[[SourceFile], str]) -> list[Shard]:
    groups: dict[tuple[str, str], list[SourceFile]] = defaultdict(list)
    for file in planning.catalog().files:
        groups[file.split, shard_name(file)].append(file)
    records = {
        (record.split, record.name): record for record in (planning.previous.shards if planning.previous else [])
    }
    tables, shards = planning.stage.writes, []
    for (split, name), files in groups.items():
        held, inputs, digests = {}, {}, {}
        if previous := records.get((split, name)):
            held = msgspec.convert(previous.notes, SourceNotes).held
            for table in tables:
                if stored := previous.files.get(table.name):
                    path = planning.lake.path_of(table, planning.collection, stored)
                    inputs[table.name], digests[path] = [path], stored.digest
        identity = [(file.path, file.graph_id, file.version) for file in files]
        size = sum(file.blob.size for file in files)
        shards.append(Shard(split, name, identity, size, inputs, _Payload(files, tables, held, digests)))
    return shards


def ingest_sources(
    job: Job,
    ingest: Callable[[SourceFile], list[str]],
    flush: Callable[[], None],
    file_id_of: Callable[[str], str] = str,
) -> SourceNotes:
    """`ingest` returns warnings, or raises BadFileError having written nothing. `flush` writes what it held back.

    Where a file holds several graphs, `file_id_of` leads from each one's id to the file's.
    """
    payload: _Payload = job.payload
    notes, failures = SourceNotes(), {}
    for file in payload.files:
        try:
            notes.warnings += [f"{file.path}: {warning}" for warning in ingest(file)]
            notes.held[file.graph_id] = file.version
        except BadFileError as error:
            failures[file.graph_id] = file, error
    flush()

    carried = {graph_id: held for graph_id, held in payload.previously_held.items() if graph_id in failures}
    if carried and _are_intact(payload.previous_digests):
        notes.held |= carried
        _carry(job, payload.tables, lambda graph_id: file_id_of(graph_id) in carried)
    for file, failure in failures.values():
        is_unavailable = isinstance(failure, SourceUnavailableError)
        # A file from a source outside this run may have changed or gone. The lake has all that it should.
        if not (is_unavailable and notes.held.get(file.graph_id) == file.version):
            notes.rejected.append(Rejection(file.path, file.split, str(failure)))
            job.provisional |= is_unavailable and bool(file.fingerprint)
    return notes


def _are_intact(digests: dict[str, str]) -> bool:
    try:
        for path, digest in digests.items():
            with storage_for(path).open(path) as file:
                if content_digest(file) != digest:
                    return False
    except FileNotFoundError:
        return False
    return True


def _carry(job: Job, tables: tuple[Table, ...], is_carried: Callable[[str], bool]) -> None:
    for table in tables:
        for batch in job.inputs.batches(table):
            graph_ids = list(filter(is_carried, batch["graph_id"].unique().to_pylist()))
            job.output.write(table, batch.filter(label_positions(batch, "graph_id", graph_ids) >= 0))
