"""One lake's runs, in an instance that may be shared with other lakes and other code."""

import contextlib
import time

import dagster as dg
from dagster._core.execution.backfill import BulkActionsFilter, BulkActionStatus

from graphlake.assets.lineage import Lineage
from graphlake.assets.resource import LAKE_TAG, tags_of
from graphlake.lake.folder import LakeFolder
from graphlake.pipelines.jobs import BUILD_LAKE, TRAIN_RANKER
from graphlake.training.defaults import RANKER

ABANDONED_TAG = "graphlake/abandoned"

# How long a run may live with neither an event nor the lake's lock.
_GRACE_SECONDS = 20
_WAITING = [dg.DagsterRunStatus.QUEUED, dg.DagsterRunStatus.STARTING]
_RUNNING = [dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.CANCELING]


class _LakeInUseError(Exception):
    pass


def end_as_killed(instance: dg.DagsterInstance, run: dg.DagsterRun) -> None:
    instance.add_run_tags(run.run_id, {ABANDONED_TAG: "true"})
    instance.report_run_failed(run, "Its process is gone. The next run resumes from its shards.")


class LakeRuns:
    """Those that carry the lake's tag, and have no step but graphlake's."""

    def __init__(self, instance: dg.DagsterInstance, lineage: Lineage, lake: LakeFolder) -> None:
        self._instance, self._lake, self._tags = instance, lake, tags_of(lake)
        self._jobs = {lineage.name(BUILD_LAKE), lineage.name(TRAIN_RANKER)}
        self._keys = {*lineage.keys_of(lineage.ops), lineage.key(RANKER)}

    def under_way(self, location: str | None) -> str | None:
        """What to wait for. A run that a person launched in this code location gets its tag only at its first step."""
        for run in self._instance.get_runs(dg.RunsFilter(statuses=_WAITING + _RUNNING)):
            is_here = run.remote_job_origin and run.remote_job_origin.location_name == location
            if self._is_ours(run) and run.tags.get(LAKE_TAG, is_here and self._tags[LAKE_TAG]) == self._tags[LAKE_TAG]:
                return "A run is under way."
        for backfill in self._instance.get_backfills(BulkActionsFilter(statuses=[BulkActionStatus.REQUESTED])):
            if backfill.job_name in self._jobs or not self._keys.isdisjoint(backfill.asset_selection or ()):
                return "A backfill is under way."
        return None

    def last_of(self, collection: str) -> dg.RunRecord | None:
        """That built, or was to build, its tables."""
        tags = self._tags | {"dagster/partition": collection}
        records = self._instance.get_run_records(dg.RunsFilter(tags=tags), limit=10)
        return next((r for r in records if self._is_ours(r.dagster_run) and not self._only_trains(r.dagster_run)), None)

    def last_change(self) -> str:
        """Changes when a run of the instance begins or ends. One that never started has no tag to tell whose it is."""
        records = self._instance.get_run_records(order_by="update_timestamp", limit=1)
        return next((f"{each.dagster_run.run_id} {each.update_timestamp}" for each in records), "no run")

    def cause_of_failure(self, run: dg.DagsterRun) -> str:
        failures = {dg.DagsterEventType.STEP_FAILURE, dg.DagsterEventType.RUN_FAILURE}
        for record in self._instance.get_records_for_run(run.run_id, of_type=failures, limit=1).records:
            event = record.event_log_entry.get_dagster_event()
            error = getattr(event.event_specific_data, "error", None)
            return ((error.cause or error).message if error else event.message or "").strip()
        return "no cause is on record"

    def end_abandoned(self) -> bool:
        """End those whose process was killed, which would block the queue for ever. Returns whether there were any.

        A live one holds the lake's lock, waits for it, or is between two steps. Slow starts are run monitoring's.
        """

        def give_up() -> None:
            raise _LakeInUseError

        if self._silent():
            with contextlib.suppress(_LakeInUseError), self._lake.lock(give_up):
                for run in (abandoned := self._silent()):
                    if run.status == dg.DagsterRunStatus.CANCELING:
                        self._instance.report_run_canceled(run)
                        continue
                    end_as_killed(self._instance, run)
                return bool(abandoned)
        return False

    def _silent(self) -> list[dg.DagsterRun]:
        records = self._instance.get_run_records(dg.RunsFilter(tags=self._tags, statuses=_RUNNING))
        return [
            record.dagster_run for record in records if self._is_ours(record.dagster_run) and self._is_silent(record)
        ]

    def _is_silent(self, run: dg.RunRecord) -> bool:
        events = self._instance.get_records_for_run(run.dagster_run.run_id, limit=1, ascending=False).records
        if any(each.event_log_entry.dagster_event_type == dg.DagsterEventType.STEP_WORKER_STARTING for each in events):
            return False
        return time.time() - (events[0].timestamp if events else run.update_timestamp.timestamp()) >= _GRACE_SECONDS

    def _is_ours(self, run: dg.DagsterRun) -> bool:
        checked = {check.asset_key for check in run.asset_check_selection or ()}
        selected = {*(run.asset_selection or ()), *checked}
        return run.job_name in self._jobs or bool(selected and selected <= self._keys)

    def _only_trains(self, run: dg.DagsterRun) -> bool:
        return run.job_name.endswith(TRAIN_RANKER) or {key.path[-1] for key in run.asset_selection or ()} == {RANKER}
