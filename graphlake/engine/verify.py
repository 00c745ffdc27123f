"""Checking a lake against its manifests and its sources. The caller holds the lock."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

import msgspec

from graphlake.engine.format import Format
from graphlake.engine.overview import overview_of
from graphlake.engine.planner import Planner
from graphlake.engine.registry import Registry
from graphlake.engine.repair import unmigrated
from graphlake.engine.source_notes import notes_in
from graphlake.engine.stage import Task
from graphlake.engine.update_plan import Update, UpdatePlan
from graphlake.engine.workers import Workers
from graphlake.errors import BadFileError
from graphlake.lake.folder import FORMAT_VERSION, LakeFolder
from graphlake.lake.in_memory import RowsInMemory
from graphlake.lake.inventory import Inventory, stray_files
from graphlake.lake.parquet import ShardReader
from graphlake.lake.state import StoredShard
from graphlake.sources.catalog import SourceFile


@dataclass
class Verdict:
    """A verdict holds all that `verify` found in a lake, or in one of its shards."""

    problems: list[str] = field(default_factory=list)
    """The next run mends these."""
    lacks: list[str] = field(default_factory=list)
    """What no run can mend by itself, each with what to do."""
    outdated: set[str] = field(default_factory=set)
    """Tables that are sound, but that this release would write otherwise."""
    not_compared: list[str] = field(default_factory=list)
    """Files that are gone, bad or changed, with the reason."""
    graphs_compared: int = 0
    files_checked: int = 0

    @property
    def is_ok(self) -> bool:
        return not (self.problems or self.lacks)


def verify_lake(lake: LakeFolder, registry: Registry, workers: Workers) -> Verdict:
    """Read every file of a lake and of its sources again. Shards that differ are marked for the next run to redo."""
    state = unmigrated(lake)
    verdict = Verdict([f"{path}: stray file" for path in stray_files(state, registry.tables)])
    lake.storage.remove(lake.private("cache/sources"))  # Trust no file's times.
    for collection, manifests in state.all_manifests().items():
        for stage, manifest in manifests.items():
            faults = Inventory(state, collection, stage).faults(reread=True)
            verdict.problems += [f"{path}: {fault}" for path, fault in faults.items()]
            verdict.files_checked += sum(len(list(manifest.files(table))) for table in manifest.tables)
    update_plan = UpdatePlan(state, registry, Update())
    for collection in update_plan.collections():
        _check_stages(update_plan.planner(collection), verdict)
        verdict.problems += _lag_behind_sources(update_plan, collection)
        _compare_with_sources(update_plan, collection, workers, verdict)
    overview = overview_of(state, registry)
    verdict.lacks = [
        *overview.losses,
        *overview.orphans.values(),
        *update_plan.gaps.missing_files_advice(lake),
        *update_plan.source_errors,
    ]
    return verdict


def _check_stages(planner: Planner, verdict: Verdict) -> None:
    for stage in (*planner.stage_graph.stages, *planner.stage_graph.fillers):
        tables = stage.public_tables or stage.writes
        lag = planner.lag_of(tables[0])
        if lag and not lag.is_fault:
            verdict.outdated |= {table.name for table in stage.public_tables}
        elif lag:
            verdict.problems.append(f"{planner.collection}: {lag}: {', '.join(table.name for table in tables)}")


def _lag_behind_sources(update_plan: UpdatePlan, collection: str) -> Iterator[str]:
    planner = update_plan.planner(collection)
    before, now = (
        {file.path: file.version for file in catalog.files}
        for catalog in (update_plan.stored_catalog(collection), update_plan.source_files(collection).catalog)
    )
    changes = {path: "new" if path not in before else "changed" for path in now if now[path] != before.get(path)}
    changes |= dict.fromkeys(before.keys() - now.keys(), "moved or replaced")
    yield from (f"{path}: {change} since the last run" for path, change in sorted(changes.items()))
    # An upgrade may make any stage due, and that is no fault.
    is_sound = all(map(planner.is_usable, planner.stage_graph.stages))
    if is_sound and not changes and (stale := planner.stale_stages()) and stale[0] in planner.stage_graph.stages:
        yield f"{collection}: the stage {stale[0].name} is out of date"


def _compare_with_sources(update_plan: UpdatePlan, collection: str, workers: Workers, verdict: Verdict) -> None:
    planner, its_format = update_plan.planner(collection), update_plan.registry.format_of[collection]
    if not (manifest := planner.manifest(its_format)):
        return
    faults = planner.faults_of(its_format)
    sources = {file.key: file for file in update_plan.stored_catalog(collection).files}
    stored = {(shard.split, shard.name): shard for shard in update_plan.state.shards(collection, manifest.tables)}
    calls = {}
    for record, (split, notes) in zip(manifest.shards, notes_in(manifest), strict=True):
        files = []
        for file, version in ((sources[split, graph_id], version) for graph_id, version in notes.held.items()):
            if file.version != version or not file.blob.file:
                verdict.not_compared.append(f"{file.path}: its rows are those of an earlier version of it")
            elif file.graph_id in notes.pending or not its_format.made(manifest):
                verdict.not_compared.append(
                    f"{file.path}: its rows are those of an earlier release, or of other options"
                )
            else:
                files.append(file)
        shard = stored.get((split, record.name))
        if files and shard and faults.keys().isdisjoint(file.path for file in shard.files.values()):
            calls[split, record.name] = (shard, files), shard.size
    compare = partial(_compare, its_format, collection, manifest.options)
    results = dict(zip(calls, workers.map(f"{collection}: verify", compare, list(calls.values())), strict=True))
    for result in results.values():
        verdict.problems += result.problems
        verdict.not_compared += result.not_compared
        verdict.graphs_compared += result.graphs_compared
    wrong = {key for key, result in results.items() if result.problems}
    # The next run redoes the shards that are marked. Saving a manifest would migrate a lake of an earlier format.
    if wrong and update_plan.lake.format_version() == FORMAT_VERSION:
        shards = [msgspec.structs.replace(r, provisional=(r.split, r.name) in wrong) for r in manifest.shards]
        update_plan.state.save(collection, its_format.name, msgspec.structs.replace(manifest, shards=shards))


def _compare(
    its_format: Format, collection: str, options: Mapping[str, object], shard: StoredShard, files: list[SourceFile]
) -> Verdict:
    verdict = Verdict()
    with ShardReader(shard.paths) as stored:
        holds = its_format.holds(collection)
        task = Task(its_format, collection, shard.split, options, None, stored, RowsInMemory(), holds)
        file_ids, graph_ids = {file.graph_id for file in files}, stored.read(its_format.graphs)["graph_id"].to_pylist()
        graphs = Counter(its_format.file_of(graph_id, file_ids) for graph_id in graph_ids)
        for file, reader in its_format.readers_of(task, files).items():
            try:
                different = list(reader.differences(file, its_format))
            except BadFileError as error:
                verdict.not_compared.append(f"{file.path}: {error}")
            else:
                verdict.graphs_compared += graphs[file.graph_id]
                verdict.problems += [f"{file.path}: {name} differs in the lake" for name in different]
    return verdict
