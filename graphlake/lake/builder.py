"""Plan, execute, validate, publish: the same for every stage. The caller holds the lake's lock."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pyarrow as pa

from graphlake.errors import GraphlakeError
from graphlake.lake.folder import LakeFolder
from graphlake.lake.inventory import Inventory
from graphlake.lake.manifest import FileRecord, Manifest, ShardRecord
from graphlake.lake.parquet import ShardReader
from graphlake.lake.planner import Plan, Planner
from graphlake.lake.schema import Table
from graphlake.lake.stage import Stage
from graphlake.lake.staging import Staging
from graphlake.lake.task import Task
from graphlake.lake.workers import Work, Workers


@dataclass(frozen=True)
class Build:
    lake: LakeFolder
    stage: Stage
    collection: str
    manifest: Manifest
    executed: int
    """How many shards were computed, rather than kept or resumed."""

    @property
    def failures(self) -> list[str]:
        """What blocking checks found. If there is anything, nothing was published."""
        blocking = (check for check in self.stage.all_checks if check.blocking)
        return [f"{check.key}: {finding}" for check in blocking for finding in self.manifest.findings(check.key)]

    def reader(self) -> ShardReader:
        """Of all that was published."""
        return ShardReader({t.name: self.lake.paths_of(t, self.collection, self.manifest) for t in self.stage.writes})

    def read(self, table: Table, columns: Sequence[str]) -> pa.Table:
        with self.reader() as reader:
            return reader.read(table, columns)

    def rows_in_lake(self, table: Table) -> int:
        """Over all collections."""
        manifests = (self.lake.manifest(self.stage.name, collection) for collection in self.lake.collections())
        return sum(manifest.rows(table) for manifest in manifests if manifest)

    def raise_if_failed(self) -> None:
        if failures := self.failures:
            headline = f"{self.collection}: {self.stage.name} was not published, because checks failed:"
            raise GraphlakeError("\n  ".join([headline, *failures[:10]]))


class Builder:
    """Of one collection."""

    def __init__(self, planner: Planner, workers: Workers) -> None:
        self.planner = planner
        self._lake, self._collection, self._workers = planner.lake, planner.collection, workers
        self._started: dict[str, Callable[[], Build]] = {}
        self._usable: set[str] = set()

    def start_ahead(self, stage: Stage) -> None:
        """Let the workers begin a stage that a later `build` will collect and publish."""
        self._started[stage.name] = self._start(stage, ahead=True)

    def build(self, stage: Stage) -> Build:
        finish = self._started.pop(stage.name, None) or self._start(stage, ahead=False)
        return finish()

    def _start(self, stage: Stage, *, ahead: bool) -> Callable[[], Build]:
        self._require_upstream(stage)
        plan = self.planner.plan(stage)
        staging = Staging(self._lake, stage.name, self._collection)
        done = {record.fingerprint: record for record in staging.finished_shards() if not record.provisional}
        done |= plan.reusable
        work = [
            Work(Task(stage, staging, shard, fingerprint, self.planner.options), shard.size)
            for fingerprint, shard in plan.shards.items()
            if fingerprint not in done
        ]
        collect = self._workers.start(f"{self._collection}: {stage.name}", work, ahead=ahead)

        def finish() -> Build:
            records = done | {record.fingerprint: record for record in collect()}
            shards = [records[fingerprint] for fingerprint in plan.shards]
            manifest = Manifest(shards, self._placeholders(stage, staging, plan, shards), plan.inputs)
            build = Build(self._lake, stage, self._collection, manifest, len(work))
            if not build.failures:
                self._publish(stage, staging, plan, manifest)
            return build

        return finish

    def _require_upstream(self, stage: Stage) -> None:
        for upstream in self.planner.upstream_of(stage):
            if upstream.name in self._usable:
                continue
            if not upstream.public_tables:  # It is no asset, so nobody else would build it.
                self.build(upstream).raise_if_failed()
                continue
            self._require_upstream(upstream)
            if self.planner.lags(upstream) or self.planner.faults_of(upstream):
                names = ", ".join(table.name for table in upstream.public_tables)
                raise GraphlakeError(f"{self._collection}: materialize {names} first; missing, damaged or out of date.")
            self._usable.add(upstream.name)

    def _placeholders(
        self, stage: Stage, staging: Staging, plan: Plan, shards: list[ShardRecord]
    ) -> dict[str, FileRecord]:
        placeholders = {}
        for table in stage.writes:
            if not any(table.name in shard.files for shard in shards):
                file = plan.previous.placeholders.get(table.name) if plan.previous else None
                if file is None or self._lake.path_of(table, self._collection, file) in plan.faults:
                    file = staging.stage_placeholder(table)
                placeholders[table.name] = file
        return placeholders

    def _publish(self, stage: Stage, staging: Staging, plan: Plan, manifest: Manifest) -> None:
        if manifest != plan.previous or plan.faults:
            staging.publish(stage.writes, manifest)
            Inventory(self._lake, stage, self._collection, manifest).trust()
            self.planner.note_published(stage, manifest)
        else:
            self._lake.storage.remove(staging.folder)
        self._usable.add(stage.name)
