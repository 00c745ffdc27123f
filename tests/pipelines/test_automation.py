import os
import re
import runpy
import shutil
import time
from datetime import UTC, datetime, timedelta

import dagster as dg
import pytest
from dagster._core.execution.backfill import BulkActionStatus, PartitionBackfill

from graphlake import Lake
from graphlake.assets.resource import UNATTENDED_TAG
from graphlake.errors import GraphlakeError
from graphlake.lake.folder import LakeFolder
from graphlake.pipelines import automation, definitions, runs
from graphlake.storage.local import LocalStorage
from graphlake.tpugraphs.synthetic import layout_graph, tile_graph
from tests.lakes import build, graph_ids, graphlake, rejected, save
from tests.pipelines.deployment import COLLECTIONS, Deployment
from tests.test_docs import blocks

pytestmark = pytest.mark.integration

UP_TO_DATE = "Every collection is up to date."
LAYOUT, TILE = "layout/xla/random/train", "tile/xla/train"
Status = dg.DagsterRunStatus
either_tick = pytest.mark.parametrize("tick", [Deployment.sense, Deployment.strike])


@pytest.fixture
def asked(site):
    """The sensor has requested a run."""
    site.drop(f"{LAYOUT}/a.npz", layout_graph(1))
    assert site.sense() == ["layout-xla-random"]
    return site


@either_tick
def test_only_changed_collections_are_asked_for(tmp_path, instance, tick):
    site = Deployment(tmp_path, instance, allow_delete=True)
    assert "does not exist" in tick(site)
    site.drop("a.npz", layout_graph(1))
    site.drop("b.npz", tile_graph(1))
    site.drop("c.npz", tile_graph(2))
    assert tick(site) == ["tile-custom", "layout-custom"]
    build(site.source, site.lake)
    assert tick(site) == UP_TO_DATE

    save(site.source / "a.npz", layout_graph(2))
    assert tick(site) == UP_TO_DATE  # It may still be growing.
    site.drop("a.npz", layout_graph(2))
    assert tick(site) == ["layout-custom"]
    build(site.source, site.lake)
    (site.source / "c.npz").unlink()
    assert tick(site) == ["tile-custom"]


@either_tick
def test_a_tick_reads_no_file_and_takes_no_lock(tmp_path, instance, tick, monkeypatch):
    monkeypatch.setenv("A_LAKE", str(tmp_path / "lake"))
    monkeypatch.setenv("A_SOURCE", str(tmp_path / "source"))
    site = Deployment(tmp_path, instance, path=dg.EnvVar("A_LAKE"), source=dg.EnvVar("A_SOURCE"))
    site.drop(f"{LAYOUT}/a.npz", layout_graph(1))
    build(site.source, site.lake)
    opened, really_open = [], LocalStorage.open
    monkeypatch.setattr(LocalStorage, "open", lambda storage, path: opened.append(path) or really_open(storage, path))
    monkeypatch.setattr(LocalStorage, "lock", pytest.fail)

    def after(name):
        (site.source / name).parent.mkdir(parents=True, exist_ok=True)
        (site.source / name).write_text("new")
        os.utime(site.source / name, (1, 1))
        answer = tick(site)
        (site.source / name).unlink()
        return answer

    assert tick(site) == UP_TO_DATE
    assert after(f"{TILE}/b.npz") == ["tile-xla"]
    assert after("loose.npz") == ["tile-custom", "layout-custom"]
    assert after("exp/final.mdl") == ["kaldi-nnet3"]
    assert after("more.tar") == COLLECTIONS
    shutil.rmtree(site.lake / "_graphlake/cache/digests")
    assert tick(site) == UP_TO_DATE
    damaged = next(site.lake.glob("edges/*/*/*.parquet"))
    damaged.write_bytes(bytes(damaged.stat().st_size))
    assert tick(site) == ["layout-xla-random"]
    assert opened
    assert all(path.startswith(f"{site.lake}/_graphlake/") and path.endswith(".json") for path in opened)


def test_a_file_that_cannot_be_read_is_not_asked_for_again_and_again(asked, monkeypatch):
    really_open = LocalStorage.open

    def refusing(storage, path):
        if path.endswith(".npz"):
            raise PermissionError(13, "Permission denied")
        return really_open(storage, path)

    monkeypatch.setattr(LocalStorage, "open", refusing)
    build(asked.source, asked.lake)
    assert rejected(asked.lake) == {"a.npz": "it cannot be read: Permission denied"}
    assert asked.sense() == UP_TO_DATE
    monkeypatch.setattr("graphlake.storage.memo._FAILURE_SECONDS", 0)
    assert asked.sense() == ["layout-xla-random"]


