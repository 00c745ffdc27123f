"""One op's step in a run, which builds the op's tables or only runs their checks."""

from collections.abc import Iterator

import dagster as dg

from graphlake.assets.check_results import CheckResult
from graphlake.assets.lineage import Lineage
from graphlake.assets.metadata import check_result_fields, column_schema
from graphlake.assets.resource import access_in
from graphlake.engine.build import Build
from graphlake.engine.checks import named_findings
from graphlake.engine.recheck import StateCheck, TableCheck, recheck, recorded_findings
from graphlake.engine.rejections import REJECTED_FILES, rejections_in
from graphlake.engine.stage import Stage
from graphlake.errors import GraphlakeError
from graphlake.lake.schema import Table
from graphlake.util.text import counted, listed, printable

Results = Iterator[dg.MaterializeResult[None] | dg.AssetCheckResult]


class Step:
    """Executes one op in a run: it asks the engine for the op's tables, and reports the results to Dagster.

    Making one opens the lake, and so may wait for the lake's lock.

    Args:
        context: Dagster's context of the step.
        lineage: The names of the lake's assets.
        stage: The stage that owns the op's tables. In some collections, other stages write them.
    """

    def __init__(self, context: dg.AssetExecutionContext, lineage: Lineage, stage: Stage) -> None:
        self._context, self._lineage, self._stage = context, lineage, stage
        self._access = access_in(context, lineage)
        assert self._access.open, "a job that builds tables may open the lake"
        self._session, self._history = self._access.open(lineage)
        self._tables = lineage.tables_of(stage)
        keys = context.job_def.asset_layer.executable_asset_keys
        self._tables_of_the_run = [table for table in lineage.tables if lineage.key(table.name) in keys]

    def materialize(self) -> Results:
        """Build the tables in the run's collection, and yield their materializations and check results.

        Raises:
            GraphlakeError: If the run has no partition, an input is not built, or a blocking check fails.
            dagster.Failure: If the resource has `fail_on_rejected`, and files are rejected.
        """
        context, history = self._context, self._history
        if not context.has_partition_key:
            raise GraphlakeError(f"Choose one partition: {', '.join(self._lineage.registry.collections)}.")
        collection = context.partition_key
        stage_graph = self._lineage.registry.stage_graphs[collection]
        related = [name for name in self._stage.related_collections(collection) if name != collection]
        self._session.expect(collection, set(map(stage_graph.writer_of, self._tables_of_the_run)))
        for writer in dict.fromkeys(map(stage_graph.writer_of, self._tables)):
            build = self._session.build(writer, collection)
            tables = [table for table in self._tables if table in writer.writes]
            if not build.failures:
                history.catch_up([collection], self._lineage.upstream_of(self._stage))
                # Their tables follow this collection's too. They go first, since the overview shows the latest event.
                history.catch_up(related, self._tables, log_event=context.log_event)
                yield from (self._materialization(table, build) for table in tables if self._is_selected(table))
                # A stage publishes all its tables together, also those that the run did not select.
                for table in writer.public_tables:
                    if table not in self._tables_of_the_run and history.is_behind(table, collection):
                        history.report(table, collection, context.log_event)
            yield from self._check_results(tables, build)
            build.raise_if_failed()
        if self._access.fail_on_rejected and REJECTED_FILES in self._tables:
            self._fail_if_any_is_rejected(collection)

    def run_checks(self) -> Results:
        """Run the selected checks on the published files. Without a partition, every collection is checked."""
        context, update_plan = self._context, self._session.update_plan
        collections = [context.partition_key] if context.has_partition_key else update_plan.registry.collections
        checks = self._selected_checks(self._tables)
        by_collection = {name: recheck(update_plan, name, checks, self._session.workers) for name in collections}
        if context.has_partition_key:
            yield from (self._result(*each) for each in by_collection[context.partition_key].items())
            return
        results = [CheckResult(check, name, found[check]) for name, found in by_collection.items() for check in checks]
        for evaluation in self._history.checks.evaluations(results):
            context.log_event(evaluation)
        for check in checks:
            findings = [f"{name}: {finding}" for name, found in by_collection.items() for finding in found[check]]
            yield self._result(check, findings)

    def _materialization(self, table: Table, build: Build) -> dg.MaterializeResult[None]:
        key, metadata = self._lineage.key(table.name), self._history.metadata(table, build.collection)
        # The asset's definition has the columns. They outweigh all else, so only a table's first event repeats them.
        if not self._history.has_reported_rows(table):
            metadata["dagster/column_schema"] = column_schema(table)
        # The metadata of a result would be stored a second time, with the step's output.
        self._context.add_asset_metadata(metadata | {"shards_computed": build.executed}, key)
        tags = self._history.next_tags(table, build.collection)
        return dg.MaterializeResult(asset_key=key, data_version=dg.DataVersion(build.manifest.version), tags=tags)

    def _check_results(self, tables: list[Table], build: Build) -> Results:
        """Yield the results of the selected checks, and report those of the others, which the engine has run too."""
        selected = self._selected_checks(tables)
        checks = [check for table in tables for check in self._lineage.checks_of(table)]
        for check in selected:
            yield self._result(check, self._findings(build, check))
        others = [each for each in checks if each not in selected and (build.failures or self._is_selected(each.table))]
        results = [CheckResult(check, build.collection, self._findings(build, check)) for check in others]
        self._history.checks.report(results, self._context.run)
        self._history.checks.keep_warnings_visible(checks, build.collection, self._context.run)

    def _findings(self, build: Build, check: TableCheck) -> list[str]:
        """Return the build's own findings, since a build that failed has left none in the lake."""
        if isinstance(check, StateCheck):
            return recorded_findings(self._session.update_plan, build.collection, check)
        return named_findings(build.state.lake, build.collection, build.manifest.shards, check)

    def _fail_if_any_is_rejected(self, collection: str) -> None:
        rejections = rejections_in(self._session.update_plan.state, collection)
        if rejected := [printable(f"{rejection.source_path}: {rejection.cause}") for rejection in rejections]:
            headline = f"{collection}: rejected {counted(len(rejected), 'file')}, and published the rest:"
            raise dg.Failure(headline + listed(rejected, 20, as_lines=True), allow_retries=False)

    def _is_selected(self, table: Table) -> bool:
        return self._lineage.key(table.name) in self._context.selected_asset_keys

    def _selected_checks(self, tables: list[Table]) -> list[TableCheck]:
        checks = (check for table in tables for check in self._lineage.checks_of(table))
        return [check for check in checks if self._lineage.check_key(check) in self._context.selected_asset_check_keys]

    def _result(self, check: TableCheck, findings: list[str]) -> dg.AssetCheckResult:
        key = self._lineage.key(check.table.name)
        return dg.AssetCheckResult(asset_key=key, **check_result_fields(check, findings))
