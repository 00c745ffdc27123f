"""Keeping the check results in Dagster's history true to the lake.

Dagster keeps one result of a check for each run and partition. An asset's overview and its health show only the
check's latest result, whichever partition that is of. So where a later collection passes a check that an earlier one
fails, a *summary* is added: a result without a partition, which speaks for all collections.
"""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import dagster as dg

from graphlake.assets.dagster_internals import CheckTarget, latest_check_results, shown_check_results
from graphlake.assets.lineage import Lineage, has_input, up_to_date_test
from graphlake.assets.metadata import check_result_fields
from graphlake.engine.recheck import StateCheck, TableCheck, recorded_findings
from graphlake.engine.update_plan import UpdatePlan

REPORT_CHECKS = "report_checks"
"""The job name of a run that only holds results which were found outside any run."""


class CheckResult(NamedTuple):
    """What a check found in one collection. A summary has no collection."""

    check: TableCheck
    collection: str | None
    findings: list[str]


class _StoredResult(NamedTuple):
    """The history's latest result of a check in one partition."""

    passed: bool | None
    """None if a run planned the check and has not evaluated it."""
    event_id: int
    is_current: bool
    """Whether it is about the partition's latest materialization, and its run has not been deleted."""
    run: dg.DagsterRun | None

    @property
    def is_awaited(self) -> bool:
        return self.passed is None and self.run is not None and not self.run.is_finished


_ByPartition = Mapping[str | None, _StoredResult]