@either_tick
def test_missing_files_are_a_warning(site, tick):
    site.drop(f"{LAYOUT}/a.npz", layout_graph(1))
    site.drop(f"{TILE}/b.npz", tile_graph(1))
    build(site.source, site.lake)
    shutil.rmtree(site.source / TILE)
    assert tick(site).startswith(
        f"Nothing to build. Warnings:\n  1 source file of tile-xla is missing: {site.source}/{TILE}/b.npz"
    )
    assert graphlake("status", "--check", "--lake", site.lake).exit_code == 1


def test_the_sensor_repeats_a_request_only_after_a_pause(asked, monkeypatch):
    assert re.fullmatch(r"Waiting to try layout-xla-random again at \d\d:\d\d UTC: it was requested, .*", asked.sense())
    monkeypatch.setattr(automation, "_RETRY_SECONDS", 0)
    assert asked.sense() == ["layout-xla-random"]


def test_after_a_failure_the_sensor_says_until_when_and_why(tmp_path, instance, monkeypatch):
    (tmp_path / "broken.py").write_text(
        "import graphlake, pyarrow\n"
        "@graphlake.graph_table(columns=[graphlake.Column('x', pyarrow.int8(), '')])\n"
        "def broken(graph): raise ValueError('no luck')"
    )
    site = Deployment(
        tmp_path, instance, timezone="Asia/Tokyo", allow_delete=True, plugins=[str(tmp_path / "broken.py")]
    )
    for name in "ab":
        site.drop(f"{LAYOUT}/{name}.npz", layout_graph(1))
    result = site.materialize(partition="layout-xla-random", raise_on_error=False)
    ended = datetime.fromtimestamp(instance.get_run_record_by_id(result.run_id).end_time, UTC)
    expected = f"again at {ended + timedelta(hours=9, minutes=10):%H:%M} JST: run {result.run_id[:8]} failed: .*no luck"
    assert re.search(expected, site.sense())
    (site.source / LAYOUT / "b.npz").unlink()
    assert site.sense() == ["layout-xla-random"]


def test_a_cancelled_run_is_not_launched_again(asked, monkeypatch):
    monkeypatch.setattr(automation, "_RETRY_SECONDS", 0)
    asked.materialize("graphs", partition="layout-xla-random")  # As far as it got.
    asked.instance.report_run_canceled(asked.add_run(Status.CANCELING))
    assert asked.sense().startswith("The run of layout-xla-random was cancelled")
    assert asked.strike() == ["layout-xla-random"]
    time.sleep(0.02)  # A file's clock is coarser.
    asked.drop(f"{LAYOUT}/b.npz", layout_graph(2))
    assert asked.sense() == ["layout-xla-random"]


def test_a_killed_run_does_not_block_the_queue(asked, monkeypatch):
    ours = asked.add_run(Status.STARTED)
    assert asked.sense() == "A run is under way."
    monkeypatch.setattr(runs, "_GRACE_SECONDS", 0)
    with LakeFolder.at(asked.lake).lock(pytest.fail):
        assert asked.sense() == "A run is under way."
    assert asked.sense() == ["layout-xla-random"]
    assert asked.instance.get_run_by_id(ours.run_id).is_failure


def test_the_grace_counts_from_the_last_event(asked, monkeypatch):
    ours, now = asked.add_run(Status.STARTED), time.time()
    monkeypatch.setattr(runs.time, "time", lambda: now + 100)
    event = dg.DagsterEvent("ENGINE_EVENT", "build_lake", event_specific_data=dg._core.events.EngineEventData())
    asked.instance.report_dagster_event(event, ours.run_id, timestamp=now + 90)
    assert asked.sense() == "A run is under way."
    monkeypatch.setattr(runs.time, "time", lambda: now + 111)
    assert asked.sense() == ["layout-xla-random"]


def test_other_runs_and_slow_starts_are_left_alone(asked, monkeypatch):
    monkeypatch.setattr(runs, "_GRACE_SECONDS", 0)
    monkeypatch.setattr(automation, "_RETRY_SECONDS", 0)
    nodes, theirs = dg.AssetKey("nodes"), dg.AssetKey("theirs")
    others = [
        asked.add_run(Status.STARTED, tags={"graphlake/lake": "/another"}),
        asked.add_run(Status.STARTED, tags={}),
        asked.add_run(Status.STARTED, "their_job", tags={}, asset_selection={nodes}),
        asked.add_run(Status.STARTED, "__ASSET_JOB", asset_selection={nodes, theirs}),
    ]
    assert asked.sense() == ["layout-xla-random"]
    others.append(asked.add_run(Status.STARTING))
    assert asked.sense() == "A run is under way."
    assert [asked.instance.get_run_by_id(run.run_id).status for run in others] == [run.status for run in others]


