"""One op's turn in a run: building its tables, or only checking them."""

from collections.abc import Iterator

import dagster as dg

from graphlake.assets.check_results import Result
from graphlake.assets.lineage import Lineage
from graphlake.assets.resource import access_in
from graphlake.assets.results import column_schema, verdict_of
from graphlake.engine.build import Build
from graphlake.engine.checks import named_findings
from graphlake.engine.recheck import StateCheck, TableCheck, recheck, recorded_findings
from graphlake.engine.registry import StageGraph
from graphlake.engine.rejections import REJECTED_FILES, rejections_in
from graphlake.engine.stage import Stage
from graphlake.errors import GraphlakeError
from graphlake.lake.manifest import Manifest
from graphlake.lake.schema import Table
from graphlake.util.text import counted, listed, printable

Results = Iterator[dg.MaterializeResult[None] | dg.AssetCheckResult]


class Step:
    def __init__(self, context: dg.AssetExecutionContext, lineage: Lineage, stage: Stage) -> None:
        self._context, self._lineage, self._stage = context, lineage, stage
        self._access = access_in(context, lineage)
        self._session, self._history = self._access.open(lineage)
        self._tables = lineage.tables_of(stage)

    def materialize(self) -> Results:
        if not self._context.has_partition_key:
            raise GraphlakeError(f"Choose one partition: {', '.join(self._lineage.registry.collections)}.")
        collection = self._context.partition_key
        stage_graph, before = self._lineage.registry.stage_graphs[collection], self._published(collection)
        self._session.expect(collection, self._stages_of_the_run(stage_graph))
        for writer in dict.fromkeys(map(stage_graph.writer_of, self._tables)):
            build = self._session.build(writer, collection)
            if not build.failures:
                self._history.catch_up([collection], self._lineage.upstream_of(self._stage))
                self._catch_up_related(collection, before)
            yield from self._results(build, [table for table in self._tables if table in writer.writes])
            build.raise_if_failed()
        self._report_other_changes(collection, before)
        if self._access.fail_on_rejected and REJECTED_FILES in self._tables:
            self._fail_if_any_is_rejected(collection)

    def run_checks(self) -> Results:
        """Nothing is built. Without a partition, as from the UI's button, every collection is checked."""
        context, update_plan = self._context, self._session.update_plan
        collections = [context.partition_key] if context.has_partition_key else update_plan.registry.collections
        checks = self._selected_checks(self._tables)
        by_collection = {name: recheck(update_plan, name, checks, self._session.workers) for name in collections}
        if context.has_partition_key:
            yield from (self._result(*each) for each in by_collection[context.partition_key].items())
            return
        results = [Result(check, name, found[check]) for name, found in by_collection.items() for check in checks]
        for event in self._history.checks.evaluations(results):
            context.log_event(event)
        for check in checks:
            yield self._result(
                check, [f"{name}: {each}" for name, found in by_collection.items() for each in found[check]]
            )

    def _results(self, build: Build, tables: list[Table]) -> Results:
        collection, history = build.collection, self._history
        for table in (table for table in tables if self._is_selected(table) and not build.failures):
            key, metadata = self._lineage.key(table.name), history.metadata(table, collection)
            # The asset's definition has the columns. They outweigh all else, so only a first event repeats them.
            if not history.has_event(table, collection):
                metadata["dagster/column_schema"] = column_schema(table)
            # The metadata of a result would be stored a second time, with the step's output.
            self._context.add_asset_metadata(metadata | {"shards_computed": build.executed}, key)
            version = dg.DataVersion(build.manifest.version)
            yield dg.MaterializeResult(asset_key=key, data_version=version, tags=history.tags(table, collection))
        selected = self._selected_checks(tables)
        checks = [check for table in tables for check in self._lineage.checks_of(table)]
        for check in selected:
            yield self._result(check, self._findings(build, check))
        # The engine runs every check, selected or not. One that is not selected costs the history half as much.
        has_failed = bool(build.failures)
        others = (check for check in checks if check not in selected and (has_failed or self._is_selected(check.table)))
        history.checks.file(
            [Result(each, collection, self._findings(build, each)) for each in others], self._context.run
        )
        history.checks.keep_warnings_visible(checks, collection, self._context.run)

    def _findings(self, build: Build, check: TableCheck) -> list[str]:
        """The build's own findings, since a build that failed has left none in the lake."""
        if isinstance(check, StateCheck):
            return recorded_findings(self._session.update_plan, build.collection, check)
        return named_findings(build.state.lake, build.collection, build.manifest.shards, check)

    def _catch_up_related(self, collection: str, before: dict[tuple[str, str], Manifest | None]) -> None:
        """A sister's tables follow this collection's too, so they need a new event even where their rows stay.

        It comes before the collection's own, which the asset's overview should show.
        """
        state = self._session.update_plan.state
        for related in (name for name in self._stage.related_collections(collection) if name != collection):
            same = [
                each for each in self._tables if state.manifest_of(related, each.name) is before[related, each.name]
            ]
            self._history.catch_up([related], same)

    def _report_other_changes(self, collection: str, before: dict[tuple[str, str], Manifest | None]) -> None:
        """A stage publishes all its tables together, and may bring a sister collection along."""
        lineage, after = self._lineage, self._published(collection)
        later = lineage.ops[lineage.ops.index(self._stage) + 1 :]
        in_the_run = self._context.job_def.asset_layer.executable_asset_keys
        for table in lineage.tables:
            is_reported = self._is_selected(table) or (
                lineage.home_of(table) in later and lineage.key(table.name) in in_the_run
            )
            for name in (name for name, of_table in after if of_table == table.name):
                stage_graph = lineage.registry.stage_graphs[name]
                if after[name, table.name] is before[name, table.name] or (is_reported and name == collection):
                    continue
                if stage_graph.writer_of(table) in stage_graph.stages:
                    self._history.report([(table, name)], self._context.log_event)
                else:
                    self._history.catch_up([name], [table])

    def _stages_of_the_run(self, stage_graph: StageGraph) -> set[Stage]:
        """With those that have no asset, and are built for another."""
        in_the_run = self._context.job_def.asset_layer.executable_asset_keys
        stages = {
            stage_graph.writer_of(table)
            for table in self._lineage.tables
            if self._lineage.key(table.name) in in_the_run
        }
        for stage in reversed(stage_graph.stages):
            stages |= {each for each in stage_graph.upstream_of(stage) if stage in stages and not each.public_tables}
        return stages

    def _fail_if_any_is_rejected(self, collection: str) -> None:
        rejections = rejections_in(self._session.update_plan.state, collection)
        if rejected := [printable(f"{rejection.source_path}: {rejection.cause}") for rejection in rejections]:
            headline = f"{collection}: rejected {counted(len(rejected), 'file')}, and published the rest:"
            raise dg.Failure(headline + listed(rejected, 20, as_lines=True), allow_retries=False)

    def _published(self, collection: str) -> dict[tuple[str, str], Manifest | None]:
        state, lineage = self._session.update_plan.state, self._lineage
        places = [(collection, table) for table in lineage.tables]
        places += [
            (related, table) for related in self._stage.related_collections(collection) for table in self._tables
        ]
        return {(name, table.name): state.manifest_of(name, table.name) for name, table in places}

    def _is_selected(self, table: Table) -> bool:
        return self._lineage.key(table.name) in self._context.selected_asset_keys

    def _selected_checks(self, tables: list[Table]) -> list[TableCheck]:
        selected, lineage = self._context.selected_asset_check_keys, self._lineage
        checks = (check for table in tables for check in lineage.checks_of(table))
        return [check for check in checks if lineage.check_key(check) in selected]

    def _result(self, check: TableCheck, findings: list[str]) -> dg.AssetCheckResult:
        return dg.AssetCheckResult(asset_key=self._lineage.key(check.table.name), **verdict_of(check, findings))
