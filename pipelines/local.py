"""Materializing assets in this process, with no server, into the lake's own run history."""

import sqlite3
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

import dagster as dg
from sqlalchemy.exc import DBAPIError

from graphlake.assets.history import History
from graphlake.assets.lineage import Lineage
from graphlake.assets.resource import LakeAccess, tags_of
from graphlake.engine.session import Session
from graphlake.engine.stage import Stage
from graphlake.engine.update_plan import Update
from graphlake.errors import GraphlakeError
from graphlake.lake.folder import LakeFolder
from graphlake.pipelines.event_log import QuickEventLog
from graphlake.pipelines.home import dagster_home
from graphlake.pipelines.jobs import BUILD_LAKE, TRAIN_RANKER, build_defs
from graphlake.pipelines.retention import prune_history
from graphlake.pipelines.runs import end_as_killed
from graphlake.registry import load_registry
from graphlake.training.defaults import RANKER

# The log is still recorded for the UI.
_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
# A command's output is the terminal's. To capture it, Dagster would start watchers, which Ctrl-C ends with tracebacks.
_NO_CAPTURE = {
    "compute_logs": {"module": "dagster._core.storage.noop_compute_log_manager", "class": "NoOpComputeLogManager"}
}


class LocalDagster:
    """Runs that share one session, and so one lock, one scan and one pool."""

    def __init__(self, session: Session) -> None:
        self._home = dagster_home(session.lake)
        with _explaining(self._home):
            self._instance = _instance_in(self._home)
            self._event_log = QuickEventLog(self._instance)
        self._lineage, self._tags = Lineage(session.update_plan.registry), tags_of(session.lake)
        self._history = History(self._instance, self._lineage, session.update_plan)
        access = LakeAccess(session.lake, Update(), lambda _: (session, self._history))
        self._definitions = build_defs(self._lineage, dg.ResourceDefinition.hardcoded_resource(access))
        self._last_run: dg.DagsterRun | None = None

    def materialize(self, collection: str, stages: Sequence[Stage]) -> None:
        """Raises what the failing asset raised."""
        # Steps report their checks though none is selected, and in fewer events.
        keys, run_id = set(self._lineage.keys_of(stages)), str(uuid.uuid4())
        job = self._definitions.resolve_job_def(BUILD_LAKE).get_subset(
            asset_selection=keys, asset_check_selection=set()
        )
        try:
            with self._recording():
                try:
                    job.execute_in_process(_QUIET, self._instance, collection, run_id=run_id, tags=self._tags)
                finally:
                    self._last_run = self._instance.get_run_by_id(run_id) or self._last_run
                self._history.catch_up([collection])
        except GraphlakeError:
            raise  # The other collections still get their runs, and `catch_up` follows.
        except BaseException:
            self._finish()
            raise

    def report_what_has_no_input(self) -> None:
        with self._recording():
            self._history.report_what_has_no_input()

    def catch_up(self) -> None:
        """Report what no run has, and close the history. Call it after the last run."""
        with self._recording():
            self._history.catch_up(self._lineage.registry.collections)
            self._history.show_rows_in_overviews(in_tick=False)
        self._finish()

    def _finish(self) -> None:
        with self._recording():
            self._end_killed_runs()
            self._history.checks.correct(self._last_run)
            self._event_log.close()  # Pruning rewrites only databases that are closed, and opens some itself.
            prune_history(self._instance, self._home, self._lineage.registry)
            self._event_log.close()

    def _end_killed_runs(self) -> None:
        """A run that has not ended is never pruned. No other command's is alive, since this one has the lock."""
        started = dg.RunsFilter(job_name=BUILD_LAKE, statuses=[dg.DagsterRunStatus.STARTED], tags=self._tags)
        for run in self._instance.get_runs(started):
            if run.remote_job_origin is None:  # A server's run may be waiting for the lock.
                end_as_killed(self._instance, run)

    @contextmanager
    def _recording(self) -> Iterator[None]:
        with _explaining(self._home):
            try:
                yield
            finally:
                self._event_log.flush()


def record_model(lake: LakeFolder, collections: Sequence[str], folder: str) -> None:
    """Of one that is trained already: a long run would hold up the queue. It needs no lock."""

    def never_opened(_: Lineage) -> NoReturn:
        raise AssertionError("the model's asset only reads the lake")

    access = dg.ResourceDefinition.hardcoded_resource(LakeAccess(lake, Update(), never_opened))
    job = build_defs(Lineage(registry := load_registry()), access).resolve_job_def(TRAIN_RANKER)
    run_config = {**_QUIET, "ops": {RANKER: {"config": {"trained": folder}}}}
    with _explaining(home := dagster_home(lake)), _instance_in(home) as instance:
        for collection in collections:
            job.execute_in_process(run_config, instance, collection, tags=tags_of(lake))
        prune_history(instance, home, registry)


def _instance_in(home: Path) -> dg.DagsterInstance:
    return dg.DagsterInstance.local_temp(str(home), _NO_CAPTURE)


@contextmanager
def _explaining(home: Path) -> Iterator[None]:
    try:
        yield
    except dg.DagsterExecutionInterruptedError:
        raise KeyboardInterrupt from None
    except (DBAPIError, sqlite3.Error) as error:
        raise GraphlakeError(
            f"Dagster cannot record the run in {home}: {getattr(error, 'orig', error)}. "
            "If the disk has room, delete that folder; it holds only the run history."
        ) from error