class CheckResults:
    """Compares the history's check results with the lake, and reports those that are missing or no longer true."""

    def __init__(self, instance: dg.DagsterInstance, lineage: Lineage, update_plan: UpdatePlan) -> None:
        self._instance, self._lineage, self._update_plan = instance, lineage, update_plan
        self._own_run: dg.DagsterRun | None = None

    def evaluations(self, results: Iterable[CheckResult]) -> Iterator[dg.AssetCheckEvaluation]:
        """Make an event of each result, about the latest materialization. Failures go last, so that they show."""
        target_of = cache(self._latest_materialization)
        for check, collection, findings in sorted(results, key=lambda result: bool(result.findings)):
            key, fields = self._lineage.key(check.table.name), check_result_fields(check, findings)
            target = target_of(key, collection)
            yield dg.AssetCheckEvaluation(key, target_materialization_data=target, partition=collection, **fields)

    def report(self, results: Iterable[CheckResult], run: dg.DagsterRun) -> None:
        """File results under a run that did not select their checks. A selected check costs two more events."""
        for evaluation in self.evaluations(results):
            self._file(evaluation, run)

    def keep_warnings_visible(self, checks: Sequence[TableCheck], collection: str, run: dg.DagsterRun) -> None:
        """Call this when a collection's results are reported, since they may hide what other collections have."""
        others = [name for name in self._update_plan.registry.collections if name != collection]
        # Errors of state are left to the run's end: a table that lags now may be about to be built.
        lasting = (check for check in checks if not (isinstance(check, StateCheck) and check.is_error))
        if hidden := [check for check in lasting if any(self._findings(check, name) for name in others)]:
            self.correct(run, checks=hidden)

    def correct(
        self, run: dg.DagsterRun | None, *, checks: Sequence[TableCheck] = (), deadline: float = math.inf
    ) -> bool:
        """Report the results that the history lacks or has wrong, and then the summaries that it needs.

        Args:
            run: The run to file them under, if there is one.
            checks: The checks to correct. By default, all.
            deadline: The value of `time.monotonic` at which to stop.

        Returns:
            Whether all was corrected by the deadline.
        """
        checks = checks or [check for table in self._lineage.tables for check in self._lineage.checks_of(table)]
        by_key = {self._lineage.check_key(check): check for check in checks}
        stored = self._stored(list(by_key))
        outdated = [result for key, check in by_key.items() for result in self._outdated(check, stored[key])]
        for evaluation in self.evaluations(outdated):
            if time.monotonic() > deadline:
                return False
            # Outside a run, Dagster takes any number of summaries, but only one result for each partition.
            is_first = evaluation.partition not in stored[evaluation.asset_check_key]
            self._file(evaluation, run if run or is_first else self._run_for_results())

        stored |= self._stored(list({self._lineage.check_key(result.check) for result in outdated}))
        shown = shown_check_results(self._instance, list(by_key))
        summaries = [
            self._summary(by_key[key], stored[key]) for key in shown if self._misleads(shown[key], stored[key])
        ]
        for evaluation in self.evaluations(summaries):
            self._file(evaluation, run)
        return True

    def _outdated(self, check: TableCheck, stored: _ByPartition) -> Iterator[CheckResult]:
        """Yield the true result for each collection in which the history lacks it.

        A partition without input has no rows to check, and needs no result. But a table that has no input anywhere
        gets one, since its checks would otherwise show as never evaluated.
        """
        collections = self._update_plan.registry.collections
        with_input = [name for name in collections if has_input(self._update_plan, check.table, name)]
        lacking = set(with_input or collections[:1]) - stored.keys()
        if lacking:
            lacking &= self._instance.get_materialized_partitions(self._lineage.key(check.table.name))
        for collection in collections:
            findings = self._findings(check, collection)
            if collection in stored:
                is_due = not self._may_stay(stored[collection], check, collection, passes=not findings)
            else:
                is_due = bool(findings) or collection in lacking
            if is_due:
                yield CheckResult(check, collection, findings)

    def _may_stay(self, stored: _StoredResult, check: TableCheck, collection: str, *, passes: bool) -> bool:
        """Return whether a result in the history may stay, given whether the check passes by the lake's manifests."""
        if stored.is_awaited:
            return True  # Its run will fill it in. A result that is added now would then hide that one.
        if stored.passed is None or not stored.is_current:
            return False
        if stored.passed == passes or isinstance(check, StateCheck):
            return stored.passed == passes
        # The manifests know neither what a later look at the files found, nor why a stage was not published.
        if stored.run and stored.run.asset_check_selection and not stored.run.asset_selection:
            return True
        return not stored.passed and not up_to_date_test(self._update_plan)(check.table, collection)

    def _misleads(self, shown: Any, stored: _ByPartition) -> bool:
        """Return whether a check's latest record gives a wrong picture of its partitions."""
        if (latest := stored.get(shown.partition)) is None or latest.is_awaited:
            return False
        if latest.passed != (not _failing(stored)):
            return True
        if shown.partition is not None:
            return False
        target = shown.evaluation.target_materialization_data
        is_overtaken = any(each.event_id > latest.event_id and each.passed is not None for each in stored.values())
        return is_overtaken or target != self._latest_materialization(shown.key.asset_key, None)

    def _summary(self, check: TableCheck, stored: _ByPartition) -> CheckResult:
        findings = [
            f"{collection}: {finding}"
            for collection in _failing(stored)
            for finding in self._findings(check, collection) or ["it failed; the check's Partitions tab says why"]
        ]
        return CheckResult(check, None, findings)

    def _findings(self, check: TableCheck, collection: str) -> list[str]:
        return recorded_findings(self._update_plan, collection, check)

    def _stored(self, keys: list[dg.AssetCheckKey]) -> dict[dg.AssetCheckKey, dict[str | None, _StoredResult]]:
        """Return the history's latest results of each check, by partition."""
        partitions = {None, *self._update_plan.registry.collections}
        infos = [info for info in latest_check_results(self._instance, keys) if info.partition_key in partitions]
        run_of = cache(self._instance.get_run_by_id)
        stored: dict[dg.AssetCheckKey, dict[str | None, _StoredResult]] = defaultdict(dict)
        for info in infos:
            run_id = info.latest_planned_run_id
            stored[info.check_key][info.partition_key] = _StoredResult(
                passed={"SUCCEEDED": True, "FAILED": False}.get(info.latest_execution_status.value),
                event_id=info.latest_check_event_storage_id,
                is_current=info.is_current and (not run_id or run_of(run_id) is not None),
                run=run_of(run_id),
            )
        return stored

    def _latest_materialization(self, key: dg.AssetKey, collection: str | None) -> CheckTarget | None:
        wanted = dg.AssetRecordsFilter(key, [collection] if collection else None)
        latest = next(iter(self._instance.fetch_materializations(wanted, limit=1).records), None)
        return latest and CheckTarget(storage_id=latest.storage_id, run_id=latest.run_id, timestamp=latest.timestamp)

    def _file(self, evaluation: dg.AssetCheckEvaluation, run: dg.DagsterRun | None) -> None:
        if run is None:
            self._instance.report_runless_asset_event(evaluation)
        else:
            kind = dg.DagsterEventType.ASSET_CHECK_EVALUATION.value
            event = dg.DagsterEvent(kind, run.job_name, event_specific_data=evaluation)
            self._instance.report_dagster_event(event, run.run_id)

    def _run_for_results(self) -> dg.DagsterRun:
        if self._own_run is None:
            job = dg.GraphDefinition(self._lineage.name(REPORT_CHECKS)).to_job()
            self._own_run = self._instance.create_run_for_job(job, status=dg.DagsterRunStatus.SUCCESS)
        return self._own_run


def _failing(stored: _ByPartition) -> list[str]:
    return sorted(collection for collection, each in stored.items() if collection and each.passed is False)
