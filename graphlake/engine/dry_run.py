"""Working out what a run would do to a lake's graphs, without changing the lake.

The new and changed files are really read, by the code that a run uses, and their rows are thrown away. Nothing else can
tell how many graphs a file holds, or whether it would be rejected.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import pyarrow as pa

from graphlake.engine.changes import Changes, graphs_by_file
from graphlake.engine.format import Format
from graphlake.engine.observer import Observer
from graphlake.engine.registry import Registry
from graphlake.engine.repair import collections_without_record
from graphlake.engine.source_notes import SourceNotes, notes_of
from graphlake.engine.sourcing import ingest_sources
from graphlake.engine.stage import Shard, Task
from graphlake.engine.update_plan import Update, UpdatePlan
from graphlake.engine.workers import Workers
from graphlake.errors import GraphlakeError
from graphlake.lake.folder import LakeFolder
from graphlake.lake.inventory import refuse_misleading_path, stray_files
from graphlake.lake.parquet import ShardReader, ShardWriter
from graphlake.lake.schema import Table
from graphlake.lake.state import LakeState
from graphlake.sources.catalog import Rejection, SourceFile
from graphlake.storage.memo import memos_unsaved
from graphlake.util.text import listed


@dataclass
class Forecast:
    """A forecast says what a run would do to a lake."""

    collections: list[str] = field(default_factory=list)
    """The collections that the run would update."""
    changes: Changes = field(default_factory=Changes)
    num_moved: int = 0
    """How many files it would follow to another name, split or collection."""
    rejections: list[Rejection] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


def forecast(lake: LakeFolder, registry: Registry, request: Update, workers: Workers, observer: Observer) -> Forecast:
    """Work out what a request would change.

    Raises:
        GraphlakeError: Only a run could bring the lake into a state that can be compared with its sources.
    """
    refuse_misleading_path(lake)
    state = LakeState.of_one_moment(lake)
    strays = stray_files(state, registry.tables)
    if lake.unfinished_commits() or collections_without_record(state, registry, strays):
        raise GraphlakeError(
            f"A run is publishing to {lake.root}, or the lake needs a run to recover, so a dry run cannot tell what "
            "would change. A run without --allow-delete removes no graph whose file is missing."
        )
    with memos_unsaved(), workers:
        update_plan = UpdatePlan(state, registry, request, observer)
        update_plan.require_wanted_collections()
        result = Forecast(list(update_plan.stale()), num_moved=update_plan.num_moved, errors=update_plan.source_errors)
        for collection in update_plan.collections():
            _add_ingest(result, update_plan, collection, workers)
        for warning in update_plan.warnings():
            observer.warn(warning)
    result.rejections = sorted(each for each in result.rejections if update_plan.scan.root_of(each.source_path))
    return result


def _add_ingest(result: Forecast, update_plan: UpdatePlan, collection: str, workers: Workers) -> None:
    its_format, planner = update_plan.registry.format_of[collection], update_plan.planner(collection)
    build, before = planner.plan(its_format), graphs_by_file(update_plan.state, its_format, collection)
    due, try_ingest = build.due.values(), partial(_try_ingest, its_format, collection)
    tried = workers.map(f"{collection}: dry run", try_ingest, [((shard,), shard.size) for shard in due])
    all_notes = [(record.split, notes_of(record)) for record in build.records.values()]
    kept = ((split, id_, version) for split, notes in all_notes for id_, version in notes.held.items())
    after = Counter({file: before[file] for file in kept})
    for shard, (notes, counts) in zip(due, tried, strict=True):
        after.update({(shard.split, id_, version): counts[id_] for id_, version in notes.held.items()})
        all_notes.append((shard.split, notes))
    result.changes += Changes.between(before, after)
    result.rejections += update_plan.source_files(collection).catalog.refused
    for split, notes in all_notes:
        result.rejections += notes.rejected
        for quarantine in notes.quarantines:
            graphs = listed(sorted(quarantine.held), 5)
            result.errors.append(f"{collection}/{split}: some rows of {graphs} are lost, and no source has them.")


def _try_ingest(its_format: Format, collection: str, shard: Shard) -> tuple[SourceNotes, Counter[str]]:
    output, batch = _GraphCounter(its_format, shard.payload.files), replace(shard.payload, is_dry_run=True)
    task = Task(its_format, collection, shard.split, {}, batch, ShardReader({}), output, its_format.holds(collection))
    return ingest_sources(task), output.counts


class _GraphCounter(ShardWriter):
    """This writer counts the graphs that are written for each source file, and keeps no row."""

    def __init__(self, its_format: Format, files: list[SourceFile]) -> None:
        self._format, self._file_ids = its_format, {file.graph_id for file in files}
        self.counts = Counter[str]()

    def write(self, table: Table, rows: pa.Table | Mapping[str, Any]) -> None:
        if table.name == self._format.graphs.name:
            graph_ids = table.columns[0].array(rows["graph_id"]).to_pylist()
            self.counts.update(self._format.file_of(graph_id, self._file_ids) for graph_id in graph_ids)

    def discard(self) -> None:
        self.counts.clear()
