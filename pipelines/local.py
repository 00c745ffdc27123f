"""Materializing assets in this process, with no server, and recording the runs in the lake's own history."""

import sqlite3
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import dagster as dg
from sqlalchemy.exc import DBAPIError

from graphlake.assets.history import History
from graphlake.assets.lineage import Lineage
from graphlake.assets.resource import LakeAccess, tags_of
from graphlake.engine.session import Session
from graphlake.engine.stage import Stage
from graphlake.errors import GraphlakeError
from graphlake.lake.folder import LakeFolder
from graphlake.pipelines.home import dagster_home, open_instance
from graphlake.pipelines.jobs import BUILD_LAKE, TRAIN_RANKER, build_defs
from graphlake.pipelines.retention import prune_history
from graphlake.pipelines.runs import end_as_killed
from graphlake.registry import load_registry
from graphlake.training.defaults import RANKER

# The log is still recorded for the UI.
_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


class LocalDagster:
    """Executes the Dagster runs of one command. They share its session, and so one lock, one scan and its workers.

    Call `report_what_has_no_input` first, then `materialize` for each collection, and `catch_up` last. Each raises
    GraphlakeError if the history cannot be written.
    """

    def __init__(self, session: Session) -> None:
        self._home = dagster_home(session.lake)
        with _explaining_errors(self._home):
            self._instance = open_instance(self._home)
        self._lineage = Lineage(session.update_plan.registry)
        self._tags = tags_of(session.lake)
        self._history = History(self._instance, self._lineage, session.update_plan)
        access = LakeAccess(session.lake, open=lambda _: (session, self._history))
        job = build_defs(self._lineage, access).resolve_job_def(BUILD_LAKE)
        # Steps report their checks though none is selected, and in fewer events.
        self._job_for = cache(lambda keys: job.get_subset(asset_selection=keys, asset_check_selection=set()))
        self._last_run_id = ""

    def report_what_has_no_input(self) -> None:
        """Report the partitions without input before the runs, since an asset's overview shows its latest event."""
        with _explaining_errors(self._home):
            self._history.catch_up(only_without_input=True)

    def materialize(self, collection: str, stages: Sequence[Stage]) -> None:
        """Build some stages of a collection in one run, and raise what a failing step raised."""
        job = self._job_for(frozenset(self._lineage.keys_of(stages)))
        self._last_run_id = str(uuid.uuid4())
        try:
            with _explaining_errors(self._home):
                job.execute_in_process(_QUIET, self._instance, collection, run_id=self._last_run_id, tags=self._tags)
                self._history.catch_up([collection])
        except GraphlakeError:
            raise  # The other collections still get their runs, and `catch_up` follows.
        except BaseException:
            self._close()
            raise

    def catch_up(self) -> None:
        """Report what no run has reported, and close the history."""
        with _explaining_errors(self._home):
            self._history.catch_up()
            self._history.show_rows_in_overviews()
        self._close()

    def _close(self) -> None:
        with _explaining_errors(self._home), self._instance as instance:
            # A run that has not ended is never pruned. No other command's is alive, since this one has the lock.
            started = dg.RunsFilter(job_name=BUILD_LAKE, statuses=[dg.DagsterRunStatus.STARTED], tags=self._tags)
            for run in instance.get_runs(started):
                if run.remote_job_origin is None:  # A server's run may be waiting for the lock.
                    end_as_killed(instance, run)
            self._history.checks.correct(instance.get_run_by_id(self._last_run_id))
            prune_history(instance, self._home, self._lineage.registry)


def record_model(lake: LakeFolder, collections: Sequence[str], folder: str) -> None:
    """Record a model that is trained already, since a long run would hold up the queue. This takes no lock.

    Args:
        lake: The lake whose history gets a run of `train_ranker` for each collection.
        collections: The collections that the model was trained on.
        folder: The model's folder.
    """
    registry, home = load_registry(), dagster_home(lake)
    job = build_defs(Lineage(registry), LakeAccess(lake)).resolve_job_def(TRAIN_RANKER)
    run_config = {**_QUIET, "ops": {RANKER: {"config": {"trained": folder}}}}
    with _explaining_errors(home), open_instance(home) as instance:
        for collection in collections:
            job.execute_in_process(run_config, instance, collection, tags=tags_of(lake))
        prune_history(instance, home, registry)


@contextmanager
def _explaining_errors(home: Path) -> Iterator[None]:
    """Turn Dagster's interruptions and database errors into those that the command line reports."""
    try:
        yield
    except dg.DagsterExecutionInterruptedError:
        raise KeyboardInterrupt from None
    except (DBAPIError, sqlite3.Error) as error:
        raise GraphlakeError(
            f"Dagster cannot record the run in {home}: {getattr(error, 'orig', error)}. "
            "If the disk has room, delete that folder; it holds only the run history."
        ) from error