def test_the_sensor_waits_for_a_backfill(site):
    site.drop("a.npz", layout_graph(1))
    backfill = PartitionBackfill(
        "b", BulkActionStatus.REQUESTED, False, {}, 0.0, asset_selection=[dg.AssetKey("edges")]
    )
    site.instance.add_backfill(backfill)
    assert site.sense() == "A backfill is under way."


def test_only_unattended_runs_wait_for_files_to_settle(site):
    site.drop("old.npz", layout_graph(1))
    save(site.source / "fresh.npz", layout_graph(2))
    for tags, expected in [({UNATTENDED_TAG: "true"}, ["old"]), ({}, ["fresh", "old"])]:
        site.materialize("graphs", tags=tags)
        assert graph_ids(site.lake) == expected


def test_the_schedule_has_a_cron_and_a_time_zone(tmp_path, instance):
    schedule = Deployment(tmp_path, instance, timezone="Europe/Paris").definitions.resolve_schedule_def("daily_build")
    assert (schedule.cron_schedule, schedule.execution_timezone) == ("5 4 * * *", "Europe/Paris")
    with pytest.raises(GraphlakeError, match="'Paris' is not a time zone"):
        Deployment(tmp_path, instance, timezone="Paris")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--source", "mistyped"], "mistyped does not exist"),
        (["--timezone", "Mars"], "'Mars' is not a time zone"),
        (["--cron", "daily at 3"], "is not a cron schedule"),
    ],
)
def test_ui_refuses_mistyped_settings(demo_lake, monkeypatch, arguments, message):
    monkeypatch.setattr("graphlake.cli.ui.require_extra", lambda *_: None)
    monkeypatch.setattr("graphlake.pipelines.server.serve", pytest.fail)
    result = graphlake("ui", "--lake", demo_lake, *arguments)
    assert result.exit_code == 1
    assert message in result.output


@pytest.mark.parametrize(("arguments", "is_allowed"), [([], False), (["--allow-delete"], True)])
def test_ui_hands_allow_delete_to_the_served_resource(demo_lake, monkeypatch, arguments, is_allowed):
    def serve(lake, registry, port, settings, tell):
        for name, value in settings.items():
            monkeypatch.setenv(name, value)

    monkeypatch.setattr("graphlake.cli.ui.require_extra", lambda *_: None)
    monkeypatch.setattr("graphlake.pipelines.server.serve", serve)
    assert graphlake("ui", "--lake", demo_lake, *arguments).exit_code == 0
    served = runpy.run_path(definitions.__file__)["defs"]
    assert served.resources["lake"].request(unattended=True).allow_delete is is_allowed
    monkeypatch.setenv("GRAPHLAKE_ALLOW_DELETE", "maybe")
    with pytest.raises(GraphlakeError, match="GRAPHLAKE_ALLOW_DELETE must be 1 or 0, not 'maybe'"):
        runpy.run_path(definitions.__file__)


def test_the_sensor_notices_an_edited_plugin_without_being_reloaded(tmp_path, instance):
    code, plugin = blocks("docs/extending.md", "python")[0], tmp_path / "degrees.py"
    plugin.write_text(code)
    server = Deployment(tmp_path, instance, plugins=[str(plugin)])
    server.drop(f"{TILE}/a.npz", tile_graph(1, 4))
    server.sense()
    server.launch()
    plugin.write_text(code.replace('"fan_out": fan_out', '"fan_out": fan_out * 0'))
    assert server.sense() == ["tile-xla"]
    assert server.requests[0].asset_selection == [dg.AssetKey("node_degrees")]

    run = Deployment(tmp_path, instance, plugins=[str(plugin)])  # A run's process loads the definitions anew.
    run.requests = server.requests
    run.launch()
    assert Lake(server.lake).table("node_degrees").collect()["fan_out"].max() == 0
    assert server.sense() == UP_TO_DATE


def test_what_the_first_tick_reports_can_be_loaded(site):
    site.drop(f"{TILE}/a.npz", tile_graph(1, 4))
    assert site.sense() == ["tile-xla"]
    assert "layout-custom" in site.instance.get_materialized_partitions(dg.AssetKey("nodes"))
    assert site.definitions.load_asset_value("nodes", partition_key="layout-custom").collect().is_empty()
