import os

import dagster as dg
import pytest

from graphlake.assets.resource import UNATTENDED_TAG
from graphlake.lake.folder import LakeFolder
from graphlake.pipelines import abandoned, automation
from graphlake.pipelines.definitions import LakeResource, definitions_for
from graphlake.tpugraphs.synthetic import layout_graph, tile_graph
from tests.lakes import build, graph_ids, save


class Daemon:
    """Evaluates ticks as Dagster's daemon would, but launches nothing."""

    def __init__(self, folder, instance):
        self.source, self.lake, self.instance, self._cursor = folder / "source", folder / "lake", instance, None
        resource = LakeResource(path=str(self.lake), source=str(self.source), settle_seconds=3600, workers=1)
        self.definitions = definitions_for(resource, cron="5 4 * * *")

    def drop(self, name, arrays):
        os.utime(save(self.source / name, arrays), (1, 1))

    def sense(self):
        context = dg.build_sensor_context(self.instance, self._cursor, definitions=self.definitions)
        tick = self.definitions.resolve_sensor_def("source_changes").evaluate_tick(context)
        self._cursor = tick.cursor
        return [request.partition_key for request in tick.run_requests] or tick.skip_message

    def strike(self):
        context = dg.build_schedule_context(repository_def=self.definitions.get_repository_def())
        tick = self.definitions.resolve_schedule_def("daily_build").evaluate_tick(context)
        return [request.partition_key for request in tick.run_requests] or tick.skip_message


@pytest.fixture
def daemon(tmp_path):
    with dg.DagsterInstance.ephemeral() as instance:
        yield Daemon(tmp_path, instance)


@pytest.mark.parametrize("tick", [Daemon.sense, Daemon.strike])
def test_only_changed_collections_are_asked_for(daemon, tick):
    assert "does not exist" in tick(daemon)
    daemon.drop("a.npz", layout_graph(1))
    daemon.drop("b.npz", tile_graph(1))
    daemon.drop("c.npz", tile_graph(2))
    assert tick(daemon) == ["tile-custom", "layout-custom"]
    build(daemon.source, daemon.lake)
    assert tick(daemon) == "Every collection is up to date."

    save(daemon.source / "a.npz", layout_graph(2))
    assert tick(daemon) == "Every collection is up to date."  # It may still be growing.
    daemon.drop("a.npz", layout_graph(2))
    assert tick(daemon) == ["layout-custom"]
    build(daemon.source, daemon.lake)
    (daemon.source / "c.npz").unlink()
    assert tick(daemon) == ["tile-custom"]


def test_the_sensor_repeats_a_request_only_after_a_pause(daemon, monkeypatch):
    daemon.drop("a.npz", layout_graph(1))
    assert daemon.sense() == ["layout-custom"]
    assert daemon.sense() == "Waiting to try layout-custom again."
    monkeypatch.setattr(automation, "_RETRY_SECONDS", 0)
    assert daemon.sense() == ["layout-custom"]


def test_a_killed_run_does_not_block_the_queue(daemon, monkeypatch):
    daemon.drop("a.npz", layout_graph(1))
    assert daemon.sense() == ["layout-custom"]
    started = dg.DagsterRunStatus.STARTED
    ours, theirs = (daemon.instance.add_run(dg.DagsterRun(job, status=started)) for job in ("build_lake", "other"))
    assert daemon.sense() == "A run is under way."
    monkeypatch.setitem(abandoned._GRACE_SECONDS, started, 0)
    with LakeFolder.at(daemon.lake).lock(pytest.fail):
        assert daemon.sense() == "A run is under way."
    assert daemon.sense() == ["layout-custom"]
    assert [daemon.instance.get_run_by_id(run.run_id).is_failure for run in (ours, theirs)] == [True, False]


def test_only_unattended_runs_wait_for_files_to_settle(daemon):
    daemon.drop("old.npz", layout_graph(1))
    save(daemon.source / "fresh.npz", layout_graph(2))
    job, graphs = daemon.definitions.resolve_job_def("build_lake"), [dg.AssetKey("graphs")]
    for tags, expected in [({UNATTENDED_TAG: "true"}, ["old"]), ({}, ["fresh", "old"])]:
        job.execute_in_process(partition_key="layout-custom", asset_selection=graphs, tags=tags)
        assert graph_ids(daemon.lake) == expected


def test_the_cron_is_configurable(daemon):
    assert daemon.definitions.resolve_schedule_def("daily_build").cron_schedule == "5 4 * * *"
