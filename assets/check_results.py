"""Keeping the check results in Dagster's history true to the lake.

Dagster keeps one result of a check for each run and partition. An asset's overview and its health show only the
check's latest result, whichever partition that is of. So where a later collection passes a check that an earlier one
fails, a *summary* is added: a result without a partition, which speaks for all collections.
"""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import dagster as dg
from dagster._core.definitions.asset_checks import asset_check_evaluation

from graphlake.assets.lineage import Lineage
from graphlake.assets.results import verdict_of
from graphlake.engine.recheck import StateCheck, TableCheck, recorded_findings
from graphlake.engine.update_plan import UpdatePlan
from graphlake.lake.schema import Table

REPORT_CHECKS = "report_checks"
"""The job name of a run that only holds results which were found outside any run."""

_Target = asset_check_evaluation.AssetCheckEvaluationTargetMaterializationData


class Result(NamedTuple):
    """What a check found in one collection. A summary has no collection."""

    check: TableCheck
    collection: str | None
    findings: list[str]


class _Stored(NamedTuple):
    """The history's latest result of a check in one partition."""

    passed: bool | None
    """None if a run planned the check and has not evaluated it."""
    event_id: int
    is_of_latest_materialization: bool
    run: dg.DagsterRun | None
    has_lost_its_run: bool

    @property
    def is_awaited(self) -> bool:
        return self.passed is None and self.run is not None and not self.run.is_finished

    @property
    def is_from_executing_checks(self) -> bool:
        return bool(self.run and self.run.asset_check_selection and not self.run.asset_selection)


