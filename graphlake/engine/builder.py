"""Plan, execute, validate, publish: the same for every stage. The caller holds the lake's lock."""

import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from graphlake.engine.checks import named_findings
from graphlake.engine.format import Format
from graphlake.engine.order import Assignment, ShardOrder
from graphlake.engine.passes import passes_of
from graphlake.engine.planner import Plan, Planner
from graphlake.engine.pools import pooled
from graphlake.engine.stage import Stage, per_pool
from graphlake.engine.staging import Staging
from graphlake.engine.workers import Pending, Work, Workers
from graphlake.errors import GraphlakeError
from graphlake.lake.folder import FORMAT_VERSION
from graphlake.lake.manifest import FileRecord, Manifest, ShardRecord, TableRecord, version_of
from graphlake.lake.schema import Table
from graphlake.lake.state import LakeState
from graphlake.util.text import listed

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Build:
    state: LakeState
    stage: Stage
    collection: str
    manifest: Manifest
    executed: int
    """How many shards were computed, rather than kept or resumed."""

    @property
    def failures(self) -> list[str]:
        """What blocking checks found. If there is anything, nothing was published."""
        found = partial(named_findings, self.state.lake, self.collection, self.manifest.shards)
        return [f"{check.key}: {each}" for check in self.stage.all_checks if check.blocking for each in found(check)]

    def raise_if_failed(self) -> None:
        if failures := self.failures:
            headline = f"{self.collection}: {self.stage.name} was not published, because checks failed:"
            raise GraphlakeError(headline + listed(failures, 10, as_lines=True))


class _Started(NamedTuple):
    plan: Plan
    done: dict[str, ShardRecord]
    pending: Pending[ShardRecord]
    executed: int


