"""One lake's runs, in an instance that may be shared with other lakes and other code."""

import contextlib
import time

import dagster as dg

from graphlake.assets.dagster_internals import requested_backfills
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
    """Another process holds the lake's lock."""


def end_as_killed(instance: dg.DagsterInstance, run: dg.DagsterRun) -> None:
    """Mark a run whose process is gone as failed, with a tag that lets the sensor try again at once."""
    instance.add_run_tags(run.run_id, {ABANDONED_TAG: "true"})
    instance.report_run_failed(run, "Its process is gone. The next run resumes from its shards.")


class LakeRuns:
    """Finds the runs that carry a lake's tag and have only graphlake's steps, and ends those that were killed."""

    def __init__(self, instance: dg.DagsterInstance, lineage: Lineage, lake: LakeFolder) -> None:
        self._instance, self._lake, self._tags = instance, lake, tags_of(lake)
        self._jobs = {lineage.name(BUILD_LAKE), lineage.name(TRAIN_RANKER)}
        self._keys = {*lineage.keys_of(lineage.ops), lineage.key(RANKER)}

    def under_way(self, location: str | None) -> str | None:
        """Say which run or backfill the sensor must wait for, if there is one.

        Args:
            location: The sensor's code location. A run that a person launched there has no tag until its first step.
        """
        for run in self._instance.get_runs(dg.RunsFilter(statuses=_WAITING + _RUNNING)):
            is_here = run.remote_job_origin and run.remote_job_origin.location_name == location
            if self._is_ours(run) and run.tags.get(LAKE_TAG, is_here and self._tags[LAKE_TAG]) == self._tags[LAKE_TAG]:
                return "A run is under way."
        for backfill in requested_backfills(self._instance):
            if backfill.job_name in self._jobs or not self._keys.isdisjoint(backfill.asset_selection or ()):
                return "A backfill is under way."
        return None

    def last_of(self, collection: str) -> dg.RunRecord | None:
        """Return the latest run that built a collection's tables, or was to build them."""
        tags = self._tags | {"dagster/partition": collection}
        records = self._instance.get_run_records(dg.RunsFilter(tags=tags), limit=10)
        return next((r for r in records if self._is_ours(r.dagster_run) and not self._only_trains(r.dagster_run)), None)

    def last_change(self) -> str:
        """Return a text that changes when any run of the instance begins or ends.

        A run that never started has no tag to tell whose it is.
        """
        records = self._instance.get_run_records(order_by="update_timestamp", limit=1)
        return next((f"{each.dagster_run.run_id} {each.update_timestamp}" for each in records), "no run")

    def cause_of_failure(self, run: dg.DagsterRun) -> str:
        """Return the message of a run's first error."""
        failures = {dg.DagsterEventType.STEP_FAILURE, dg.DagsterEventType.RUN_FAILURE}
        for record in self._instance.get_records_for_run(run.run_id, of_type=failures, limit=1).records:
            event = record.event_log_entry.get_dagster_event()
            error = getattr(event.event_specific_data, "error", None)
            return ((error.cause or error).message if error else event.message or "").strip()
        return "no cause is on record"

    def end_abandoned(self) -> bool:
        """End the runs whose process was killed, which would block the queue for ever. Return whether there were any.

        A live run holds the lake's lock, waits for it, or is between two steps. Run monitoring ends slow starts.
        """

        def give_up() -> None:
            raise _LakeInUseError

        if self._silent():
            with contextlib.suppress(_LakeInUseError), self._lake.lock(give_up):
                abandoned = self._silent()
                for run in abandoned:
                    if run.status == dg.DagsterRunStatus.CANCELING:
                        self._instance.report_run_canceled(run)
                    else:
                        end_as_killed(self._instance, run)
                return bool(abandoned)
        return False

    def _silent(self) -> list[dg.DagsterRun]:
        records = self._instance.get_run_records(dg.RunsFilter(tags=self._tags, statuses=_RUNNING))
        return [each.dagster_run for each in records if self._is_ours(each.dagster_run) and self._is_silent(each)]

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