class CheckResults:
    """Compares the history's check results with the lake, and files those that are missing or no longer true.

    Args:
        is_current: Says whether a run would leave a table of a collection as it is.
    """

    def __init__(
        self,
        instance: dg.DagsterInstance,
        lineage: Lineage,
        update_plan: UpdatePlan,
        is_current: Callable[[Table, str], bool],
    ) -> None:
        self._instance, self._lineage, self._update_plan, self._is_current = instance, lineage, update_plan, is_current
        self._own_run: dg.DagsterRun | None = None

    def evaluations(self, results: Iterable[Result]) -> list[dg.AssetCheckEvaluation]:
        """Make an event of each result, about the latest materialization. Failures go last, so that they show."""
        targets: dict[tuple[dg.AssetKey, str | None], _Target | None] = {}
        events = []
        for check, collection, findings in sorted(results, key=lambda result: bool(result.findings)):
            key = self._lineage.key(check.table.name)
            if (key, collection) not in targets:
                targets[key, collection] = self._latest_materialization(key, collection)
            events.append(
                dg.AssetCheckEvaluation(
                    key,
                    target_materialization_data=targets[key, collection],
                    partition=collection,
                    **verdict_of(check, findings),
                )
            )
        return events

    def file(self, results: Iterable[Result], run: dg.DagsterRun) -> None:
        for event in self.evaluations(results):
            self._file(event, run, is_first=False)

    def correct(self, run: dg.DagsterRun | None, deadline: float = math.inf) -> bool:
        """Correct the results of every check, and return whether that was done by the `time.monotonic` deadline."""
        checks = [check for table in self._lineage.tables for check in self._lineage.checks_of(table)]
        return self._correct(checks, run, deadline)

    def keep_warnings_visible(self, checks: Sequence[TableCheck], collection: str, run: dg.DagsterRun) -> None:
        """Call this when a collection's results are filed, since they may hide what other collections have."""
        others = [name for name in self._update_plan.registry.collections if name != collection]
        # Errors of state are left to the run's end: a table that lags now may be about to be built.
        hidden = [
            check
            for check in checks
            if not (isinstance(check, StateCheck) and check.is_error)
            and any(self._findings(check, name) for name in others)
        ]
        if hidden:
            self._correct(hidden, run, math.inf)

    def _correct(self, checks: Sequence[TableCheck], run: dg.DagsterRun | None, deadline: float) -> bool:
        stored = self._stored(checks)
        outdated = [result for check in checks for result in self._outdated(check, stored[check])]
        by_key = {self._lineage.check_key(check): check for check in checks}
        for event in self.evaluations(outdated):
            if time.monotonic() > deadline:
                return False
            self._file(event, run, is_first=event.partition not in stored[by_key[event.asset_check_key]])

        stored |= self._stored(list(dict.fromkeys(result.check for result in outdated)))
        shown = self._instance.event_log_storage.get_latest_asset_check_execution_by_key(list(by_key))
        summaries = [
            self._summary(by_key[key], stored[by_key[key]])
            for key, record in shown.items()
            if self._misleads(record, stored[by_key[key]])
        ]
        for event in self.evaluations(summaries):
            self._file(event, run, is_first=True)
        return True

    def _outdated(self, check: TableCheck, stored: Mapping[str | None, _Stored]) -> Iterator[Result]:
        """The true result, for each collection of which the history lacks it."""
        materialized = None
        for collection in self._update_plan.registry.collections:
            findings = self._findings(check, collection)
            if collection in stored:
                is_due = not self._stands(stored[collection], Result(check, collection, findings))
            else:
                if materialized is None:
                    materialized = self._instance.get_materialized_partitions(self._lineage.key(check.table.name))
                is_due = bool(findings) or collection in materialized
            if is_due:
                yield Result(check, collection, findings)

    def _stands(self, stored: _Stored, recorded: Result) -> bool:
        """Whether a result in the history may stay, given what the lake's manifests record."""
        if stored.is_awaited:
            return True  # Its run will fill it in. A result that is added now would then hide that one.
        if stored.passed is None or stored.has_lost_its_run or not stored.is_of_latest_materialization:
            return False
        if stored.passed == (not recorded.findings):
            return True
        if isinstance(recorded.check, StateCheck):
            return False
        # The manifests know neither what a later look at the files found, nor why a stage was not published.
        if stored.is_from_executing_checks:
            return True
        assert recorded.collection, "a summary is never compared"
        return not stored.passed and not self._is_current(recorded.check.table, recorded.collection)

    def _misleads(self, shown: Any, stored: Mapping[str | None, _Stored]) -> bool:
        """Whether a check's latest record gives a wrong picture of its partitions."""
        if (latest := stored.get(shown.partition)) is None or latest.is_awaited:
            return False
        if latest.passed != (not _failing(stored)):
            return True
        if shown.partition is not None:
            return False
        target = shown.evaluation.target_materialization_data
        is_overtaken = any(each.event_id > latest.event_id and each.passed is not None for each in stored.values())
        return is_overtaken or target != self._latest_materialization(shown.key.asset_key, None)

    def _summary(self, check: TableCheck, stored: Mapping[str | None, _Stored]) -> Result:
        findings = [
            f"{collection}: {finding}"
            for collection in _failing(stored)
            for finding in self._findings(check, collection) or ["it failed; the check's Partitions tab says why"]
        ]
        return Result(check, None, findings)

    def _findings(self, check: TableCheck, collection: str) -> list[str]:
        return recorded_findings(self._update_plan, collection, check)

    def _stored(self, checks: Sequence[TableCheck]) -> dict[TableCheck, dict[str | None, _Stored]]:
        by_key = {self._lineage.check_key(check): check for check in checks}
        infos = self._instance.event_log_storage.get_asset_check_partition_info(list(by_key)) if checks else []
        run_ids = sorted({info.latest_planned_run_id for info in infos} - {""})
        runs = {run.run_id: run for run in self._instance.get_runs(dg.RunsFilter(run_ids))} if run_ids else {}
        partitions = {None, *self._update_plan.registry.collections}
        stored: dict[TableCheck, dict[str | None, _Stored]] = defaultdict(dict)
        for info in (info for info in infos if info.partition_key in partitions):
            run = runs.get(info.latest_planned_run_id)
            stored[by_key[info.check_key]][info.partition_key] = _Stored(
                passed={"SUCCEEDED": True, "FAILED": False}.get(info.latest_execution_status.value),
                event_id=info.latest_check_event_storage_id,
                is_of_latest_materialization=info.is_current,
                run=run,
                has_lost_its_run=bool(info.latest_planned_run_id) and run is None,
            )
        return stored

    def _latest_materialization(self, key: dg.AssetKey, collection: str | None) -> _Target | None:
        wanted = dg.AssetRecordsFilter(key, [collection] if collection else None)
        latest = self._instance.fetch_materializations(wanted, limit=1).records
        return next((_Target(storage_id=r.storage_id, run_id=r.run_id, timestamp=r.timestamp) for r in latest), None)

    def _file(self, event: dg.AssetCheckEvaluation, run: dg.DagsterRun | None, *, is_first: bool) -> None:
        """Without a run, Dagster takes any number of summaries, but only one result for each partition."""
        if run is None and is_first:
            self._instance.report_runless_asset_event(event)
            return
        run = run or self._run_for_results()
        kind = dg.DagsterEventType.ASSET_CHECK_EVALUATION.value
        self._instance.report_dagster_event(dg.DagsterEvent(kind, run.job_name, event_specific_data=event), run.run_id)

    def _run_for_results(self) -> dg.DagsterRun:
        if self._own_run is None:
            job = dg.GraphDefinition(self._lineage.name(REPORT_CHECKS)).to_job()
            self._own_run = self._instance.create_run_for_job(job, status=dg.DagsterRunStatus.SUCCESS)
        return self._own_run


def _failing(stored: Mapping[str | None, _Stored]) -> list[str]:
    return sorted(collection for collection, each in stored.items() if collection and each.passed is False)
