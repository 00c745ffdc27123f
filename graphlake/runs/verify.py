"""Checking a lake against its manifests and its sources. The caller holds the lock."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import zip_longest

import msgspec
import numpy as np

from graphlake.errors import BadFileError, GraphlakeError
from graphlake.lake.folder import LakeFolder
from graphlake.lake.inventory import Inventory, stray_files
from graphlake.lake.manifest import Manifest
from graphlake.lake.parquet import Files, ShardReader
from graphlake.lake.workers import Work, Workers
from graphlake.naming import TPU_COLLECTIONS, kind_of
from graphlake.runs.rebuild import RebuiltGraph, rebuild_graphs
from graphlake.runs.survey import Request, Survey
from graphlake.sources.catalog import SourceFile, load_catalog
from graphlake.stages.ingest import INGEST
from graphlake.stages.registry import STAGES
from graphlake.stages.sourcing import notes_in
from graphlake.tpugraphs.graph_file import GraphFile, LayoutConfigs, read_graph_file


@dataclass
class Verdict:
    problems: list[str] = field(default_factory=list)
    """The next run mends these, given its sources."""
    not_compared: list[str] = field(default_factory=list)
    """Graphs whose source is gone, bad or changed, with the reason."""
    graphs_compared: int = 0
    files_checked: int = 0


def verify_lake(lake: LakeFolder, workers: Workers) -> Verdict:
    verdict = Verdict([f"{path}: stray file" for path in stray_files(lake, STAGES)])
    lake.storage.remove(lake.private("cache/sources"))  # Trust no file's times.
    survey = Survey(lake, STAGES, Request())
    for collection in lake.collections():
        _check_files(survey, collection, verdict)
        if collection in TPU_COLLECTIONS and (manifest := survey.planner(collection).manifest(INGEST)):
            _compare_with_sources(survey, collection, manifest, workers, verdict)
    verdict.problems += _lag_behind_sources(survey)
    return verdict


def _check_files(survey: Survey, collection: str, verdict: Verdict) -> None:
    planner = survey.planner(collection)
    for stage in STAGES.all:
        if manifest := planner.manifest(stage):
            faults = Inventory(survey.lake, stage, collection, manifest).faults(reread=True)
            verdict.problems += [f"{path}: {fault}" for path, fault in faults.items()]
            verdict.files_checked += sum(len(list(manifest.files(table))) for table in stage.writes)
        if planner.lags(stage):
            tables = ", ".join(table.name for table in stage.public_tables or stage.writes)
            verdict.problems.append(f"{collection}: {'lagging upstream' if manifest else 'never built'}: {tables}")


def _lag_behind_sources(survey: Survey) -> Iterator[str]:
    try:
        yield from survey.scan.errors
    except GraphlakeError as error:
        yield str(error).partition("\n")[0]
        return
    for collection in survey.collections():
        planner = survey.planner(collection)
        before, now = (
            {file.path: file.fingerprint for file in catalog.files}
            for catalog in (load_catalog(survey.lake, collection), survey.catalog(collection))
        )
        changes = {path: "new" if path not in before else "changed" for path in now if now[path] != before.get(path)}
        changes |= dict.fromkeys(before.keys() - now.keys(), "deleted")
        yield from (f"{path}: {change} since the last run" for path, change in sorted(changes.items()))
        first_stale = next(iter(planner.stale_stages()), None)
        if first_stale and not (changes or planner.lags(first_stale) or planner.faults_of(first_stale)):
            yield f"{collection}: the stage {first_stale.name} is out of date"


def _compare_with_sources(
    survey: Survey, collection: str, manifest: Manifest, workers: Workers, verdict: Verdict
) -> None:
    lake, faults = survey.lake, survey.planner(collection).faults_of(INGEST)
    sources = {file.key: file for file in load_catalog(lake, collection).files}
    work = {}
    for record, (split, notes) in zip(manifest.shards, notes_in(manifest), strict=True):
        files, _ = lake.files_of(INGEST.writes, collection, [record])
        origins = {
            graph_id: msgspec.structs.replace(sources[split, graph_id], fingerprint=fingerprint)
            for graph_id, fingerprint in notes.held.items()
            if (split, graph_id) in sources
        }
        if origins and not any(path in faults for paths in files.values() for path in paths):
            size = sum(origin.blob.size for origin in origins.values())
            work[record.fingerprint] = Work(partial(_compare_shard, files, collection, origins), size)
    results = dict(zip(work, workers.start(f"{collection}: verify", list(work.values()))(), strict=True))
    for result in results.values():
        verdict.problems += result.problems
        verdict.not_compared += result.not_compared
        verdict.graphs_compared += result.graphs_compared
    if wrong := {fingerprint for fingerprint, result in results.items() if result.problems}:
        shards = [
            msgspec.structs.replace(r, provisional=True) if r.fingerprint in wrong else r for r in manifest.shards
        ]
        lake.save_manifest(INGEST.name, collection, msgspec.structs.replace(manifest, shards=shards))


def _compare_shard(files: Files, collection: str, origins: dict[str, SourceFile]) -> Verdict:
    verdict = Verdict()
    with ShardReader(files) as shard:
        for rebuilt in (graph for graph in rebuild_graphs(shard, collection) if graph.graph_id in origins):
            origin = origins[rebuilt.graph_id]
            try:
                with origin.open() as content:
                    different = list(_differences(rebuilt, read_graph_file(content, kind_of(collection))))
            except BadFileError as error:
                verdict.not_compared.append(f"{origin.path}: {error}")
            else:
                verdict.graphs_compared += 1
                verdict.problems += [f"{origin.path}: {name} differs in the lake" for name in different]
    return verdict


def _differences(rebuilt: RebuiltGraph, source: GraphFile) -> Iterator[str]:
    expected = source.arrays
    for name in sorted(expected.keys() | rebuilt.arrays.keys()):
        if (
            name not in expected
            or name not in rebuilt.arrays
            or not np.array_equal(expected[name], rebuilt.arrays[name])
        ):
            yield name
    if isinstance(source.configs, LayoutConfigs) and rebuilt.node_config_feat:
        pairs = zip_longest(source.configs.chunks(), rebuilt.node_config_feat.chunks(source.configs.configs_per_chunk))
        if not all(np.array_equal(theirs, ours) for theirs, ours in pairs):
            yield "node_config_feat"
