"""Turning the finished shards of a build into its manifest, and publishing that if the checks passed."""

import logging

from graphlake.engine.build import Build
from graphlake.engine.format import Format
from graphlake.engine.planner import Planner
from graphlake.engine.pools import pooled
from graphlake.engine.superseding import supersede_old_recipes
from graphlake.engine.update_plan import UpdatePlan
from graphlake.lake.folder import FORMAT_VERSION
from graphlake.lake.manifest import FileRecord, Manifest, TableRecord, version_of
from graphlake.lake.schema import Table

_log = logging.getLogger(__name__)


def publish(update_plan: UpdatePlan, build: Build) -> None:
    """Give a build whose shards are all done its manifest. Publish it, unless it has `failures` or changes nothing."""
    stage, planner = build.stage, update_plan.planner(build.collection)
    intact = {table.name: _intact_files(planner, build, table) for table in stage.writes}
    _unstage_unchanged_files(build, intact)
    build.manifest = _manifest_of(planner, build, intact)
    if build.failures:
        return
    if build.manifest == planner.manifest(stage) and not planner.faults_of(stage):
        build.state.lake.storage.remove(build.staging.folder)
        return
    supersede_old_recipes(update_plan, build.collection, stage)
    build.staging.publish(build.state, build.manifest)
    planner.note_published(stage)
    _log.info("%s: published %s.", build.collection, ", ".join(build.manifest.tables))


def _intact_files(planner: Planner, build: Build, table: Table) -> set[FileRecord]:
    """Return the files of a table that the build's stage has published before, and that are still as they were."""
    if build.state.writer_of(build.collection, table.name) != build.stage.name:
        return set()
    faults = planner.faults_of(build.stage)
    return {file.record for file in build.state.files(build.collection, table.name) if file.path not in faults}


def _unstage_unchanged_files(build: Build, intact: dict[str, set[FileRecord]]) -> None:
    """Keep the published file if the rebuilt one has the same bytes."""
    staging, storage = build.staging, build.state.lake.storage
    files = (each for record in build.records.values() for each in record.files.items())
    if unchanged := {staging.path_of(table, file) for table, file in files if file in intact[table]}:
        storage.remove_files(sorted(unchanged & storage.walk(staging.folder).files.keys()))


def _manifest_of(planner: Planner, build: Build, intact: dict[str, set[FileRecord]]) -> Manifest:
    stage, previous = build.stage, planner.manifest(build.stage)
    shards = [build.records[fingerprint] for fingerprint in build.shards]
    if isinstance(stage, Format):
        shards = pooled(shards, stage.writes)
    placeholders = {}
    for table in stage.writes:
        if any(table.name in shard.files for shard in shards):
            continue
        earlier = previous.placeholders.get(table.name) if previous and previous.has_as_declared(table) else None
        if earlier in intact[table.name]:
            placeholders[table.name] = earlier
        else:
            placeholders[table.name] = build.staging.stage_placeholder(table, planner.its_format.usual_split)
    version = version_of(shards)
    return Manifest(
        shards,
        placeholders,
        build.inputs,
        {table.name: TableRecord.of(table.name, table.internal, table.stored_schema) for table in stage.writes},
        previous.version if previous and version_of(previous.shards) == version else version,
        stage.version,
        build.options,
        FORMAT_VERSION,
        code=stage.code.digest,
        holds=stage.collections[build.collection] if isinstance(stage, Format) else (),
    )