class Builder:
    """Builds and publishes the stages of one collection."""

    def __init__(
        self, planner: Planner, workers: Workers, usual_split: str, before_publishing: Callable[[Stage], None]
    ) -> None:
        self.planner, self._usual_split, self._before_publishing = planner, usual_split, before_publishing
        self._state, self._collection, self._workers = planner.state, planner.collection, workers
        self._started: dict[str, _Started] = {}
        self._usable: set[str] = set()
        """The stages that are known to be built from what the lake now holds."""
        self._expected: list[Stage] = []
        self._passes: Pending[set[str]] | None = None

    def expect(self, stages: Collection[Stage]) -> None:
        """These will be built, so the first of them that is cut by pool may do the others' work too."""
        self._expected = [
            stage for stage in self.planner.stage_graph.stages if stage in stages and stage.plan is per_pool
        ]

    def start_ahead(self, stage: Stage) -> None:
        """Let the workers begin a stage that a later `build` will collect and publish."""
        self._started[stage.name] = self._start(stage, ahead=True)

    def ahead(self, stage: Stage) -> Pending[ShardRecord] | None:
        return self._started[stage.name].pending if stage.name in self._started else None

    def start_passes(self, *, ahead: bool) -> Pending[set[str]]:
        if not self._passes:
            passes = passes_of(self.planner, self._expected) if len(self._expected) > 1 else []
            work = [Work(each, sum(part.size for part in each.parts), set[str]) for each in passes]
            self._passes = self._workers.start(f"{self._collection}: derived tables", work, ahead=ahead)
        return self._passes

    def build(self, stage: Stage) -> Build:
        started = self._started.pop(stage.name, None) or self._start(stage, ahead=False)
        plan, staging = started.plan, Staging(self._state.lake, stage.name, self._collection)
        records = started.done | {record.fingerprint: record for record in started.pending.collect()}
        self._unstage_what_is_published(
            stage, staging, [records[key] for key in plan.shards if key not in plan.reusable]
        )
        manifest = self._manifest(stage, staging, plan, [records[fingerprint] for fingerprint in plan.shards])
        build = Build(self._state, stage, self._collection, manifest, started.executed)
        if not build.failures:
            self._publish(stage, staging, manifest)
        return build

    def _start(self, stage: Stage, *, ahead: bool) -> _Started:
        self._require_upstream(stage)
        passed = self._results_of_passes() if stage in self._expected else set()
        plan, label = self.planner.plan(stage), f"{self._collection}: {stage.name}"
        assignment = Assignment(
            stage, Staging(self._state.lake, stage.name, self._collection), plan.options, self.planner.holds
        )
        orders = [ShardOrder(assignment, shard, key) for key, shard in plan.shards.items() if key not in plan.reusable]
        resumed = assignment.staging.finished_shards({order.receipt for order in orders if not order.shard.is_due})
        work = [
            Work(
                order,
                order.shard.size,
                partial(self._without_the_largest, label, order) if isinstance(stage, Format) else None,
            )
            for order in orders
            if order.fingerprint not in resumed
        ]
        _log.info("%s: %d shards to compute, %d kept, %d resumed.", label, len(work), len(plan.reusable), len(resumed))
        pending = self._workers.start(label, work, ahead=ahead)
        return _Started(plan, plan.reusable | resumed, pending, len(work) + len(passed & resumed.keys()))

    def _results_of_passes(self) -> set[str]:
        return set().union(*self.start_passes(ahead=False).collect())

    def _without_the_largest(self, label: str, order: ShardOrder) -> ShardRecord:
        """Do a shard of source files that did not fit in memory again, without those that do not fit by themselves."""
        batch, fits = order.shard.payload, [False]

        def given(**changes: object) -> ShardOrder:
            return replace(order, shard=replace(order.shard, payload=replace(batch, **changes)))

        if len(batch.files) > 1:
            trials = (replace(given(files=[file], stored_rows=[]), fingerprint="trial") for file in batch.files)
            fits = list(map(bool, self._workers.start(label, [Work(t, 0, bool) for t in trials], ahead=True).collect()))
        too_large = {file.graph_id for file, does_fit in zip(batch.files, fits, strict=True) if not does_fit}
        return self._workers.start(label, [Work(given(too_large=too_large), 0)], ahead=True).collect()[0]

    def _require_upstream(self, stage: Stage) -> None:
        for upstream in self.planner.stage_graph.upstream_of(stage):
            if upstream.name in self._usable:
                continue
            if not upstream.public_tables:  # It is no asset, so nobody else would build it.
                self.build(upstream).raise_if_failed()
                continue
            self._require_upstream(upstream)
            if not self.planner.is_usable(upstream):
                names = ", ".join(table.name for table in upstream.public_tables)
                raise GraphlakeError(f"{self._collection}: materialize {names} first; missing, damaged or out of date.")
            self._usable.add(upstream.name)

    def _unstage_what_is_published(self, stage: Stage, staging: Staging, records: list[ShardRecord]) -> None:
        """A file that came out the same stays the very file that it is."""
        faults = self.planner.faults_of(stage)
        for table in previous.tables if records and (previous := self.planner.manifest(stage)) else ():
            intact = {file.record for file in self._state.files(self._collection, table) if file.path not in faults}
            for file in (record.files[table] for record in records if record.files.get(table) in intact):
                staging.lake.storage.remove(staging.path_of(table, file))

    def _manifest(self, stage: Stage, staging: Staging, plan: Plan, shards: list[ShardRecord]) -> Manifest:
        shards = pooled(shards, stage.writes) if isinstance(stage, Format) else shards
        previous, version = self.planner.manifest(stage), version_of(shards)
        empty = (table for table in stage.writes if not any(table.name in shard.files for shard in shards))
        return Manifest(
            shards,
            {table.name: self._placeholder(stage, staging, table) for table in empty},
            plan.inputs,
            {table.name: TableRecord.of(table.name, table.internal, table.schema) for table in stage.writes},
            previous.version if previous and version_of(previous.shards) == version else version,
            stage.version,
            plan.options,
            FORMAT_VERSION,
            code=stage.code.digest,
            holds=stage.collections[self._collection] if isinstance(stage, Format) else (),
        )

    def _placeholder(self, stage: Stage, staging: Staging, table: Table) -> FileRecord:
        previous = self.planner.manifest(stage)
        if previous and table.name in previous.placeholders and stage.made(previous):
            [file] = self._state.files(self._collection, table.name)
            if file.path not in self.planner.faults_of(stage):
                return file.record
        return staging.stage_placeholder(table, self._usual_split)

    def _publish(self, stage: Stage, staging: Staging, manifest: Manifest) -> None:
        if manifest != self.planner.manifest(stage) or self.planner.faults_of(stage):
            self._before_publishing(stage)
            self._usable -= {later.name for later in self.planner.stage_graph.downstream_of(stage)}
            if isinstance(stage, Format):
                self._passes = None  # Any that ran so far read the files that are now replaced.
            staging.publish(self._state, manifest)
            self.planner.note_published(stage)
            _log.info("%s: published %s.", self._collection, ", ".join(manifest.tables))
        else:
            self._state.lake.storage.remove(staging.folder)
        self._usable.add(stage.name)
