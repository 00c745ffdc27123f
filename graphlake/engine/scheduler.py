"""The one scheduler of a run, which gives the workers the due shards of every build that is ready.

A run says which stages it *expects* to build in each collection. Such a stage is *ready* once every expected stage
upstream of it is published. Its shards then run, whichever stage the run is waiting for.

A stage is published in its *turn*, when the run asks for it, so Dagster's order and selection hold. Only ingest and the
stages without a public table are published as soon as they are done, because so many others wait for them.

Each build ends once. If it fails, its error is kept, and is raised in its turn.
"""

import logging
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial

from graphlake.engine.batch import Batch
from graphlake.engine.build import Build
from graphlake.engine.execution import run_shard
from graphlake.engine.format import Format
from graphlake.engine.stage import Shard, Stage
from graphlake.engine.update_plan import UpdatePlan
from graphlake.engine.workers import Workers
from graphlake.errors import GraphlakeError
from graphlake.lake.manifest import ShardRecord

_log = logging.getLogger(__name__)


class Scheduler:
    """The scheduler plans each build when it is ready, submits its shards, and has it published by `publish`."""

    def __init__(self, update_plan: UpdatePlan, workers: Workers, publish: Callable[[Build], None]) -> None:
        self._planner, self._stage_graphs = update_plan.planner, update_plan.registry.stage_graphs
        self._workers, self._publish = workers, publish
        self._expected: dict[str, list[Stage]] = {}
        self._functions: dict[Stage, Callable[..., ShardRecord]] = {}
        """Each stage has one for all collections, so that it is pickled once."""
        self._running: dict[tuple[Stage, str], tuple[Build, Batch[ShardRecord]]] = {}
        self._ended: dict[tuple[Stage, str], Build | Exception] = {}
        self._reported: set[Build | Exception] = set()

    def expect(self, collection: str, stages: Collection[Stage]) -> None:
        """Note that the run will ask for these stages, and so needs those without a public table that they read."""
        stage_graph, needed = self._stage_graphs[collection], set(stages)
        for stage in reversed(stage_graph.stages):
            if stage in needed:
                needed.update(each for each in stage_graph.upstream_of(stage) if not each.public_tables)
        self._expected[collection] = [stage for stage in stage_graph.stages if stage in needed]

    def is_ready(self, stage: Stage, collection: str) -> bool:
        """Whether nothing that the run has yet to publish can change the stage's inputs."""
        return all(
            self._is_published(upstream, collection)
            or (upstream not in self._expected.get(collection, ()) and self.is_ready(upstream, collection))
            for upstream in self._stage_graphs[collection].upstream_of(stage)
        )

    def start(self, stage: Stage, collection: str) -> None:
        """Plan a build and submit its due shards, unless it has begun already."""
        if self._has_begun(stage, collection):
            return
        planner, label = self._planner(collection), f"{collection}: {stage.name}"
        try:
            self._require_upstream(stage, collection)
            build = planner.plan(stage)
            resumable = [fingerprint for fingerprint, shard in build.due.items() if not shard.is_due]
            build.records |= build.staging.checkpoints(stage.writes, resumable)
        except Exception as error:
            self._fail(stage, collection, error)
            return
        setting = build.staging, build.options, planner.holds
        calls = [((shard, fingerprint, *setting), shard.size) for fingerprint, shard in build.due.items()]
        build.executed = len(calls)
        _log.info("%s: %d shards to compute, %d kept or resumed.", label, len(calls), len(build.records))
        function = self._functions.setdefault(stage, partial(run_shard, stage))
        # A source file may take all the memory that there is, and must not take the driver with it.
        batch = self._workers.submit(label, function, calls, may_run_in_driver=not isinstance(stage, Format))
        self._running[stage, collection] = build, batch

    def finish(self, stage: Stage, collection: str) -> None:
        """Wait until a build has been published or has failed, and keep the workers busy with the others."""
        key = stage, collection
        if stage.related_collections(collection) and self._is_published(*key):
            del self._ended[key]  # The other collections that it looks at may have changed since.
        for upstream in self._stage_graphs[collection].upstream_of(stage):
            if not upstream.public_tables:  # It is no asset, so nobody else would ask for it.
                self.finish(upstream, collection)
        self.start(*key)
        self._advance()
        if key in self._running:
            self._workers.wait(self._running[key][1], self._advance)
        if key in self._running:
            self._end(*key)
        self._advance()

    def result(self, stage: Stage, collection: str) -> Build:
        """Return a build that has ended, which may have `failures`, or raise the error that ended it."""
        outcome = self._ended[stage, collection]
        self._reported.add(outcome)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def unreported_failures(self) -> Iterator[str]:
        """Describe the builds that failed before their turn, if that turn never came."""
        for (stage, collection), outcome in self._ended.items():
            if outcome not in self._reported and not self._is_published(stage, collection):
                cause = repr(outcome) if isinstance(outcome, Exception) else outcome.failures[0]
                yield f"{collection}: {stage.name} failed too: {cause}"

    def _advance(self) -> None:
        """Start what is ready, and end what need not wait for its turn."""
        for collection, stages in self._expected.items():
            for stage in stages:
                # Ingest is started by the run itself. A plan that looks at other collections waits for its turn.
                may_start = not self._has_begun(stage, collection) and not isinstance(stage, Format)
                if may_start and self.is_ready(stage, collection) and not stage.related_collections(collection):
                    self.start(stage, collection)
                if (stage, collection) in self._running:
                    _, batch = self._running[stage, collection]
                    if batch.error or (batch.is_done and (isinstance(stage, Format) or not stage.public_tables)):
                        self._end(stage, collection)

    def _end(self, stage: Stage, collection: str) -> None:
        build, batch = self._running.pop((stage, collection))
        if_out_of_memory = partial(self._without_the_largest, batch) if isinstance(stage, Format) else None
        try:
            build.records |= {record.fingerprint: record for record in batch.results(if_out_of_memory)}
            self._publish(build)
        except Exception as error:
            self._fail(stage, collection, error)
            return
        self._ended[stage, collection] = build
        if not build.failures:
            for later in self._stage_graphs[collection].downstream_of(stage):  # Any build of it had other inputs.
                self._running.pop((later, collection), None)
                self._ended.pop((later, collection), None)

    def _fail(self, stage: Stage, collection: str, error: Exception) -> None:
        _log.info("%s: %s failed: %r", collection, stage.name, error)
        self._ended[stage, collection] = error

    def _has_begun(self, stage: Stage, collection: str) -> bool:
        return (stage, collection) in self._running or (stage, collection) in self._ended

    def _is_published(self, stage: Stage, collection: str) -> bool:
        outcome = self._ended.get((stage, collection))
        return isinstance(outcome, Build) and not outcome.failures

    def _require_upstream(self, stage: Stage, collection: str) -> None:
        for upstream in self._stage_graphs[collection].upstream_of(stage):
            if self._is_published(upstream, collection):
                continue
            if not upstream.public_tables and (failed := self._ended.get((upstream, collection))):
                # It has no turn of its own, so its failure becomes that of the stages that read it.
                if isinstance(failed, Exception):
                    raise failed
                self.result(upstream, collection).raise_if_failed()
            self._require_upstream(upstream, collection)
            if upstream.public_tables and not self._planner(collection).is_usable(upstream):
                names = ", ".join(table.name for table in upstream.public_tables)
                raise GraphlakeError(f"{collection}: materialize {names} first; missing, damaged or out of date.")

    def _without_the_largest(
        self, batch: Batch[ShardRecord], shard: Shard, fingerprint: str, *setting: object
    ) -> ShardRecord:
        """Run a shard of source files that did not fit in memory again, without those that do not fit by themselves."""
        files = shard.payload.files
        too_large = {file.graph_id for file in files}
        if len(files) > 1:
            trials = [replace(shard, payload=replace(shard.payload, files=[file], stored_rows=[])) for file in files]
            calls = [((trial, "trial", *setting), 0) for trial in trials]
            records: list[object] = self._workers.map(batch.label, batch.function, calls, lambda *_: None)
            too_large = {file.graph_id for file, record in zip(files, records, strict=True) if record is None}
        smaller = replace(shard, payload=replace(shard.payload, too_large=too_large))
        return self._workers.map(batch.label, batch.function, [((smaller, fingerprint, *setting), 0)])[0]
